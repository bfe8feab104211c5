"""Rooms: an app's named channels. What is posted reaches each session that has joined."""

import asyncio
from functools import partial

from retinue.core.events import Message
from retinue.core.records import turn_id
from retinue.core.views import RoomPlace, RoomPost
from retinue.errors import Conflict, Refused
from retinue.journal.queries.rooms import Room
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.tree import lifecycle


async def join_room(caller: Caller, request: operations.JoinRoom) -> RoomPlace:
    """A person has no inbox, so joining only tells them where the room has got to."""
    caller.require("sessions:write")
    room = Room(caller.app, request.room)
    id = request.session or _own_session(caller)
    session = await caller.session(id, write=True) if id else None
    if session:
        lifecycle.require_open(session)
        if session.engine in ("shell", "group", "orchestration", "workflow"):
            raise Refused(f"session {session.id} reads no messages, so it cannot join a room.")

    def change(tx: Transaction) -> int:
        last = tx.rooms.last_seq(room)
        if session:
            tx.rooms.add_member(room, session.id, last)
        return last

    last = await caller.host.journal.write(_lock(room), change)
    return RoomPlace(room.name, last, session.id if session else None)


async def post_to_room(caller: Caller, request: operations.PostToRoom) -> RoomPlace:
    caller.require("sessions:write")
    room, journal, sender = (
        Room(caller.app, request.room),
        caller.host.journal,
        _own_session(caller),
    )
    key = request.id and f"{sender or caller.user}/{request.id}"
    if not request.text.strip():
        raise Refused("the message is empty.")

    def store(tx: Transaction) -> tuple[int, list[tuple[str, str]]]:
        post = tx.rooms.with_key(room, key) if key else None
        if not post:
            post = RoomPost(0, tx.now, caller.name, sender, request.text)
            post.seq = tx.rooms.add_post(room, post, key, caller.user)
        if post.text != request.text:
            message = f'the id "{request.id}" was used with a different message. Use a new id.'
            raise Conflict(message, code="IDEMPOTENCY_KEY_CONFLICT")
        return post.seq, tx.rooms.listeners(room)

    seq, listeners = await journal.write(_lock(room), store)
    await asyncio.gather(
        *(journal.write(root, partial(_deliver, room, id)) for root, id in listeners)
    )
    return RoomPlace(room.name, seq, sender)


async def read_room(caller: Caller, request: operations.ReadRoom) -> list[RoomPost]:
    caller.require("sessions:read")
    room = Room(caller.app, request.room)
    return await caller.read(lambda tx: tx.rooms.posts(room, request.after, request.count))


def _own_session(caller: Caller) -> str | None:
    return caller.access.turn.session.id if caller.access else None


def _lock(room: Room) -> str:
    return f"room {room.name} of {room.app}"


def _deliver(room: Room, id: str, tx: Transaction) -> None:
    """Give a member all that it has not had. Its cursor moves in the same commit."""
    for post in tx.rooms.take_undelivered(room, id):
        if post.session_id != id:
            session = tx.session(id)
            cause = turn_id(id, session.running or session.turns) if session.turns else None
            text = f"[{post.sender} in the room {room.name}]\n{post.text}"
            message = Message(text, source="room", sender=post.sender)
            lifecycle.deliver(tx, session, message, cause, wakes=True)
