"""Deleting trees from the store."""

from retinue.core.records import SessionRow
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.statements import Queries

_BY_SESSION = ("inbox", "room_members", "job_groups")
_BY_ROOT = ("events", "interactions", "meters", "turn_keys", "turns", "sessions")
_ENDED = (
    "parent IS NULL AND app = ? AND state IN ('FINISHED', 'CLOSED') AND updated <= ? AND "
    "NOT EXISTS (SELECT 1 FROM sessions AS below WHERE below.root = sessions.id AND "
    "(below.state NOT IN ('FINISHED', 'CLOSED') OR below.updated > ?))"
)


class RemovalQueries(Queries):
    def ended_roots(self, app: str, before: float) -> list[SessionRow]:
        """Of the trees in which every session has ended, and none has changed since."""
        return self._tx.session_rows(f"{_ENDED} ORDER BY created", app, before, before)

    def has_ended(self, root: SessionRow, before: float) -> bool:
        where = f"id = ? AND {_ENDED}"
        return bool(self._tx.session_rows(where, root.id, root.app, before, before))

    def remove_tree(self, root: str) -> None:
        """The tree must be quiet. Its workspaces and branches are left as they are."""
        tx = self._tx
        tx.execute("DELETE FROM joined WHERE turn IN (SELECT id FROM turns WHERE root = ?)", root)
        sessions = "SELECT id FROM sessions WHERE root = ?"
        for table in _BY_SESSION:
            tx.execute(f"DELETE FROM {table} WHERE session IN ({sessions})", root)
        for table in _BY_ROOT:
            tx.execute(f"DELETE FROM {table} WHERE root = ?", root)
        BlobQueries(tx).release(root)
