# A manager splits an announcement between two workers, then puts it together.
#   retinue run examples/hierarchical.yaml "Announce our new bicycle repair service."
agents:
  - name: lead
    system_prompt: You manage a small team. Be brief.
  - name: headliner
    description: Writes a headline.
    system_prompt: Write one short headline.
  - name: copywriter
    description: Writes body text.
    system_prompt: Write two sentences of body text.

orchestrations:
  - name: announcement
    strategy: hierarchical
    participants: [headliner, copywriter]
    settings: {manager: lead}
