"""Queries of collections: their documents or memories, their passages, and the keyword index."""

import hashlib
from collections.abc import Sequence
from typing import Literal

from msgspec import structs

from retinue.core.views import Passage, Source
from retinue.journal.statements import Queries

_ROWS_AT_ONCE = 100

IndexedPassage = tuple[str, str, str]
"""Its place, its text and its search terms."""
Operator = Literal["AND", "OR"]


class CollectionId:
    def __init__(self, app: str, name: str, user: str | None = None) -> None:
        self.app, self.name = app, name
        self.user = user
        """Whose it is, if it holds one user's memories."""
        self.token = f"s{hashlib.sha256(repr((app, name)).encode()).hexdigest()[:24]}0"
        """One word that stands for it in the keyword index. It is also its lock."""


class PassageQueries(Queries):
    def sources(self, collection: CollectionId) -> list[Source]:
        """Newest first."""
        rows = self._tx.all(
            "SELECT name, digest, passages, created FROM sources WHERE app = ? AND collection = ? "
            "ORDER BY created DESC, name",
            *(collection.app, collection.name),
        )
        return [Source(*row) for row in rows]

    def put(self, collection: CollectionId, source: Source, passages: list[IndexedPassage]) -> None:
        self.remove(collection, source.name)
        self._tx.execute(
            "INSERT INTO sources (app, collection, user_id, name, digest, passages, created) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(collection.app, collection.name, collection.user, *structs.astuple(source)),
        )
        for start in range(0, len(passages), _ROWS_AT_ONCE):
            batch = passages[start : start + _ROWS_AT_ONCE]
            rows = ", ".join(["(?, ?, ?, ?, ?)"] * len(batch))
            values = [value for each in batch for value in (collection.token, source.name, *each)]
            sql = f"INSERT INTO passages (shelf, source, place, text, terms) VALUES {rows}"
            self._tx.execute(sql, *values)

    def remove(self, collection: CollectionId, name: str) -> bool:
        tx = self._tx
        sql = "DELETE FROM sources WHERE app = ? AND collection = ? AND name = ?"
        if not tx.execute(sql, collection.app, collection.name, name).rowcount:
            return False
        passages, values = "FROM passages WHERE shelf = ? AND source = ?", (collection.token, name)
        tx.execute(f"DELETE FROM vectors WHERE passage IN (SELECT id {passages})", *values)
        tx.execute(f"DELETE {passages}", *values)
        return True

    def with_ids(self, ids: Sequence[int]) -> list[Passage]:
        sql = "SELECT source, place, text FROM passages WHERE id = ?"
        rows = (self._tx.one(sql, id) for id in ids)
        return [Passage(*row) for row in rows if row]

    def latest_ids(self, collection: CollectionId, count: int) -> list[int]:
        sql = "SELECT id FROM passages WHERE shelf = ? ORDER BY id DESC LIMIT ?"
        return self._tx.column(sql, collection.token, count)

    def best_ids(
        self, collection: CollectionId, terms: list[str], operator: Operator, count: int
    ) -> list[int]:
        columns, rest, values = self._matches(collection, terms, operator)
        sql = f"SELECT id FROM (SELECT {columns} {rest}) AS found ORDER BY score DESC, id LIMIT ?"
        return self._tx.column(sql, *values, count)

    def count_matches(self, collection: CollectionId, term: str, most: int) -> int:
        _, rest, values = self._matches(collection, [term], "AND")
        return int(
            self._tx.value(f"SELECT count(*) FROM (SELECT 1 {rest} LIMIT {most}) AS found", *values)
        )

    def _matches(
        self, collection: CollectionId, terms: list[str], operator: Operator
    ) -> tuple[str, str, list[str]]:
        """The columns `id` and `score`, the rest of their query, and its values."""
        if not self._tx.on_postgres:
            expression = f" {operator} ".join(f'"{term}"' for term in terms)
            return (
                "rowid AS id, -bm25(passage_index, 1, 0) AS score",
                "FROM passage_index WHERE passage_index MATCH ?",
                [f"shelf : {collection.token} AND terms : ({expression})"],
            )
        return (
            "id, ts_rank(lexemes, query, 1) AS score",
            "FROM passages, to_tsquery('english', ?) AS query WHERE lexemes @@ query AND shelf = ?",
            [(" & " if operator == "AND" else " | ").join(terms), collection.token],
        )
