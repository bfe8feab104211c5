"""What keeps a session from moving, and the ways on from there."""

from dataclasses import dataclass

from retinue.core.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.service.token_rules import limits_of
from retinue.tree.repeats import is_unfinished


@dataclass
class Setback:
    """A root's last turn, which ended short of its whole result and can be resumed."""

    failed_calls: int
    limits: list[str]
    reached: str = ""
    """The limit that its error names, if any."""
    higher: str = ""
    """A value to suggest for that one."""


def setback(tx: Transaction, session: SessionRow) -> Setback | None:
    if session.parent or session.closed or session.is_group or not session.turns:
        return None
    turn = tx.last_turn(session)
    if not (turn.outcome and is_unfinished(turn)):
        return None
    limits = limits_of(turn.spec.scope)
    found = Setback(turn.outcome.failed_calls, list(limits))
    for name, value in limits.items():
        if value is not None and f"the {name} limit" in (turn.outcome.error or ""):
            found.reached, found.higher = name, str(2 * value or 1).removesuffix(".0")
    return found
