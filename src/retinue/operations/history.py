"""Reading what has happened in a tree, and removing old trees."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from retinue.journal.events import Entry, Log, Note
from retinue.journal.records import turn_id
from retinue.journal.transaction import Transaction
from retinue.operations.arguments import About, Arguments, Id, Number, Position, Seconds
from retinue.operations.caller import Caller
from retinue.operations.collecting import needs_resuming
from retinue.runtime import views
from retinue.runtime.removal import remove_tree
from retinue.runtime.stream import follow

Level = Literal["debug", "info", "warning", "error"]
PAGE = 500


class Events(About, kw_only=True):
    after: Position | None = None
    """By default, from the start of `turn`, or of the session's latest."""
    turn: Number | None = None
    timeout: Seconds = 30


class Logs(Arguments, kw_only=True):
    id: Id | None = None
    level: Level = "info"
    count: Number = 200


class Prune(Arguments, kw_only=True):
    days: Annotated[float, Meta(ge=0, le=10**6)] = 30
    dry_run: bool = False


async def events(caller: Caller, arguments: Events) -> dict[str, Any]:
    """Wait for more of a subtree's events. `over` says that the turn, or all work, has ended."""
    top = await caller.row(arguments.id)
    if (after := arguments.after) is None:
        sql = "SELECT min(seq) - 1 FROM events WHERE session = ? AND turn = ?"
        after = await caller.read(
            lambda tx: tx.value(sql, top.id, arguments.turn or top.turns) or 0
        )
    page: dict[str, Any] = {"after": after, "over": False, "suspended": False}

    def has_news(tx: Transaction) -> bool:
        session = tx.session(top.id)
        if arguments.turn:
            page["over"] = tx.outcome(turn_id(top.id, arguments.turn)) is not None
        else:
            page["over"] = not session.busy and session.state != "WAITING"
        page["after"] = max(after, views.last_seq(tx, top.root))
        page["suspended"] = needs_resuming(tx, top.root)
        return bool(page["over"] or page["suspended"] or page["after"] > after)

    pause = asyncio.create_task(asyncio.sleep(arguments.timeout))
    try:
        stream = follow(caller.host.journal, top, after=after, until=has_news, stop=pause)
        with caller.waiting():
            found = await _one_page(stream)
    finally:
        pause.cancel()
    if len(found) == PAGE:
        page = {"after": 0, "over": False, "suspended": False}
    page["after"] = max(page["after"], found[-1].seq if found else 0)
    return page | {"events": await caller.read(lambda tx: [_data(tx, each) for each in found])}


async def logs(caller: Caller, arguments: Logs) -> list[dict[str, Any]]:
    """The latest log lines of an app. Those of one subtree come with what its programs printed."""
    levels = get_args(Level)[get_args(Level).index(arguments.level) :]
    id = arguments.id or (caller.access and caller.access.turn.session.id)
    # A body starts with its type and first field, so the store can filter without decoding.
    starts = [f'{{"type":"log","level":"{level}"%' for level in levels]
    if id and "info" in levels:
        starts.append('{"type":"note","kind":"output"%')
    wanted = f"({' OR '.join('body LIKE ?' for _ in starts)}) ORDER BY seq DESC LIMIT ?"

    def read(tx: Transaction) -> list[dict[str, Any]]:
        owner = "FROM sessions WHERE sessions.id = events.session"
        if id:
            top = caller.find(tx, id)
            where = f"root = ? AND (SELECT path {owner}) LIKE ?"
            values = [top.root, f"{top.path}%"]
        else:
            where, values = f"type = 'log' AND (SELECT app {owner}) = ?", [caller.app]
        entries = tx.entries(f"{where} AND {wanted}", *values, *starts, arguments.count)
        return [_line(tx, entry) for entry in reversed(entries)]

    return await caller.read(read)


async def prune(caller: Caller, arguments: Prune) -> list[dict[str, Any]]:
    """Remove the trees that have ended, and have been still for that many days."""
    before = time.time() - arguments.days * 86400
    where = (
        "parent IS NULL AND app = ? AND state IN ('FINISHED', 'CLOSED') AND updated <= ? AND "
        "NOT EXISTS (SELECT 1 FROM sessions AS below WHERE below.root = sessions.id AND "
        "(below.state NOT IN ('FINISHED', 'CLOSED') OR below.updated > ?))"
    )
    values, journal = (caller.app, before, before), caller.host.journal

    def remove(tx: Transaction, root: str) -> bool:
        if still := tx.sessions(f"id = ? AND {where}", root, *values):
            remove_tree(tx, still[0])
        return bool(still)

    def forget_rooms(tx: Transaction) -> None:
        tx.execute("DELETE FROM room_messages WHERE app = ? AND time <= ?", caller.app, before)

    found = await caller.read(lambda tx: tx.sessions(f"{where} ORDER BY created", *values))
    if not arguments.dry_run:
        writes = [journal.write(root.id, partial(remove, root=root.id)) for root in found]
        found = [root for root, write in zip(found, writes, strict=True) if await write]
        await journal.write(f"rooms of {caller.app}", forget_rooms)
    return [{"session_id": root.id, "target": root.target, "title": root.title} for root in found]


async def _one_page(stream: AsyncGenerator[Entry, None]) -> list[Entry]:
    stored = []
    async with aclosing(stream):
        async for entry in stream:
            if entry.seq:
                stored.append(entry)
            if len(stored) == PAGE:
                break
    return stored


def _data(tx: Transaction, entry: Entry) -> dict[str, Any]:
    return _place(tx, entry) | entry.event.to_data()


def _line(tx: Transaction, entry: Entry) -> dict[str, Any]:
    event = entry.event
    assert isinstance(event, Log | Note)
    level, text = (event.level, event.text) if isinstance(event, Log) else ("output", event.data)
    return _place(tx, entry) | {"level": level, "text": text}


def _place(tx: Transaction, entry: Entry) -> dict[str, Any]:
    session = tx.session(entry.session_id)
    return {
        "seq": entry.seq,
        "time": entry.time,
        "session_id": session.id,
        "turn": entry.turn,
        "agent": session.agent,
        "depth": session.depth,
    }
