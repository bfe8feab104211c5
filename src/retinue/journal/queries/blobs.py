"""Attachments, large results, prompts and snapshots of definitions. Each is stored once, by hash.

A blob lasts for as long as it has a holder: a tree, named by its root, or an app.
"""

from collections.abc import Iterable

from retinue.core.attachments import Attachment
from retinue.errors import NotFound
from retinue.journal.statements import Queries

SMALL_BYTES = 16_000
"""Sending this much again costs less than asking whether it is there."""
_LOCK = 0x7265_7469_6E75_6562
"""On PostgreSQL, writers share this lock, so that no blob goes while it gains a holder."""


class BlobQueries(Queries):
    def keep(self, holder: str, hash: str, content: bytes) -> None:
        tx = self._tx
        if tx.on_postgres:
            tx.execute(f"SELECT pg_advisory_xact_lock_shared({_LOCK})")
        if len(content) < SMALL_BYTES or not tx.one("SELECT 1 FROM blobs WHERE hash = ?", hash):
            sql = "INSERT INTO blobs (hash, content) VALUES (?, ?) ON CONFLICT DO NOTHING"
            tx.later(sql)[hash] = (hash, content)
        sql = "INSERT INTO blob_holders (holder, hash) VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.later(sql)[holder, hash] = (holder, hash)

    def keep_attachments(self, root: str, attachments: Iterable[Attachment]) -> None:
        """One that is not loaded came from this tree, which already holds it."""
        for attachment in attachments:
            if attachment.is_loaded:
                self.keep(root, attachment.hash, attachment.content)

    def read(self, hash: str) -> bytes:
        content = self._tx.value("SELECT content FROM blobs WHERE hash = ?", hash)
        if content is None:
            raise NotFound(f"the stored content {hash} has been deleted.")
        return bytes(content)

    def load(self, attachments: Iterable[Attachment]) -> None:
        for attachment in attachments:
            if attachment.hash and not attachment.is_loaded:
                attachment.fill(self.read(attachment.hash))

    def release(self, holder: str) -> None:
        self._tx.execute("DELETE FROM blob_holders WHERE holder = ?", holder)

    def discard(self, holder: str, hash: str) -> None:
        """Let go of one. If nothing else holds it, it goes now or at the next `drop_unheld`."""
        tx = self._tx
        tx.execute("DELETE FROM blob_holders WHERE holder = ? AND hash = ?", holder, hash)
        if not tx.on_postgres or tx.value(f"SELECT pg_try_advisory_xact_lock({_LOCK})"):
            unheld = "NOT EXISTS (SELECT 1 FROM blob_holders WHERE hash = ?)"
            tx.execute(f"DELETE FROM blobs WHERE hash = ? AND {unheld}", hash, hash)

    def drop_unheld(self) -> bool:
        """Returns False, having done nothing, while another transaction is keeping one."""
        if self._tx.on_postgres and not self._tx.value(
            f"SELECT pg_try_advisory_xact_lock({_LOCK})"
        ):
            return False
        self._tx.execute(
            "DELETE FROM blobs WHERE NOT EXISTS "
            "(SELECT 1 FROM blob_holders WHERE blob_holders.hash = blobs.hash)"
        )
        return True
