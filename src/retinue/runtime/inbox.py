"""What waits for a session to read it: children's outcomes and messages.

An entry is made in the commit that causes it, and deleted in the commit that adds it to the
session's history. That is why each arrives exactly once.
"""

import msgspec

from retinue.journal.events import Mail, Message, Outcome, to_json
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction

_decode_message = msgspec.json.Decoder(Message).decode


def put(
    tx: Transaction, session: SessionRow, item: TurnRow | Message, cause: str | None, wakes: bool
) -> None:
    """`cause` is the session's own turn whose budget a wake-up would spend."""
    turn, message = (item.id, None) if isinstance(item, TurnRow) else (None, to_json(item))
    tx.execute(
        "INSERT INTO inbox (session, turn, cause, wakes, message) VALUES (?, ?, ?, ?, ?)",
        *(session.id, turn, cause, int(wakes), message),
    )
    if wakes:
        tx.append(session.root, session.id, session.running, Mail())


def consume(tx: Transaction, session: str, turn: str) -> None:
    tx.execute("DELETE FROM inbox WHERE session = ? AND turn = ?", session, turn)


def drain(tx: Transaction, session: SessionRow, *, outcomes: bool = True) -> list[Message]:
    """Move the entries into the history of the running turn."""
    where = "session = ?" if outcomes else "session = ? AND turn IS NULL"
    rows = tx.all(f"SELECT turn, message FROM inbox WHERE {where} ORDER BY seq", session.id)
    messages = [_message(tx, turn) if turn else _decode_message(body) for turn, body in rows]
    for message in messages:
        tx.append(session.root, session.id, session.running, message)
    if rows:
        tx.execute(f"DELETE FROM inbox WHERE {where}", session.id)
    return messages


def waking_cause(tx: Transaction, session: SessionRow, *, outcomes: bool) -> str | None:
    """The cause of the newest entry that should be acted on, if there is one.

    Without `outcomes`, only a message to this very session counts, and a room's post does not.
    """
    kinds = "" if outcomes else """AND message NOT LIKE '%"source":"room"%'"""
    sql = (
        f"SELECT cause FROM inbox WHERE session = ? AND wakes = 1 {kinds} ORDER BY seq DESC LIMIT 1"
    )
    cause: str | None = tx.value(sql, session.id)
    return cause


def silence(tx: Transaction, session: SessionRow) -> None:
    """Keep the entries for the session's next turn, but let none of them start one."""
    tx.execute("UPDATE inbox SET wakes = 0 WHERE session = ?", session.id)


def describe(outcome: Outcome, child: str) -> str:
    """An outcome as the parent's model reads it. A failure never looks like an empty result."""
    stopped = f"\n\n(Stopped, unfinished: {', '.join(outcome.stopped)})" if outcome.stopped else ""
    output = f"{outcome.output}\n\n{outcome.changes}" if outcome.changes else outcome.output
    if outcome.kind == "result":
        return output + stopped
    partial = f"\n\nPartial work:\n{output}" if output else ""
    return f"Child {child} ended without a result ({outcome.kind}): {outcome.error}{partial}"


def _message(tx: Transaction, turn_id: str) -> Message:
    turn = tx.turn(turn_id)
    assert turn.outcome
    text = describe(turn.outcome, turn.session)
    heading = f"[Report from your child {tx.session(turn.session).target}, id {turn.session}]"
    return Message(f"{heading}\n{text}", source="child", sender=turn.session)
