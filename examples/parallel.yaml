# Review a proposal from two sides at once, then merge the findings.
#   retinue run examples/parallel.yaml "Keep every customer's uploads in one public bucket."
agents:
  - name: security
    system_prompt: Name the main security risk of the proposal, in one sentence.
  - name: cost
    system_prompt: Name the main cost of the proposal, in one sentence.
  - name: summarizer
    system_prompt: Sum up the reviews in two sentences.

orchestrations:
  - name: design-review
    strategy: parallel
    participants: [security, cost]
    settings: {aggregator: summarizer}
