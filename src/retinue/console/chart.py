"""Spending by day, as stacked columns."""

from dataclasses import dataclass, field
from datetime import date, timedelta

from retinue.console.wording import count, dollars
from retinue.core.cost_views import UsageReport

SERIES = 5
"""The groups past these share one colour."""


@dataclass
class Column:
    day: date
    amounts: list[float] = field(default_factory=lambda: [0.0] * (SERIES + 1))
    """By series. The last is of all other groups."""


@dataclass
class Chart:
    columns: list[Column]
    labels: list[str]
    in_dollars: bool
    """Else no price is known, and it counts tokens."""

    @property
    def top(self) -> float:
        return max(sum(column.amounts) for column in self.columns) or 1

    def words(self, amount: float) -> str:
        return dollars(amount) if self.in_dollars else f"{count(round(amount))} tokens"


def chart(daily: UsageReport, by: str, groups: list[str | None], first: date, days: int) -> Chart:
    """`groups` are in the order of their totals."""
    dates = (first + timedelta(days=number) for number in range(days))
    columns = {str(day): Column(day) for day in dates}
    series = {group: place for place, group in enumerate(groups[:SERIES])}
    in_dollars = bool(daily.total.usd)
    for row in daily.rows:
        if column := columns.get(row.day or ""):
            amount = (row.usd or 0) if in_dollars else row.input_tokens + row.output_tokens
            column.amounts[series.get(getattr(row, by), SERIES)] += amount
    labels = [group or f"No {by}" for group in series] + ["Others"] * (len(groups) > SERIES)
    return Chart(list(columns.values()), labels, in_dollars)
