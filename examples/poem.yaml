# A researcher finds the facts, and a writer words them. Change the writer's prompt, and run again:
#   retinue run examples/poem.yaml "Why is the sky blue?" --id first
#   retinue run examples/poem.yaml "Why is the sky blue?" --reuse first
agents:
  - name: researcher
    system_prompt: Answer in two sentences.
    model_settings: {max_tokens: 200}

  - name: writer
    system_prompt: Turn the researcher's answer into a haiku.
    model_settings: {max_tokens: 200}

orchestrations:
  - name: poem
    strategy: sequential
    participants: [researcher, writer]
