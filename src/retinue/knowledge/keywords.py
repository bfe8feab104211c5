"""Keyword search over a collection, by the database's own index."""

import itertools
from collections.abc import Sequence

from retinue.journal.queries.passages import CollectionId, IndexedPassage
from retinue.journal.transaction import Transaction
from retinue.knowledge.terms import indexed_terms, query_terms

COMMON = 2000
"""A term with this many matches says little."""


def indexed(pieces: Sequence[tuple[str, str]]) -> list[IndexedPassage]:
    """Add the terms to each place and text. It is slow enough to keep out of a transaction."""
    return [(place, text.replace("\0", ""), indexed_terms(text)) for place, text in pieces]


def search(tx: Transaction, collection: CollectionId, query: str, count: int) -> list[int]:
    """Passages with all of the terms come first, then those with any that is not common."""
    if not (terms := query_terms(query)):
        return []
    found = tx.passages.best_ids(collection, terms, "AND", count)
    if len(found) < count and len(terms) > 1:
        counts = {term: tx.passages.count_matches(collection, term, COMMON) for term in terms}
        present = sorted((term for term in terms if counts[term]), key=counts.__getitem__)
        totals = itertools.accumulate(counts[term] for term in present)
        telling = [term for term, total in zip(present, totals, strict=True) if total < COMMON]
        if len(telling) < len(present) < len(terms):
            found += tx.passages.best_ids(collection, present, "AND", count)
        if present:
            found += tx.passages.best_ids(collection, telling or present, "OR", count)
    return list(dict.fromkeys(found))[:count]
