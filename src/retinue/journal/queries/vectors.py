"""Queries of passages' vectors, which are stored as little-endian 32-bit floats."""

import struct

from retinue.journal.queries.passages import CollectionId
from retinue.journal.statements import Queries

_OF_MODEL = "FROM vectors WHERE shelf = ? AND model = ?"


class VectorQueries(Queries):
    def unembedded(self, collection: CollectionId, model: str, count: int) -> list[tuple[int, str]]:
        """Ids and texts. Ids only rise, so it is the newer passages that lack a vector."""
        done = self._tx.value(f"SELECT max(passage) {_OF_MODEL}", collection.token, model) or 0
        sql = "SELECT id, text FROM passages WHERE shelf = ? AND id > ? ORDER BY id LIMIT ?"
        return self._tx.all(sql, collection.token, done, count)

    def add(self, passage: int, model: str, vector: bytes) -> None:
        self._tx.execute(
            "INSERT INTO vectors (passage, shelf, model, vector) "
            "SELECT id, shelf, ?, ? FROM passages WHERE id = ? ON CONFLICT DO NOTHING",
            *(model, vector, passage),
        )

    def version(self, collection: CollectionId, model: str) -> tuple[int, ...]:
        """It differs after any change."""
        sql = f"SELECT count(*), max(passage) {_OF_MODEL}"
        return tuple(self._tx.one(sql, collection.token, model))

    def every(self, collection: CollectionId, model: str) -> list[tuple[int, bytes]]:
        return self._tx.all(f"SELECT passage, vector {_OF_MODEL}", collection.token, model)

    def copy_to_pgvector(self, collection: CollectionId, model: str) -> bool:
        """Copy new vectors to a pgvector column, unless the database lacks the extension."""
        tx, values = self._tx, (collection.token, model)
        if not tx.value("SELECT to_regclass('pg_vectors')::text") and not self._add_pgvector():
            return False
        done = tx.value(
            "SELECT max(passage) FROM pg_vectors WHERE shelf = ? AND model = ?", *values
        )
        sql = f"SELECT passage, vector {_OF_MODEL} AND passage > ? FOR KEY SHARE"
        for id, data in tx.all(sql, *values, done or 0):
            text = str(list(struct.unpack(f"<{len(data) // 4}f", data)))
            sql = "INSERT INTO pg_vectors VALUES (?, ?, ?, ?::vector)"
            tx.execute(sql, id, model, collection.token, text)
        return True

    def nearest_by_pgvector(
        self, collection: CollectionId, model: str, query: list[float], count: int
    ) -> list[int]:
        return self._tx.column(
            "SELECT passage FROM pg_vectors WHERE shelf = ? AND model = ? "
            "ORDER BY embedding <=> ?::vector LIMIT ?",
            *(collection.token, model, str(query), count),
        )

    def _add_pgvector(self) -> bool:
        tx = self._tx
        usable = tx.one(
            "SELECT 1 FROM pg_available_extensions WHERE name = 'vector' AND "
            "(installed_version IS NOT NULL OR current_setting('is_superuser') = 'on')"
        )
        if usable:
            tx.execute("CREATE EXTENSION IF NOT EXISTS vector")
            tx.execute(
                "CREATE TABLE pg_vectors (passage BIGINT, model TEXT, shelf TEXT, "
                "embedding vector, PRIMARY KEY (passage, model), "
                "FOREIGN KEY (passage, model) REFERENCES vectors ON DELETE CASCADE)"
            )
            tx.execute("CREATE INDEX ON pg_vectors (shelf, model, passage)")
        return bool(usable)
