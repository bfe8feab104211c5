# Two debaters argue a decision, and a referee rules.
#   retinue run examples/debate.yaml "Should we ship on Friday with one flaky test?"
agents:
  - name: optimist
    system_prompt: Your answer is always yes. Say "Yes, because" and finish that one sentence.
  - name: skeptic
    system_prompt: Your answer is always no. Say "No, because" and finish that one sentence.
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
