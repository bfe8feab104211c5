"""What the operations on spending answer with."""

from typing import Literal

from retinue.core.views import View

Grouping = Literal["agent", "model", "user", "day"]


class UsageRow(View):
    """The requests of one group. What it is not grouped by is None."""

    agent: str | None = None
    model: str | None = None
    user: str | None = None
    day: str | None = None
    """In UTC, as YYYY-MM-DD."""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    """Both are parts of the input."""
    cache_hit_rate: float = 0
    """The share of the input that was read from the cache."""
    usd: float | None = None
    usd_is_partial: bool = False
    batched_requests: int = 0
    reused_requests: int = 0
    """These were not sent, and no other count includes them."""
    saved_by_cache: float = 0
    saved_by_batch: float = 0
    saved_by_reuse: float = 0
    """In dollars. With `usd`, they add up to the list price."""


class UsageReport(View):
    by: list[Grouping]
    since: float | None
    rows: list[UsageRow]
    total: UsageRow


class BudgetView(View):
    """One budget's present period, for the app or for one user."""

    name: str
    per: Literal["user", "app"]
    period: Literal["day", "month"]
    user: str | None
    tokens: int | None
    usd: float | None
    spent_tokens: int
    spent_usd: float
    resets_at: float


class BatchView(View):
    """The counts are of the whole batch, which may hold other trees' requests too."""

    id: str
    provider_id: str | None
    model: str
    state: Literal["sending", "running", "cancelling", "ended"]
    requests: int
    succeeded: int
    failed: int
    error: str | None
    created_at: float
    ended_at: float | None
