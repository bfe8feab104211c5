"""Where the money went."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.chart import chart
from retinue.console.rendering import page
from retinue.server.parameters import caller_of
from retinue.service import operations
from retinue.service.table import perform

router = APIRouter()

PERIODS = {"1": "Today", "7": "7 days", "30": "30 days", "90": "90 days", "365": "A year"}
ROWS = 100


@router.get("/usage")
async def usage(
    request: Request,
    by: Literal["agent", "model", "user"] = "agent",
    days: Literal["1", "7", "30", "90", "365"] = "30",
    user: str = "",
) -> Response:
    caller, whose = caller_of(request), user.strip() or None
    first = datetime.now(UTC).date() - timedelta(days=int(days) - 1)
    report = await perform(caller, operations.GetUsage((by,), str(first), whose))
    daily = await perform(caller, operations.GetUsage(("day", by), str(first), whose))
    leaders = [getattr(row, by) for row in report.rows]
    return page(
        request,
        "usage",
        report=report,
        chart=chart(daily, by, leaders, first, int(days)),
        budgets=await perform(caller, operations.ListBudgets(whose)),
        batches=await perform(caller, operations.ListBatches(limit=10)),
        by=by,
        days=days,
        periods=PERIODS,
        most=ROWS,
    )
