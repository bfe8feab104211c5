# Two debaters argue a decision, and a referee rules.
#   retinue run examples/debate.yaml "Should we ship on Friday with one flaky test?"
agents:
  - name: optimist
    system_prompt: Argue for the proposal, in one sentence.
  - name: skeptic
    system_prompt: Argue against the proposal, in one sentence.
  - name: referee
    system_prompt: Decide yes or no, and give the reason in one sentence.

orchestrations:
  - name: should-we-ship
    strategy: debate
    participants:
      - {agent_name: optimist, role: debater}
      - {agent_name: skeptic, role: debater}
      - {agent_name: referee, role: judge}
    settings: {rounds: 2}
