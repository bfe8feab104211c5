"""Usage, what is spent of budgets, and batches."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from retinue.core.cost_views import BatchView, BudgetView, Grouping, UsageReport
from retinue.server.openapi import answers
from retinue.server.parameters import Exact, Label, Limit, as_json, caller_of
from retinue.service import chats, costs, operations

router = APIRouter(tags=["Costs"])


@router.get("/usage", responses=answers(UsageReport))
async def read_usage(
    request: Request,
    by: Annotated[list[Grouping] | None, Query(description="Repeat it for several.")] = None,
    since: Annotated[str | None, Query(description="As 7d, or a date or time.")] = None,
    user: Label | None = None,
    session: Label | None = None,
    exact: Exact = False,
) -> Response:
    """Tokens, cache hits, cost and savings, of the sessions that the token may read."""
    caller = caller_of(request)
    if session and not exact:
        session = await chats.newest(caller, session)
    given = operations.GetUsage(tuple(by or ["agent"]), since, user, session, whole_chat=not exact)
    return as_json(await costs.get_usage(caller, given))


@router.get("/usage/budgets", responses=answers(list[BudgetView]))
async def list_spent_budgets(request: Request, user: Label | None = None) -> Response:
    """What is spent of each saved budget in its present period."""
    return as_json(await costs.list_budgets(caller_of(request), operations.ListBudgets(user)))


@router.get("/batches", responses=answers(list[BatchView]))
async def list_batches(
    request: Request, session: Label | None = None, limit: Limit = 50
) -> Response:
    """Newest first."""
    given = operations.ListBatches(session, limit)
    return as_json(await costs.list_batches(caller_of(request), given))
