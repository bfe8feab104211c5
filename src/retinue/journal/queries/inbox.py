"""Queries of the inbox, where an entry is a child's turn or a message."""

import msgspec

from retinue.core.events import Message
from retinue.core.records import SessionRow, TurnRow
from retinue.core.values import to_json
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.statements import Queries

_decode_message = msgspec.json.Decoder(Message).decode
_OF_GROUP = "session = ? AND turn IN (SELECT id FROM turns WHERE parent = ? AND job_group = ?)"


class InboxQueries(Queries):
    def add(
        self, session: SessionRow, item: TurnRow | Message, cause: str | None, wakes: bool
    ) -> None:
        turn = message = source = None
        if isinstance(item, TurnRow):
            turn = item.id
        else:
            message, source = to_json(item), item.source
            BlobQueries(self._tx).keep_attachments(session.root, item.attachments)
        if (stored := self._tx.find_session(session.id)) and not stored.mailed:
            self._tx.update(stored, mailed=1)
        self._tx.execute(
            "INSERT INTO inbox (session, turn, cause, wakes, message, source) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            *(session.id, turn, cause, int(wakes), message, source),
        )

    def _was_mailed(self, session: str) -> bool:
        stored = self._tx.find_session(session)
        return bool(stored and stored.mailed)

    def has_any(self, session: str) -> bool:
        sql = "SELECT 1 FROM inbox WHERE session = ? LIMIT 1"
        return self._was_mailed(session) and bool(self._tx.one(sql, session))

    def messages(self, session: str) -> list[Message]:
        sql = "SELECT message FROM inbox WHERE session = ? AND turn IS NULL ORDER BY seq"
        return list(map(_decode_message, self._tx.column(sql, session)))

    def take(self, session: str, *, outcomes: bool) -> list[str | Message]:
        """Remove and return the messages and, with `outcomes`, the ids of turns, oldest first."""
        where = "session = ?" if outcomes else "session = ? AND turn IS NULL"
        sql = f"SELECT turn, message FROM inbox WHERE {where} ORDER BY seq"
        rows = self._tx.all(sql, session) if self._was_mailed(session) else []
        if rows:
            self._tx.execute(f"DELETE FROM inbox WHERE {where}", session)
        return [turn or _decode_message(message) for turn, message in rows]

    def entries(self, session: str) -> dict[int, str | Message]:
        """What `take` would give, by the number that `remove` knows each by."""
        sql = "SELECT seq, turn, message FROM inbox WHERE session = ? ORDER BY seq"
        rows = self._tx.all(sql, session)
        return {seq: turn or _decode_message(message) for seq, turn, message in rows}

    def remove(self, number: int) -> None:
        self._tx.execute("DELETE FROM inbox WHERE seq = ?", number)

    def consume(self, session: str, turn: str) -> None:
        self._tx.execute("DELETE FROM inbox WHERE session = ? AND turn = ?", session, turn)

    def unread_turns(self, session: str) -> list[TurnRow]:
        where = "id IN (SELECT turn FROM inbox WHERE session = ?) ORDER BY ended"
        return self._tx.turn_rows(where, session)

    def waking_cause(self, session: str, *, outcomes: bool) -> str | None:
        """The cause of the newest entry that should be acted on, if there is one.

        Without `outcomes`, only a message to this very session counts, and a room's post does not.
        """
        if not self._was_mailed(session):
            return None
        kinds = "" if outcomes else "AND source != 'room'"
        cause: str | None = self._tx.value(
            f"SELECT cause FROM inbox WHERE session = ? AND wakes = 1 {kinds} "
            "ORDER BY seq DESC LIMIT 1",
            session,
        )
        return cause

    def silence(self, session: str) -> None:
        """Keep the entries for the session's next turn, but let none of them start one."""
        self._tx.execute("UPDATE inbox SET wakes = 0 WHERE session = ?", session)

    def silence_group(self, session: str, group: str) -> None:
        self._tx.execute(f"UPDATE inbox SET wakes = 0 WHERE {_OF_GROUP}", session, session, group)

    def take_group(self, session: str, group: str) -> set[str]:
        """Remove the entries of a group's jobs, and return the ids of their turns."""
        turns = self._tx.column(
            f"SELECT turn FROM inbox WHERE {_OF_GROUP}", session, session, group
        )
        self._tx.execute(f"DELETE FROM inbox WHERE {_OF_GROUP}", session, session, group)
        return set(turns)
