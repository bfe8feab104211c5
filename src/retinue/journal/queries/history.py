"""Appending and reading events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.core.attachments import LargeText, content_hash
from retinue.core.events import (
    Delayed,
    Edited,
    Entry,
    Event,
    Level,
    StoredEvent,
    ToolResult,
    tag_of,
)
from retinue.core.logs import LEVELS, level_of
from retinue.core.records import SessionRow
from retinue.core.values import to_json
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.queries.sessions import Visible
from retinue.journal.statements import Notice, Queries, Statements, marks

LARGE_CHARACTERS = 64_000
"""A longer result is kept as a blob. Its event holds this much, which is all that a model sees."""
SCANNED = 20_000
"""How many events one page of a log looks through, so that a rare level cannot stall a server."""
PAGE_EVENTS = 200
PAGE_CHARACTERS = 2**20
"""With one more event, all that a stream holds for a reader who has stalled."""
LAST = 2**62

_ENTRIES = "SELECT seq, session, turn, time, body FROM events WHERE"
_RANKS = {level: rank for rank, level in enumerate(LEVELS)}
_LASTING = "type IN ('task_changed', 'workspace_chosen')"
"""What a session still needs from before its last compaction."""

_decode = msgspec.json.Decoder(StoredEvent).decode


class Timing(Struct):
    """What a timeline needs of an event."""

    seconds: float = 0
    waiting: bool = False
    since: float = 0
    alone: bool = False


_decode_timing = msgspec.json.Decoder(Timing).decode


def _entry(row: Any) -> Entry:
    return Entry(row[0], row[1], row[2], row[3], _decode(row[4]))


def append_event(
    tx: Statements,
    root: str,
    session: str,
    turn: int,
    event: Event,
    copied_time: float | None = None,
) -> Event:
    """Returns the event as it is stored, which for a large result is its start."""
    if attachments := getattr(event, "attachments", None):
        BlobQueries(tx).keep_attachments(root, attachments)
    if type(event) is Edited:
        for item in event.items:
            BlobQueries(tx).keep_attachments(root, getattr(item, "attachments", ()))
    if type(event) is ToolResult and len(event.text) > LARGE_CHARACTERS:
        content = event.text.encode()
        whole = LargeText(content_hash(content), len(event.text))
        BlobQueries(tx).keep(root, whole.hash, content)
        event = replace(event, text=event.text[:LARGE_CHARACTERS], whole=whole)
    level = level_of(event)
    rank = _RANKS[level] if level else None
    tx.insert_event(
        Notice(root, session, turn, tag_of(type(event))), rank, to_json(event), copied_time
    )
    return event


class HistoryQueries(Queries):
    def add_copy(self, root: str, entry: Entry) -> None:
        append_event(self._tx, root, entry.session_id, entry.turn, entry.event, entry.time)

    def of_session(
        self,
        session: str,
        *kinds: type[Event],
        turns: tuple[int, int] = (0, LAST),
        after: int = 0,
        before: int = LAST,
        limit: int = LAST,
        newest_first: bool = False,
    ) -> list[Entry]:
        """Its events of these kinds, or of all. `turns` are the first and the last to look in."""
        tags = [kind.__struct_config__.tag for kind in kinds]
        of_kinds = f"AND type IN ({marks(len(tags))})" if tags else ""
        order = "DESC" if newest_first else ""
        entries = self._entries(
            f"session = ? AND seq > ? AND seq < ? AND turn >= ? AND turn <= ? {of_kinds} "
            f"ORDER BY seq {order} LIMIT ?",
            *(session, after, before, *turns, *tags, limit),
        )
        return self._with_whole_results(entries)

    def checkpoint(self, session: SessionRow, after: int) -> tuple[list[Event], int, int]:
        """What a turn goes on from: events since the last compaction, with large results cut.

        It gives those past `after`, the `seq` of the last, and their stored size.
        """
        sql = "SELECT seq, body FROM events WHERE session = ? AND seq >= ? ORDER BY seq"
        rows = self._tx.all(sql, session.id, max(session.history_start, after + 1))
        bodies = [body for _, body in rows]
        if session.history_start and not after:
            sql = (
                f"SELECT body FROM events WHERE session = ? AND seq < ? AND {_LASTING} ORDER BY seq"
            )
            bodies[:0] = self._tx.column(sql, session.id, session.history_start)
        return list(map(_decode, bodies)), rows[-1][0] if rows else after, sum(map(len, bodies))

    def opening(self, session: SessionRow) -> list[Event] | None:
        """What `checkpoint` would give a first turn, if that takes no statement."""
        is_first = session.turns == 1 and not session.history_start
        bodies = self._tx.take_opening(session.id)
        return list(map(_decode, bodies)) if bodies and is_first else None

    def workspaces(self, session: str) -> list[Entry]:
        """Its `WorkspaceChosen` events, newest first, without a scan of its history."""
        where = f"session = ? AND {_LASTING} AND type = 'workspace_chosen' ORDER BY seq DESC"
        return self._entries(where, session)

    def start_of_recent_turn(self, session: str, turns_back: int) -> int:
        """The `seq` at which the running turn began, or the one that many before it."""
        sql = (
            "SELECT seq FROM events WHERE session = ? AND type = 'turn_started' "
            "ORDER BY seq DESC LIMIT 1 OFFSET ?"
        )
        return int(self._tx.value(sql, session, turns_back) or 0)

    def of_tree(self, root: str, after: int) -> tuple[list[Entry], bool]:
        """A page of events, and whether there may be more. One large event is a page by itself."""
        sql = f"{_ENTRIES} root = ? AND seq > ? ORDER BY seq LIMIT {PAGE_EVENTS}"
        rows, entries, size = self._tx.all(sql, root, after), list[Entry](), 0
        for row in rows:
            if size > PAGE_CHARACTERS:
                break
            entries.append(entry := _entry(row))
            whole = entry.event.whole if isinstance(entry.event, ToolResult) else None
            size += whole.characters if whole else len(row[4])
        has_more = len(entries) < len(rows) or len(rows) == PAGE_EVENTS
        return self._with_whole_results(entries), has_more

    def all_of_tree(self, root: str) -> list[Entry]:
        """At once, without what only says how far the work is."""
        passing = "('printed', 'log', 'waiting', 'mail', 'delayed')"
        sql = f"{_ENTRIES} root = ? AND type NOT IN {passing} ORDER BY seq"
        return self._with_whole_results(list(map(_entry, self._tx.all(sql, root))))

    def whole_text(self, result: ToolResult) -> str:
        if not result.whole:
            return result.text
        return BlobQueries(self._tx).read(result.whole.hash).decode()

    def first_seq(self, session: str, turn: int) -> int | None:
        """Where a turn was queued, or else began, without a scan of the turns before it."""
        of_turn = "SELECT seq FROM events WHERE session = ? AND turn = ? AND type ="
        seq: int | None = self._tx.value(
            f"SELECT coalesce(({of_turn} 'turn_queued'), "
            f"({of_turn} 'turn_started' ORDER BY seq DESC LIMIT 1))",
            *(session, turn) * 2,
        )
        return seq

    def last_seq(self, root: str) -> int:
        return self._tx.value("SELECT max(seq) FROM events WHERE root = ?", root) or 0

    def last_activity(self, session: SessionRow, *, alone: bool = False) -> float:
        """When a session's subtree, or the session `alone`, last did something before now."""
        if alone or not session.children:
            where, values = "session = ?", [session.id]
        elif session.parent:
            where = "session IN (SELECT id FROM sessions WHERE root = ? AND path LIKE ?)"
            values = [session.root, f"{session.path}%"]
        else:
            where, values = "root = ?", [session.root]
        sql = (
            f"SELECT time FROM events WHERE {where} AND time < ? AND "
            "type NOT IN ('mail', 'turn_queued') ORDER BY seq DESC LIMIT 1"
        )
        return float(self._tx.value(sql, *values, self._tx.now) or self._tx.now)

    def last_progress(self, session: str) -> int:
        """The `seq` at which a session last began a turn or finished some part of one."""
        return int(
            self._tx.value(
                "SELECT seq FROM events WHERE session = ? AND type IN ('turn_started', 'reply', "
                "'tool_result', 'step_ended', 'call_ended') ORDER BY seq DESC LIMIT 1",
                session,
            )
        )

    def delays_under(self, top: SessionRow) -> dict[str, Delayed]:
        """By session, of those in a subtree that are waiting for their provider."""
        where, values = "id = ?", [top.id]
        if top.children:
            where, values = "root = ? AND path LIKE ?", [top.root, f"{top.path}%"]
        rows = self._tx.all(
            "SELECT session, body FROM events WHERE type = 'delayed' AND seq IN (SELECT (SELECT "
            "seq FROM events WHERE session = sessions.id AND type IN ('delayed', 'reply', "
            "'compacted', 'turn_started') ORDER BY seq DESC LIMIT 1) FROM sessions WHERE "
            f"state = 'RUNNING' AND {where}) ORDER BY seq",
            *values,
        )
        return {session: msgspec.json.decode(body, type=Delayed) for session, body in rows}

    def sessions_changed(self, root: str, after: int) -> list[str]:
        sql = "SELECT DISTINCT session FROM events WHERE root = ? AND seq > ?"
        return self._tx.column(sql, root, after)

    def timings(self, root: str) -> Iterator[tuple[str, float, str, Timing]]:
        """The session, time, type and timing of each event that begins or ends some work."""
        rows = self._tx.all(
            "SELECT session, time, type, CASE WHEN type = 'turn_ended' THEN '{}' ELSE body END "
            "FROM events WHERE root = ? AND type IN ('reply', 'compacted', 'tool_result', "
            "'waiting', 'asked', 'answered', 'turn_ended', 'resumed') ORDER BY seq",
            root,
        )
        return ((session, time, type, _decode_timing(body)) for session, time, type, body in rows)

    def log(
        self, visible: Visible, level: Level, before: int, limit: int
    ) -> tuple[list[Entry], int | None]:
        """Log lines, newest first, and the `before` of the next page, if there may be one.

        What programs printed is included only for one subtree.
        """
        where, bounds = "seq < ?", list[Any]([before])
        if visible.under:
            where += " AND root = ?"
            bounds.append(visible.under.root)
        sql = f"SELECT seq FROM events WHERE {where} ORDER BY seq DESC LIMIT 1 OFFSET {SCANNED}"
        floor = self._tx.value(sql, *bounds)
        if not visible.under:
            where += " AND type != 'printed'"
        condition, values = visible.condition()
        entries = self._entries(
            f"{where} AND seq >= ? AND level >= ? AND EXISTS (SELECT 1 FROM sessions "
            f"WHERE sessions.id = events.session AND {condition}) ORDER BY seq DESC LIMIT ?",
            *(*bounds, floor or 0, _RANKS[level], *values, limit),
        )
        return entries, entries[-1].seq if len(entries) == limit else floor

    def _entries(self, where: str, *values: Any) -> list[Entry]:
        return list(map(_entry, self._tx.all(f"{_ENTRIES} {where}", *values)))

    def _with_whole_results(self, entries: list[Entry]) -> list[Entry]:
        for entry in entries:
            if isinstance(entry.event, ToolResult) and entry.event.whole:
                entry.event = replace(entry.event, text=self.whole_text(entry.event), whole=None)
        return entries
