from retinue import ToolContext, ToolError, tool

ORDERS = {"A-1001": 49.00, "A-1002": 12.50}


@tool(confirm=True, idempotent=True)
def refund(ctx: ToolContext, order: str) -> str:
    """Refund an order in full.

    Args:
        order: The number alone, such as A-1234.
    """
    if order not in ORDERS:
        raise ToolError(f'There is no order "{order}". Give the number alone.')
    # A payment provider that is given this key pays once, even if a crash repeats the call.
    return f"Refunded ${ORDERS[order]:.2f} for {order}. Reference: {ctx.idempotency_key}"
