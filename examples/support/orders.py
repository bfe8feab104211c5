from retinue import ToolContext, ToolError, tool

ORDERS = {"A-1001": 49.00, "A-1002": 12.50}


@tool(confirm=True, idempotent=True)
def refund(ctx: ToolContext, order: str) -> str:
    """Refund an order in full."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    # A payment provider that is given this key pays once, even if a crash repeats the call.
    return f"Refunded ${ORDERS[order]:.2f} for {order}. Reference: {ctx.idempotency_key}"
