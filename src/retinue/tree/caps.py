"""The caps on depth, fan-out and the number of sessions."""

from itertools import takewhile

from retinue.core.records import Scope, SessionRow, TurnRow
from retinue.errors import Refused
from retinue.journal.transaction import Transaction


def scope_above(tx: Transaction, session: SessionRow, parent_turn: str | None) -> Scope | None:
    """What a session's turn inherits: the scope of the turn that dispatched it, or its group's."""
    if parent_turn:
        return tx.turn(parent_turn).spec.scope
    return tx.groups.get(session.parent).scope if session.parent else None


def has_room(tx: Transaction, session: SessionRow, parent_turn: str | None, scope: Scope) -> bool:
    """Whether the session can become live without passing its parent's fan-out.

    `scope` is that of the turn which would make it so.
    """
    if session.busy or not session.parent or session.kind == "subagent":
        return True
    above = scope_above(tx, session, parent_turn)
    return above is None or tx.session(session.parent).live < above.fanout_for(batched=scope.batch)


def check_new_session(tx: Transaction, session: SessionRow, scope: Scope, counted: bool) -> None:
    """`scope` is the dispatcher's. Sessions count toward the outside input that caused them."""
    if session.depth > scope.depth:
        raise _past(tx, f"depth cap of {scope.depth}", session)
    if counted:
        check_sessions(tx, session, scope)


def check_sessions(tx: Transaction, session: SessionRow, scope: Scope) -> None:
    if tx.meters.sessions(scope.budgets[0].meter) + 1 >= scope.sessions:
        raise _past(tx, f"sessions cap of {scope.sessions}", session)


def check_fanout(tx: Transaction, session: SessionRow, caller: TurnRow) -> None:
    """For a dispatch that does not queue."""
    scope = caller.spec.scope
    if not has_room(tx, session, caller.id, scope):
        cap = scope.fanout_for(batched=scope.batch)
        raise _past(tx, f"fanout cap of {cap} live children", session)


def check_ancestors(tx: Transaction, session: SessionRow) -> None:
    """Work for a session whose ancestors are idle makes them live, so they need room too."""
    if not session.parent:
        return
    upwards = map(tx.session, reversed(session.lineage[:-1]))
    for idle in takewhile(lambda ancestor: not ancestor.busy, upwards):
        last = tx.last_turn(idle) if idle.parent else None
        if last and not has_room(tx, idle, last.parent_turn, last.spec.scope):
            raise _past(tx, "fanout cap of an ancestor", session)


def _past(tx: Transaction, cap: str, session: SessionRow) -> Refused:
    above = map(tx.session, session.lineage[:-1])
    chain = " -> ".join([*(f"{each.agent} ({each.id})" for each in above), session.target])
    return Refused(f"this would pass the {cap}: {chain}.", code="CAP_REACHED")
