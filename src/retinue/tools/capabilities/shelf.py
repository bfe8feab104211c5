"""One collection of passages, and keyword search over it by the database's own index."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from retinue.journal.transaction import Transaction
from retinue.tools.capabilities.terms import indexed_terms, query_terms

CANDIDATES = 2000
"""The most matches that are ranked. A term with more says little, and cannot match alone."""


@dataclass(frozen=True)
class Passage:
    source: str
    place: str
    text: str
    id: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Source:
    name: str
    digest: str
    passages: int
    created: float


Prepared = list[tuple[str, str, str]]


def prepare(pieces: Sequence[tuple[str, str]]) -> Prepared:
    """Add the terms to each place and text. It is slow enough to keep out of a transaction."""
    return [(place, text.replace("\0", ""), indexed_terms(text)) for place, text in pieces]


class Shelf:
    def __init__(self, app: str, collection: str) -> None:
        self.app, self.collection = app, collection
        self.token = f"s{hashlib.sha256(repr((app, collection)).encode()).hexdigest()[:24]}0"

    def sources(self, tx: Transaction) -> list[Source]:
        """Newest first."""
        sql = "SELECT name, digest, passages, created FROM sources WHERE app = ? AND collection = ?"
        return [
            Source(*row)
            for row in tx.all(f"{sql} ORDER BY created DESC, name", self.app, self.collection)
        ]

    def put(self, tx: Transaction, source: Source, passages: Prepared) -> None:
        self.remove(tx, source.name)
        tx.execute(
            "INSERT INTO sources (app, collection, name, digest, passages, created) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            *(
                self.app,
                self.collection,
                source.name,
                source.digest,
                source.passages,
                source.created,
            ),
        )
        for start in range(0, len(passages), 100):
            rows = [
                (self.token, source.name, *passage) for passage in passages[start : start + 100]
            ]
            marks = ", ".join(["(?, ?, ?, ?, ?)"] * len(rows))
            sql = f"INSERT INTO passages (shelf, source, place, text, terms) VALUES {marks}"
            tx.execute(sql, *(value for row in rows for value in row))

    def remove(self, tx: Transaction, name: str) -> bool:
        sql = "DELETE FROM sources WHERE app = ? AND collection = ? AND name = ?"
        if not tx.execute(sql, self.app, self.collection, name).rowcount:
            return False
        passages = "FROM passages WHERE shelf = ? AND source = ?"
        tx.execute(f"DELETE FROM vectors WHERE passage IN (SELECT id {passages})", self.token, name)
        tx.execute(f"DELETE {passages}", self.token, name)
        return True

    def passages(self, tx: Transaction, ids: Sequence[int]) -> list[Passage]:
        sql = "SELECT source, place, text, id FROM passages WHERE id = ?"
        return [Passage(*row) for id in ids if (row := tx.one(sql, id))]

    def latest(self, tx: Transaction, count: int) -> list[int]:
        sql = "SELECT id FROM passages WHERE shelf = ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in tx.all(sql, self.token, count)]

    def search(self, tx: Transaction, query: str, count: int) -> list[int]:
        """Passages with all of the terms come first, then those with any of the telling ones."""
        if not (terms := query_terms(query)):
            return []
        found = self._ranked(tx, terms, "AND", count)
        if len(found) < count and len(terms) > 1:
            counts = {term: self._count(tx, term) for term in terms}
            present = sorted((term for term in terms if counts[term]), key=counts.__getitem__)
            chosen, total = [], 0
            for term in present:
                if (total := total + counts[term]) < CANDIDATES:
                    chosen.append(term)
            if len(chosen) < len(present) < len(terms):
                found += self._ranked(tx, present, "AND", count)
            found += self._ranked(tx, chosen or present, "OR", count) if present else []
        return list(dict.fromkeys(found))[:count]

    def _matches(
        self, tx: Transaction, terms: list[str], operator: str
    ) -> tuple[str, str, list[str]]:
        """The columns `id` and `score`, the rest of their query, and its values."""
        if tx.connection.dialect == "sqlite":
            expression = f" {operator} ".join(f'"{term}"' for term in terms)
            return (
                "rowid AS id, -bm25(passage_index, 1, 0) AS score",
                f"FROM passage_index WHERE passage_index MATCH ? LIMIT {CANDIDATES}",
                [f"shelf : {self.token} AND terms : ({expression})"],
            )
        return (
            "id, ts_rank(lexemes, query, 1) AS score",
            "FROM passages, to_tsquery('english', ?) AS query "
            f"WHERE lexemes @@ query AND shelf = ? LIMIT {CANDIDATES}",
            [(" & " if operator == "AND" else " | ").join(terms), self.token],
        )

    def _ranked(self, tx: Transaction, terms: list[str], operator: str, count: int) -> list[int]:
        columns, rest, values = self._matches(tx, terms, operator)
        sql = f"SELECT id FROM (SELECT {columns} {rest}) AS found ORDER BY score DESC, id LIMIT ?"
        return [row[0] for row in tx.all(sql, *values, count)]

    def _count(self, tx: Transaction, term: str) -> int:
        _, rest, values = self._matches(tx, [term], "AND")
        return int(tx.value(f"SELECT count(*) FROM (SELECT 1 {rest}) AS found", *values))
