"""What requests in flight may yet add to meters, where other processes or trees must know it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from retinue.core.records import Budget, TurnRow
from retinue.journal.queries.meters import MeterQueries
from retinue.journal.statements import Queries


class Reservation(NamedTuple):
    id: str
    owner: str
    batched: bool


class Held(NamedTuple):
    root: str
    batched: bool
    is_attended: bool
    """The process that made it still runs its turn."""
    tokens: int
    usd: float


class ReservationQueries(Queries):
    def add(
        self,
        turn: TurnRow,
        budgets: Sequence[Budget],
        reservation: Reservation,
        tokens: int,
        usd: float,
    ) -> None:
        """It replaces any that the turn made before it was taken over."""
        id, owner, batched = reservation
        sql = "DELETE FROM reservations WHERE turn = ? AND (epoch != ? OR owner != ?)"
        self._tx.execute(sql, turn.id, turn.epoch, owner)
        for meter, budget in {budget.meter: budget for budget in budgets}.items():
            MeterQueries(self._tx).hold(budget, turn.root, tokens, usd)
            self._tx.execute(
                "INSERT INTO reservations (turn, id, meter, root, epoch, owner, batched, tokens, "
                "usd) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(turn.id, id, meter, turn.root, turn.epoch, owner, int(batched), tokens, usd),
            )

    def release(self, turn: str, id: str) -> None:
        self._tx.execute("DELETE FROM reservations WHERE turn = ? AND id = ?", turn, id)

    def recount(self, meter: str) -> list[Held]:
        """Those that still hold, whose sum becomes the meter's upper bound.

        One lapses with its turn, or with its process unless its request is in a batch.
        """
        tx, holding = self._tx, []
        is_alive = cache(tx.connection.is_alive)
        for root, batched, owner, is_current, is_out, tokens, usd in tx.all(
            "SELECT r.root, batched, owner, r.epoch = turns.epoch, EXISTS (SELECT 1 FROM "
            "batch_items WHERE batch_items.turn = r.turn AND taken = 0), tokens, r.usd "
            "FROM reservations AS r JOIN turns ON turns.id = r.turn "
            "WHERE meter = ? AND state = 'running'",
            meter,
        ):
            is_attended = bool(is_current and is_alive(owner))
            if is_attended or is_out:
                holding.append(Held(root, bool(batched), is_attended, tokens, usd))
        tokens, usd = sum(each.tokens for each in holding), sum(each.usd for each in holding)
        MeterQueries(tx).set_held(meter, tokens, usd)
        return holding
