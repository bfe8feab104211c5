"""Budgets that span runs: which of them a turn is under, and the meter of each at some time."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from retinue.core.attachments import content_hash
from retinue.core.records import Budget, Period, Recurring
from retinue.definitions.limits import BudgetDefinition


def recurring(
    definitions: Iterable[BudgetDefinition], inherited: tuple[Recurring, ...] = ()
) -> tuple[Recurring, ...]:
    """A child's own definitions can add budgets, and cannot replace those that it inherits."""
    names = {each.name for each in inherited}
    return inherited + tuple(
        Recurring(each.name, each.per, each.period, each.tokens, each.usd)
        for each in definitions
        if each.name not in names
    )


def current(budget: Recurring, app: str, user: str | None, now: float) -> Budget:
    """Days and months are those of UTC. Runs that have no user count as one user's."""
    start, end = span(budget, now)
    whose = user if budget.per == "user" else None
    meter = meter_prefix(budget, app, start) + content_hash((whose or "").encode())
    period = Period(budget.name, budget.period, app, whose, end.timestamp())
    return Budget(meter, budget.tokens, budget.usd, period)


def meter_prefix(budget: Recurring, app: str, start: datetime) -> str:
    """What the ids of all users' meters for one period begin with."""
    return (
        f"{budget.name} {budget.per} {budget.period} {start.date()} {content_hash(app.encode())} "
    )


def budget_of(meter: str) -> str | None:
    """The name of the budget whose meter it is. None for that of a tree's own limit."""
    name, is_of_period, _ = meter.partition(" ")
    return name if is_of_period else None


def span(budget: Recurring, now: float) -> tuple[datetime, datetime]:
    day = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if budget.period == "day":
        return day, day + timedelta(days=1)
    first = day.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)
