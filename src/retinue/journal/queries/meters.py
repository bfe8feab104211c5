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

    def sessions(self, meter: str) -> int:
        return self._tx.value("SELECT sessions FROM meters WHERE id = ?", meter) or 0

    def count_session(self, meter: str, root: str) -> None:
        self._tx.execute(
            "INSERT INTO meters (root, id, tokens, usd, sessions) VALUES (?, ?, 0, 0, 1) "
            "ON CONFLICT (id) DO UPDATE SET sessions = meters.sessions + 1",
            *(root, meter),
        )
