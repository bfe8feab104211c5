"""Rooms: an app's named channels. What is posted reaches each session that has joined."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from retinue.errors import Conflict, Refused
from retinue.journal.events import Message
from retinue.journal.records import turn_id
from retinue.journal.transaction import Transaction
from retinue.operations.arguments import Arguments, Id, Name, Number, Position
from retinue.operations.caller import Caller
from retinue.runtime import lifecycle


class Join(Arguments, kw_only=True):
    room: Name
    session: Id | None = None
    """Which session joins, if not the caller."""


class Post(Arguments, kw_only=True):
    room: Name
    text: Annotated[str, Meta(max_length=1_000_000, pattern=r"\A[^\x00]*\Z")]
    id: Id | None = None


class Read(Arguments, kw_only=True):
    room: Name
    after: Position | None = None
    count: Number = 100


async def join(caller: Caller, arguments: Join) -> dict[str, Any]:
    """A person has no inbox, so joining only tells them where the room has got to."""
    room = (caller.app, arguments.room)
    id = arguments.session or (caller.access and caller.access.turn.session.id)
    session = await caller.row(id, write=True) if id else None
    if session:
        lifecycle.require_open(session)
        if session.engine in ("shell", "group", "orchestration", "workflow"):
            raise Refused(f"session {session.id} reads no messages, so it cannot join a room.")

    def change(tx: Transaction) -> int:
        last = tx.value("SELECT max(seq) FROM room_messages WHERE app = ? AND room = ?", *room) or 0
        if session:
            sql = "INSERT INTO room_members (app, room, session, delivered) VALUES (?, ?, ?, ?)"
            tx.execute(f"{sql} ON CONFLICT DO NOTHING", *room, session.id, last)
        return last

    last = await caller.host.journal.write(_lock(*room), change)
    return {"room": arguments.room, "session_id": session and session.id, "seq": last}


async def post(caller: Caller, arguments: Post) -> dict[str, Any]:
    room, journal = (caller.app, arguments.room), caller.host.journal
    sender = caller.access.turn.session.id if caller.access else None
    key = arguments.id and f"{sender}/{arguments.id}"
    if not arguments.text.strip():
        raise Refused("the message is empty.")

    def store(tx: Transaction) -> tuple[int, list[tuple[str, str]]]:
        sql = "SELECT seq, body FROM room_messages WHERE app = ? AND room = ? AND key = ?"
        stored = (
            tx.one(sql, *room, key)
            or tx.execute(
                "INSERT INTO room_messages (app, room, key, sender, sender_session, time, body) "
                "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING seq, body",
                *(*room, key, caller.name, sender, tx.now, arguments.text),
            ).fetchall()[0]
        )
        if stored[1] != arguments.text:
            message = f'the id "{arguments.id}" was used with a different message. Use a new id.'
            raise Conflict(message, code="IDEMPOTENCY_KEY_CONFLICT")
        return stored[0], tx.all(
            "SELECT root, session FROM room_members JOIN sessions ON sessions.id = session "
            "WHERE room_members.app = ? AND room = ? AND (awaiting = 1 OR running > 0)",
            *room,
        )

    seq, members = await journal.write(_lock(*room), store)
    writes = [journal.write(root, partial(_deliver, room=room, id=id)) for root, id in members]
    for write in writes:
        await write
    return {"room": arguments.room, "seq": seq}


async def read(caller: Caller, arguments: Read) -> list[dict[str, Any]]:
    """The messages past `after`, or else the latest."""
    sql = (
        "SELECT seq, time, sender, sender_session, body FROM room_messages "
        "WHERE app = ? AND room = ? AND seq > ? "
        f"ORDER BY seq {'DESC' if arguments.after is None else ''} LIMIT ?"
    )
    values = (caller.app, arguments.room, arguments.after or 0, arguments.count)
    rows = await caller.read(lambda tx: tx.all(sql, *values))
    names = ("seq", "time", "sender", "session_id", "text")
    return [dict(zip(names, row, strict=True)) for row in sorted(rows)]


def _lock(app: str, room: str) -> str:
    return f"room {room} of {app}"


def _deliver(tx: Transaction, room: tuple[str, str], id: str) -> None:
    """Give a member all that it has not had. Its cursor moves in the same commit."""
    member = "app = ? AND room = ? AND session = ?"
    rows = tx.all(
        "SELECT seq, sender, sender_session, body FROM room_messages WHERE app = ? AND room = ? "
        f"AND seq > (SELECT delivered FROM room_members WHERE {member}) ORDER BY seq",
        *(*room, *room, id),
    )
    if not rows:
        return
    tx.execute(f"UPDATE room_members SET delivered = ? WHERE {member}", rows[-1][0], *room, id)
    session = tx.session(id)
    cause = turn_id(id, session.running or session.turns) if session.turns else None
    for _, sender, sender_session, body in rows:
        if sender_session != id:
            message = Message(f"[{sender} in the room {room[1]}]\n{body}", (), "room", sender)
            lifecycle.deliver(tx, session, message, cause, wakes=True)
