"""The running totals that budgets cap."""

from collections.abc import Iterable

from retinue.core.outcomes import Usage
from retinue.core.records import Budget
from retinue.journal.statements import Queries

Totals = dict[str, tuple[int, float]]
"""Tokens and dollars spent, by meter."""
FORGOTTEN = "(forgotten)"
_SHARED_LOCK = 0x7265_7469_6E75_656D
_ADD = (
    "INSERT INTO meters (root, id, tokens, usd) VALUES (?, ?, ?, ?) ON CONFLICT (id) DO "
    "UPDATE SET tokens = meters.tokens + excluded.tokens, usd = meters.usd + excluded.usd"
)


class MeterQueries(Queries):
    def totals(self, budgets: Iterable[Budget]) -> Totals:
        sql = "SELECT tokens, usd FROM meters WHERE id = ?"
        return {budget.meter: self._tx.one(sql, budget.meter) or (0, 0.0) for budget in budgets}

    def add(self, budget: Budget, root: str, usage: Usage) -> None:
        """A commit writes each meter once, however many replies it holds."""
        if budget.period:
            self._open_period(budget)
        sums = self._tx.later(_ADD)
        _, _, tokens, usd = sums.get(budget.meter) or (None, None, 0, 0.0)
        added = (tokens + usage.tokens, usd + (usage.usd or 0))
        sums[budget.meter] = (budget.root or root, budget.meter, *added)

    def hold(self, budget: Budget, root: str, tokens: int, usd: float) -> None:
        self._open_period(budget)
        self._tx.execute(
            "INSERT INTO meters (root, id, tokens, usd, held_tokens, held_usd) "
            "VALUES (?, ?, 0, 0, ?, ?) ON CONFLICT (id) DO UPDATE SET held_tokens = "
            "meters.held_tokens + excluded.held_tokens, "
            "held_usd = meters.held_usd + excluded.held_usd",
            *(budget.root or root, budget.meter, tokens, usd),
        )

    def lock(self, budgets: Iterable[Budget]) -> None:
        """A tree's lock covers its own meters. One more covers all that trees share, so that two
        commits cannot take those in opposite orders."""
        if self._tx.on_postgres and any(budget.period for budget in budgets):
            self._tx.value(f"SELECT pg_advisory_xact_lock({_SHARED_LOCK})")

    def of_users(self, app: str, prefix: str) -> list[tuple[str | None, int, float]]:
        """Each user's tokens and dollars on the meters whose ids begin so, the most first."""
        return self._tx.all(
            "SELECT user_id, tokens, usd FROM meters WHERE root IS NULL AND app = ? AND "
            "substr(id, 1, ?) = ? ORDER BY usd DESC, tokens DESC",
            *(app, len(prefix), prefix),
        )

    def forget_user(self, app: str, user: str) -> None:
        """The sums stay until their periods end, or a user could reset a budget. Their ids hold
        only a digest of the name."""
        self._tx.execute(
            "UPDATE meters SET user_id = ? WHERE root IS NULL AND app = ? AND user_id = ?",
            *(FORGOTTEN, app, user),
        )
        self.drop_ended(app)

    def drop_ended(self, app: str) -> None:
        sql = "DELETE FROM meters WHERE root IS NULL AND app = ? AND ends < ?"
        self._tx.execute(sql, app, self._tx.now)

    def _open_period(self, budget: Budget) -> None:
        if period := budget.period:
            self.lock([budget])
            self._tx.execute(
                "INSERT INTO meters (id, app, user_id, ends, tokens, usd) "
                "VALUES (?, ?, ?, ?, 0, 0) ON CONFLICT (id) DO NOTHING",
                *(budget.meter, period.app, period.user, period.ends),
            )

    def sessions(self, meter: str) -> int:
        known, key = self._tx.known, ("sessions", meter)
        if key not in known:
            known[key] = self._tx.value("SELECT sessions FROM meters WHERE id = ?", meter) or 0
        return int(known[key])

    def count_session(self, meter: str, root: str) -> None:
        count = self._tx.known["sessions", meter] = self.sessions(meter) + 1
        self._tx.later(
            "INSERT INTO meters (root, id, tokens, usd, sessions) VALUES (?, ?, 0, 0, ?) "
            "ON CONFLICT (id) DO UPDATE SET sessions = excluded.sessions"
        )[meter] = (root, meter, count)
