"""The running totals that budgets cap."""

from collections.abc import Iterable

from retinue.core.outcomes import Usage
from retinue.core.records import Budget
from retinue.journal.statements import Queries

Totals = dict[str, tuple[int, float]]
"""Tokens and dollars spent, by meter."""


class MeterQueries(Queries):
    def totals(self, budgets: Iterable[Budget]) -> Totals:
        sql = "SELECT tokens, usd FROM meters WHERE id = ?"
        return {budget.meter: self._tx.one(sql, budget.meter) or (0, 0.0) for budget in budgets}

    def add(self, meter: str, root: str, usage: Usage) -> None:
        self._tx.execute(
            "INSERT INTO meters (root, id, tokens, usd) VALUES (?, ?, ?, ?) ON CONFLICT (id) DO "
            "UPDATE SET tokens = meters.tokens + excluded.tokens, usd = meters.usd + excluded.usd",
            *(root, meter, usage.tokens, usage.usd or 0.0),
        )
