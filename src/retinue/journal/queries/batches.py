"""Batches at providers, and the requests in them. Both are stored before a batch is sent."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from retinue.journal.queries.sessions import Visible
from retinue.journal.statements import Queries, marks

BatchState = Literal["sending", "running", "cancelling", "ended"]


class BatchRow(Struct):
    id: str
    model: str
    size: int
    created: float
    state: BatchState = "sending"
    sender: str | None = None
    """The process that is sending it."""
    provider_id: str | None = None
    succeeded: int = 0
    failed: int = 0
    error: str | None = None
    ended: float | None = None
    key_digest: str = ""
    """Tells whether a later process has the key that sent it."""


class ItemRow(NamedTuple):
    id: str
    batch: str
    root: str
    turn: str
    digest: str
    """Of the request, so that a resumed turn finds it."""
    fitting: str
    """As JSON, what reading its reply needs to know of how it was sent."""


_BATCH = ", ".join(f"batches.{name}" for name in BatchRow.__struct_fields__)
_ITEM = ", ".join(ItemRow._fields)
_WANTED = "taken = 0 AND (SELECT state FROM turns WHERE turns.id = batch_items.turn) = 'running'"


class BatchQueries(Queries):
    def add(self, batch: BatchRow, items: Sequence[ItemRow]) -> None:
        columns = BatchRow.__struct_fields__
        sql = f"INSERT INTO batches ({', '.join(columns)}) VALUES ({marks(len(columns))})"
        self._tx.execute(sql, *astuple(batch))
        for item in items:
            self._tx.execute(f"INSERT INTO batch_items ({_ITEM}) VALUES ({marks(6)})", *item)

    def get(self, id: str) -> BatchRow | None:
        row = self._tx.one(f"SELECT {_BATCH} FROM batches WHERE id = ?", id)
        return BatchRow(*row) if row else None

    def update(self, id: str, **changes: Any) -> None:
        """One that has ended stays as it is."""
        columns = ", ".join(f"{name} = ?" for name in changes)
        sql = f"UPDATE batches SET {columns} WHERE id = ? AND state != 'ended'"
        self._tx.execute(sql, *changes.values(), id)

    def provider_ids(self, since: float) -> set[str]:
        sql = "SELECT provider_id FROM batches WHERE created >= ? AND provider_id IS NOT NULL"
        return set(self._tx.column(sql, since))

    def untaken_items(self, turn: str, digest: str) -> list[ItemRow]:
        sql = f"SELECT {_ITEM} FROM batch_items WHERE turn = ? AND taken = 0 AND digest = ?"
        return [ItemRow(*row) for row in self._tx.all(sql, turn, digest)]

    def count_wanted(self, batch: str) -> int:
        """How many of its requests some turn still waits for."""
        sql = f"SELECT count(*) FROM batch_items WHERE batch = ? AND {_WANTED}"
        return int(self._tx.value(sql, batch))

    def keep_results(self, batch: str, results: Iterable[tuple[str, bytes]]) -> None:
        for id, result in results:
            self._tx.execute(
                "UPDATE batch_items SET result = ? WHERE id = ? AND batch = ? AND taken = 0",
                *(result, id, batch),
            )

    def end(self, batch: str, missing: bytes, **changes: Any) -> None:
        """`missing` is the result of each request that has none."""
        sql = "UPDATE batch_items SET result = ? WHERE batch = ? AND taken = 0 AND result IS NULL"
        self._tx.execute(sql, missing, batch)
        self.update(batch, state="ended", ended=self._tx.now, sender=None, **changes)

    def result(self, item: str) -> bytes | None:
        result = self._tx.value("SELECT result FROM batch_items WHERE id = ?", item)
        return None if result is None else bytes(result)

    def take(self, item: str) -> None:
        """Its turn has no more use for the result."""
        self._tx.execute("UPDATE batch_items SET taken = 1, result = NULL WHERE id = ?", item)

    def open_in_tree(self, root: str) -> list[tuple[BatchRow, str]]:
        """Each that has not ended and that the tree waits for, with one of the turns that do."""
        rows = self._tx.all(
            f"SELECT {_BATCH}, min(turn) FROM batch_items JOIN batches ON batches.id = batch "
            f"WHERE root = ? AND batches.state != 'ended' AND {_WANTED} GROUP BY batches.id",
            root,
        )
        return [(BatchRow(*row[:-1]), row[-1]) for row in rows]

    def newest(self, visible: Visible, limit: int) -> list[BatchRow]:
        """Those that hold a request of a visible session."""
        condition, values = visible.condition()
        rows = self._tx.all(
            f"SELECT {_BATCH} FROM batches WHERE EXISTS (SELECT 1 FROM batch_items WHERE batch = "
            "batches.id AND EXISTS (SELECT 1 FROM sessions WHERE id = (SELECT session FROM turns "
            f"WHERE turns.id = batch_items.turn) AND {condition})) ORDER BY created DESC LIMIT ?",
            *(*values, limit),
        )
        return [BatchRow(*row) for row in rows]

    def remove_tree(self, root: str) -> None:
        tx = self._tx
        batches = tx.column("SELECT DISTINCT batch FROM batch_items WHERE root = ?", root)
        tx.execute("DELETE FROM batch_items WHERE root = ?", root)
        unused = "NOT EXISTS (SELECT 1 FROM batch_items WHERE batch = batches.id)"
        for id in batches:
            tx.execute(f"DELETE FROM batches WHERE id = ? AND {unused}", id)
