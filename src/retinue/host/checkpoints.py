"""Reading what the store holds for a turn to go on from."""

from msgspec import Struct

from retinue.core.events import Reply, ToolResult, TurnStarted
from retinue.core.records import SessionRow, TurnRow
from retinue.host.pasts import Past
from retinue.host.tree_state import TreeState
from retinue.journal.queries.meters import Totals
from retinue.journal.transaction import Transaction


class Checkpoint(Struct):
    session: SessionRow
    row: TurnRow
    past: Past
    totals: Totals
    has_mail: bool

    @classmethod
    def read(
        cls, tx: Transaction, tree: TreeState, row: TurnRow, earlier: Past | None
    ) -> "Checkpoint":
        session, totals = tx.session(row.session), _unknown_totals(tx, tree, row)
        has_mail = tx.inbox.has_any(session.id)
        return cls(session, row, Past.read(tx, session, earlier), totals, has_mail)

    def start_and_seconds(self) -> tuple[int, float]:
        """Where the turn begins in the events, and how long its replies and calls have taken."""
        events = self.past.events
        position, seconds = len(events) - 1, 0.0
        while not isinstance(event := events[position], TurnStarted):
            seconds += event.seconds if isinstance(event, Reply | ToolResult) else 0
            position -= 1
        return position, seconds


def _unknown_totals(tx: Transaction, tree: TreeState, row: TurnRow) -> Totals:
    """Of its meters, those that this process has not counted since they began."""
    budgets = row.spec.scope.budgets
    if tree.is_shared:
        return tx.meters.totals(budgets)
    unknown = [budget for budget in budgets if budget.meter not in tree.meters.spent]
    has_spent_nothing = not (row.epoch or row.requests or row.input_tokens)
    if has_spent_nothing and [budget.meter for budget in unknown] == [row.id]:
        return {row.id: (0, 0.0)}
    return tx.meters.totals(unknown) if unknown else {}
