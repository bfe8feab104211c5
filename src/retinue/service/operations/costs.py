"""Where the money went, budgets and batches."""

from retinue.core import cost_views
from retinue.core.cost_views import Grouping
from retinue.service.operations.base import Count, Id, Label, Operation


class GetUsage(Operation[cost_views.UsageReport]):
    """Tokens, cache hits, cost and savings, of the sessions that the caller may read."""

    by: tuple[Grouping, ...] = ("agent",)
    since: float | Label | None = None
    """A Unix time, a date or time in ISO form, or an age such as 12h or 7d."""
    user: Id | None = None
    id: Id | None = None
    """Only this session and those below it."""
    whole_chat: bool = False
    """Also the other trees that have carried its chat."""


class ListBudgets(Operation[list[cost_views.BudgetView]]):
    """What is spent of each saved budget in its present period, the most first."""

    user: Id | None = None


class ListBatches(Operation[list[cost_views.BatchView]]):
    """Newest first."""

    id: Id | None = None
    """Only those with a request of this session or one below it."""
    limit: Count = 50
