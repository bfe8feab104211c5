"""What waits for a session to read it: children's outcomes and messages.

An entry is made in the commit that causes it, and deleted in the commit that adds it to the
session's history. That is why each arrives exactly once.
"""

from retinue.core.events import Mail, Message
from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction


def put(
    tx: Transaction, session: SessionRow, item: TurnRow | Message, cause: str | None, wakes: bool
) -> None:
    """`cause` is the session's own turn whose budget a wake-up would spend."""
    tx.inbox.add(session, item, cause, wakes)
    if wakes:
        tx.append(session.root, session.id, session.running, Mail())


def drain(tx: Transaction, session: SessionRow, *, outcomes: bool = True) -> list[Message]:
    """Move the entries into the history of the running turn."""
    return show(tx, session, tx.inbox.take(session.id, outcomes=outcomes))


def show(tx: Transaction, session: SessionRow, entries: list[str | Message]) -> list[Message]:
    """Add what was taken from the inbox to the history of the running turn."""
    messages = [_message(tx, entry) if isinstance(entry, str) else entry for entry in entries]
    for message in messages:
        tx.append(session.root, session.id, session.running, message)
    return messages


def describe(outcome: Outcome, child: str) -> str:
    """An outcome as the parent's model reads it. A failure never looks like an empty result."""
    stopped = f"\n\n(Stopped, unfinished: {', '.join(outcome.stopped)})" if outcome.stopped else ""
    output = f"{outcome.output}\n\n{outcome.changes}" if outcome.changes else outcome.output
    if outcome.kind == "result":
        failed = (
            f"\n\n({outcome.failed_calls} of its calls failed.)" if outcome.failed_calls else ""
        )
        return output + stopped + failed
    partial = f"\n\nPartial work:\n{output}" if output else ""
    return f"Child {child} ended without a result ({outcome.kind}): {outcome.error}{partial}"


def _message(tx: Transaction, turn_id: str) -> Message:
    turn = tx.turn(turn_id)
    assert turn.outcome
    text = describe(turn.outcome, turn.session)
    heading = f"[Report from your child {tx.session(turn.session).target}, id {turn.session}]"
    return Message(f"{heading}\n{text}", source="child", sender=turn.session)
