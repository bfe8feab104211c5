"""Deleting trees and users' data from the store."""

import json
from typing import NamedTuple

from retinue.core.records import SessionRow
from retinue.journal.queries.batches import BatchQueries
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.queries.chats import ChatQueries
from retinue.journal.queries.passages import CollectionId
from retinue.journal.statements import RESYNC, Queries

_BY_SESSION = ("inbox", "room_members", "job_groups")
_BY_ROOT = (
    *("events", "interactions", "meters", "reservations"),
    *("taken", "turn_keys", "turns", "sessions"),
)
_IDLE = (
    "parent IS NULL AND app = ? AND busy = 0 AND updated <= ? AND NOT EXISTS (SELECT 1 FROM "
    "sessions AS below WHERE below.root = sessions.id AND (below.updated > ? OR NOT (below.state "
    "IN ('FINISHED', 'CLOSED') OR (below.state = 'AWAITING' AND sessions.chat = 1))))"
)
_SHORTEST_ID = 16
"""A shorter id of a conversation could be part of some other file's name."""


class Leftovers(NamedTuple):
    """What names the files of a tree that was removed."""

    sessions: list[str]
    conversations: list[str]


class RemovalQueries(Queries):
    def idle_roots(self, app: str, before: float) -> list[SessionRow]:
        """Of the trees that have ended or are chats without work, and have not changed since."""
        return self._tx.session_rows(f"{_IDLE} ORDER BY created", app, before, before)

    def is_idle(self, root: SessionRow, before: float) -> bool:
        return bool(self._tx.session_rows(f"id = ? AND {_IDLE}", root.id, root.app, before, before))

    def roots_of(self, app: str, user: str) -> list[SessionRow]:
        """With the trees that carried their chats before those became theirs."""
        where = "parent IS NULL AND app = ? AND user_id = ? ORDER BY created"
        own, chats = self._tx.session_rows(where, app, user), ChatQueries(self._tx)
        earlier = (each for root in own for each in chats.roots(root.id) if each.user_id is None)
        return [*own, *{each.id: each for each in earlier}.values()]

    def memories_of(self, app: str, user: str) -> dict[CollectionId, int]:
        """How many a user has with each agent."""
        sql = "SELECT collection, count(*) FROM sources WHERE app = ? AND user_id = ? GROUP BY 1"
        return {
            CollectionId(app, name, user): count for name, count in self._tx.all(sql, app, user)
        }

    def sessions_of(self, root: str) -> list[str]:
        return self._tx.column("SELECT id FROM sessions WHERE root = ?", root)

    def remove_tree(self, root: str) -> Leftovers:
        """The tree must be quiet."""
        tx = self._tx
        sessions = "SELECT id FROM sessions WHERE root = ?"
        saved = "SELECT body FROM events WHERE root = ? AND type = 'conversation_saved'"
        ids = {json.loads(body).get("conversation", "") for body in tx.column(saved, root)}
        left = Leftovers(self.sessions_of(root), [id for id in ids if len(id) >= _SHORTEST_ID])

        tx.execute("DELETE FROM joined WHERE turn IN (SELECT id FROM turns WHERE root = ?)", root)
        tx.execute(f"DELETE FROM room_messages WHERE sender_session IN ({sessions})", root)
        for table in _BY_SESSION:
            tx.execute(f"DELETE FROM {table} WHERE session IN ({sessions})", root)
        for table in _BY_ROOT:
            tx.execute(f"DELETE FROM {table} WHERE root = ?", root)
        BatchQueries(tx).remove_tree(root)
        ChatQueries(tx).forget_if_gone(root)
        BlobQueries(tx).release(root)
        tx.forget_rows()
        return left

    def announce(self, *, passages: bool) -> None:
        """Have every process look again, since the events that would have told it are gone.

        With `passages`, also rebuild the keyword index, which on SQLite keeps deleted words.
        """
        tx = self._tx
        tx.execute("DELETE FROM events WHERE root = ''")
        tx.insert_event(RESYNC, None, "")
        if passages and not tx.on_postgres:
            tx.execute("INSERT INTO passage_index (passage_index) VALUES ('rebuild')")
