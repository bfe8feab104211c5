"""Nearest passages by meaning. PostgreSQL compares with pgvector, if it has it; else numpy does."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from retinue.journal.journal import Journal
from retinue.journal.queries.passages import CollectionId
from retinue.journal.transaction import Transaction
from retinue.models.embeddings import BATCH, Vectors

Embed = Callable[[Sequence[str]], Awaitable[Vectors]]
_KEPT_MATRICES = 4


class _Matrix(NamedTuple):
    version: tuple[int, ...]
    ids: list[int]
    rows: Any


_matrices: OrderedDict[tuple[str, str, str], _Matrix] = OrderedDict()


async def embed_missing(
    journal: Journal, collection: CollectionId, model: str, embed: Embed
) -> None:
    """Give each passage a vector from this model."""

    def store(ids: list[int], vectors: Vectors, tx: Transaction) -> None:
        for id, vector in zip(ids, vectors, strict=True):
            tx.vectors.add(id, model, _unit(vector).tobytes())

    while rows := await journal.read(lambda tx: tx.vectors.unembedded(collection, model, BATCH)):
        vectors = await embed([text for _, text in rows])
        await journal.write(collection.token, partial(store, [id for id, _ in rows], vectors))


async def nearest(
    journal: Journal, collection: CollectionId, model: str, query: list[float], count: int
) -> list[int]:
    has_pgvector = journal.database.shared and await journal.write(
        "pgvector", lambda tx: tx.vectors.copy_to_pgvector(collection, model)
    )
    if has_pgvector:
        return await journal.read(
            lambda tx: tx.vectors.nearest_by_pgvector(collection, model, query, count)
        )
    matrix = await journal.read(partial(_matrix, journal.url, collection, model))
    if not matrix.ids:
        return []
    return [matrix.ids[row] for row in np.argsort(-(matrix.rows @ _unit(query)))[:count]]


def _unit(vector: list[float]) -> Any:
    array = np.array(vector, "<f4")
    return array / (np.linalg.norm(array) or 1)


def _matrix(url: str, collection: CollectionId, model: str, tx: Transaction) -> _Matrix:
    key, version = (url, collection.token, model), tx.vectors.version(collection, model)
    if key not in _matrices or _matrices[key].version != version:
        stored = tx.vectors.every(collection, model)
        numbers = np.frombuffer(b"".join(vector for _, vector in stored), "<f4")
        rows = numbers.reshape(len(stored), -1) if stored else numbers
        _matrices[key] = _Matrix(version, [id for id, _ in stored], rows)
        if len(_matrices) > _KEPT_MATRICES:
            _matrices.popitem(last=False)
    return _matrices[key]
