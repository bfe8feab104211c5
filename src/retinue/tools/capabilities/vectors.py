"""Nearest passages by meaning. PostgreSQL compares with pgvector, if it has it; else numpy does."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.models.embeddings import BATCH, Vectors
from retinue.tools.capabilities.shelf import Shelf

Embed = Callable[[Sequence[str]], Awaitable[Vectors]]

_OF_SHELF = "FROM vectors WHERE shelf = ? AND model = ?"
_KEPT_MATRICES = 4
_matrices: OrderedDict[tuple[Any, ...], tuple[Any, list[int], Any]] = OrderedDict()


async def embed_missing(journal: Journal, shelf: Shelf, model: str, embed: Embed) -> None:
    """Give each passage a vector from this model. Ids only rise, so the newer ones lack one."""

    def missing(tx: Transaction) -> list[tuple[int, str]]:
        done = tx.value(f"SELECT max(passage) {_OF_SHELF}", shelf.token, model) or 0
        sql = "SELECT id, text FROM passages WHERE shelf = ? AND id > ? ORDER BY id LIMIT ?"
        return tx.all(sql, shelf.token, done, BATCH)

    def store(ids: list[int], vectors: Vectors, tx: Transaction) -> None:
        for id, vector in zip(ids, vectors, strict=True):
            tx.execute(
                "INSERT INTO vectors (passage, shelf, model, vector) "
                "SELECT id, shelf, ?, ? FROM passages WHERE id = ? ON CONFLICT DO NOTHING",
                *(model, _unit(vector).tobytes(), id),
            )

    while rows := await journal.read(missing):
        vectors = await embed([text for _, text in rows])
        await journal.write(shelf.token, partial(store, [id for id, _ in rows], vectors))


async def nearest(
    journal: Journal, shelf: Shelf, model: str, query: list[float], count: int
) -> list[int]:
    if journal.database.shared and await journal.write("pgvector", partial(_mirror, shelf, model)):
        sql = (
            "SELECT passage FROM pg_vectors WHERE shelf = ? AND model = ? "
            "ORDER BY embedding <=> ?::vector LIMIT ?"
        )
        rows = await journal.read(lambda tx: tx.all(sql, shelf.token, model, str(query), count))
        return [row[0] for row in rows]
    ids, matrix = await journal.read(partial(_matrix, (journal.url, shelf.token, model)))
    return [ids[row] for row in np.argsort(-(matrix @ _unit(query)))[:count]] if ids else []


def _unit(vector: list[float]) -> Any:
    array = np.array(vector, "<f4")
    return array / (np.linalg.norm(array) or 1)


def _matrix(key: tuple[str, str, str], tx: Transaction) -> tuple[list[int], Any]:
    version = tuple(tx.one(f"SELECT count(*), max(passage) {_OF_SHELF}", *key[1:]))
    if key not in _matrices or _matrices[key][0] != version:
        rows = tx.all(f"SELECT passage, vector {_OF_SHELF}", *key[1:])
        matrix = np.frombuffer(b"".join(row[1] for row in rows), "<f4")
        _matrices[key] = (
            version,
            [row[0] for row in rows],
            matrix.reshape(len(rows) or 1, -1) if rows else matrix,
        )
        if len(_matrices) > _KEPT_MATRICES:
            _matrices.popitem(last=False)
    return _matrices[key][1:]


def _mirror(shelf: Shelf, model: str, tx: Transaction) -> bool:
    """Copy new vectors to a pgvector column, made on first use. `vectors` is the record."""
    if not tx.value("SELECT to_regclass('pg_vectors')::text"):
        usable = tx.one(
            "SELECT 1 FROM pg_available_extensions WHERE name = 'vector' AND "
            "(installed_version IS NOT NULL OR current_setting('is_superuser') = 'on')"
        )
        if not usable:
            return False
        tx.execute("CREATE EXTENSION IF NOT EXISTS vector")
        tx.execute(
            "CREATE TABLE pg_vectors (passage BIGINT, model TEXT, shelf TEXT, embedding vector, "
            "PRIMARY KEY (passage, model), "
            "FOREIGN KEY (passage, model) REFERENCES vectors ON DELETE CASCADE)"
        )
        tx.execute("CREATE INDEX ON pg_vectors (shelf, model, passage)")
    values = (shelf.token, model)
    done = tx.value("SELECT max(passage) FROM pg_vectors WHERE shelf = ? AND model = ?", *values)
    sql = f"SELECT passage, vector {_OF_SHELF} AND passage > ? FOR KEY SHARE"
    for id, data in tx.all(sql, *values, done or 0):
        text = str(np.frombuffer(data, "<f4").tolist())
        tx.execute(
            "INSERT INTO pg_vectors VALUES (?, ?, ?, ?::vector)", id, model, shelf.token, text
        )
    return True
