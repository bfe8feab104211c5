# Send a customer's message to the right desk. A rule costs nothing; the dispatcher gets the rest.
#   retinue run examples/router.yaml "I was charged twice this month."
agents:
  - name: billing
    description: Charges, invoices and refunds.
    system_prompt: You work at the billing desk. Answer the customer in two sentences.
  - name: support
    description: Errors and crashes in the app.
    system_prompt: You work at the support desk. Answer the customer in two sentences.
  - name: dispatcher
    system_prompt: You choose who handles a customer's message.

orchestrations:
  - name: help-desk
    strategy: router
    participants: [billing, support]
    settings:
      router_rules: {refund: billing, bug: support}
      router_agent: dispatcher
