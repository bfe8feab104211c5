"""The running totals that budgets cap. A commit reads and writes each meter once."""

from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from retinue.core.outcomes import Usage
from retinue.core.records import Budget
from retinue.journal.statements import Queries, marks

Totals = dict[str, tuple[int, float]]
"""Tokens and dollars, by meter."""
FORGOTTEN = "(forgotten)"
_SHARED_LOCK = 0x7265_7469_6E75_656D


class _Counts(NamedTuple):
    tokens: int = 0
    usd: float = 0.0
    held_tokens: int = 0
    held_usd: float = 0.0
    sessions: int = 0


_COLUMNS = ", ".join(_Counts._fields)
_ADD = (
    f"INSERT INTO meters (root, id, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO "
    "UPDATE SET " + ", ".join(f"{n} = meters.{n} + excluded.{n}" for n in _Counts._fields)
)


class MeterQueries(Queries):
    def totals(self, budgets: Iterable[Budget]) -> Totals:
        found = self._counts([budget.meter for budget in budgets])
        return {meter: (counts.tokens, counts.usd) for meter, counts in found.items()}

    def most_held(self, budgets: Iterable[Budget]) -> Totals:
        """No less than what requests in flight have reserved."""
        found = self._counts([budget.meter for budget in budgets])
        return {meter: (counts.held_tokens, counts.held_usd) for meter, counts in found.items()}

    def sessions(self, meter: str) -> int:
        return self._counts([meter])[meter].sessions

    def add(self, budget: Budget, root: str, usage: Usage) -> None:
        self._add(budget, root, (usage.tokens, usage.usd or 0.0, 0, 0.0, 0))

    def hold(self, budget: Budget, root: str, tokens: int, usd: float) -> None:
        self._add(budget, root, (0, 0.0, tokens, usd, 0))

    def count_session(self, budget: Budget, root: str) -> None:
        self._add(budget, root, (0, 0.0, 0, 0.0, 1))

    def set_held(self, meter: str, tokens: int, usd: float) -> None:
        sql = "UPDATE meters SET held_tokens = ?, held_usd = ? WHERE id = ?"
        self._tx.execute(sql, tokens, usd, meter)
        self._known().pop(meter, None)

    def lock(self, budgets: Iterable[Budget]) -> None:
        """A tree's lock covers its own meters. One more covers all that trees share, so that two
        commits cannot take those in opposite orders."""
        tx = self._tx
        if tx.on_postgres and _SHARED_LOCK not in tx.known and any(b.period for b in budgets):
            tx.known[_SHARED_LOCK] = tx.value(f"SELECT pg_advisory_xact_lock({_SHARED_LOCK})")
            self._known().clear()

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
        self._known().clear()

    def _known(self) -> dict[str, _Counts]:
        known: dict[str, _Counts] = self._tx.known.setdefault("meters", {})
        return known

    def _counts(self, meters: list[str]) -> dict[str, _Counts]:
        known = self._known()
        if unread := [meter for meter in meters if meter not in known]:
            sql = f"SELECT id, {_COLUMNS} FROM meters WHERE id IN ({marks(len(unread))})"
            stored = {row[0]: row[1:] for row in self._tx.all(sql, *unread)}
            known |= {meter: _Counts(*stored.get(meter, ())) for meter in unread}
        return {meter: known[meter] for meter in meters}

    def _add(self, budget: Budget, root: str, more: tuple[int, float, int, float, int]) -> None:
        tx, meter = self._tx, budget.meter
        if period := budget.period:
            self.lock([budget])
            tx.execute(
                "INSERT INTO meters (id, app, user_id, ends, tokens, usd) "
                "VALUES (?, ?, ?, ?, 0, 0) ON CONFLICT (id) DO NOTHING",
                *(meter, period.app, period.user, period.ends),
            )
        if meter in (known := tx.known.get("meters", ())):
            known[meter] = _Counts._make(map(add, known[meter], more))
        sums = tx.later(_ADD)
        summed = map(add, sums[meter][2:], more) if meter in sums else more
        sums[meter] = (budget.root or root, meter, *summed)
