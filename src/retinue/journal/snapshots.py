"""Snapshots: the definitions that a turn started with, which never change."""

import msgspec

from retinue.core.attachments import content_hash
from retinue.definitions.bundle import Definitions
from retinue.journal.secrets import protect
from retinue.journal.transaction import Transaction


class Snapshot(msgspec.Struct, frozen=True):
    id: str
    """Empty when there are no definitions."""
    body: bytes
    definitions: Definitions

    @classmethod
    def of(cls, definitions: Definitions) -> "Snapshot":
        protected = Definitions.of(each.with_secrets(protect) for each in definitions.each())
        body = msgspec.json.encode(protected.to_data())
        return cls(content_hash(body), body, definitions)

    @classmethod
    def read(cls, tx: Transaction, id: str) -> "Snapshot":
        if not id:
            return NO_DEFINITIONS
        body = tx.blobs.read(id)
        return cls(id, body, Definitions.parse(msgspec.json.decode(body)))

    def keep(self, tx: Transaction, root: str) -> None:
        if self.id:
            tx.blobs.keep(root, self.id, self.body)


NO_DEFINITIONS = Snapshot("", b"", Definitions.of(()))


def keep_saved_snapshot(tx: Transaction, app: str, root: str) -> str:
    """Have a tree hold a snapshot of what its app has saved now, and return its id."""
    id = tx.definitions.known_snapshot(app)
    if id is None:
        snapshot = Snapshot.of(tx.definitions.current(app))
        snapshot.keep(tx, root)
        return snapshot.id
    if id:
        tx.blobs.keep(root, id, tx.blobs.read(id))
    return id
