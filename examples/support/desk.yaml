# A support router whose billing agent cannot refund without a person's approval.
#   retinue run examples/support/desk.yaml "Please refund order A-1001."
agents:
  - name: billing
    description: Charges, invoices and refunds.
    system_prompt: Refund the order that the customer names, then tell them what happened.
    tools: ["orders:refund"]
  - name: support
    description: Errors and crashes in the app.
    system_prompt: Help the customer in two sentences.

orchestrations:
  - name: desk
    strategy: router
    participants: [billing, support]
    settings:
      router_rules: {refund: billing, charge: billing}
      default: support
