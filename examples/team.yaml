# A lead that hands questions to a researcher.
#   retinue run examples/team.yaml "Why is the sky blue?"
agents:
  - name: lead
    system_prompt: Pass the user's question to the researcher, then report what it found.

  - name: researcher
    description: Answers questions of fact.
    system_prompt: Answer in two sentences.

teams:
  - name: research-team
    entry_agent: lead
    relations:
      - {from: lead, to: researcher}
    background: false  # fewer tools to describe, which suits a small model
