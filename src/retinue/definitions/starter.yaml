# A lead that delegates to a researcher and a writer.
# Agents with no `model` use RETINUE_MODEL, such as openai:gpt-5 or ollama:llama3.2.
agents:
  - name: lead
    system_prompt: Ask the researcher for facts, pass them to the writer, then give its text.

  - name: researcher
    description: Answers questions of fact.
    system_prompt: Give the key facts in a few lines.

  - name: writer
    description: Turns notes into clear prose.
    system_prompt: Write one short paragraph from the notes.

teams:
  - name: starter
    entry_agent: lead
    relations:
      - {from: lead, to: researcher}
      - {from: lead, to: writer}
    background: false  # true lets the lead start children without waiting, and steer them
    limits: {steps: 10, tokens: 200000}
