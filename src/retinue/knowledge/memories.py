"""Memories: notes that outlast a session, kept apart by app, agent and user."""

import hashlib
import json
import time
from datetime import UTC, datetime

from retinue.core.views import Memory, Source
from retinue.definitions.capabilities import MemoryConfig
from retinue.journal.queries.passages import CollectionId
from retinue.journal.transaction import Transaction
from retinue.knowledge import keywords


class Memories:
    def __init__(self, app: str, agent: str, user: str | None) -> None:
        self._collection = CollectionId(app, json.dumps(["memory", agent, user]), user)
        self.lock = self._collection.token

    def store(self, tx: Transaction, text: str, config: MemoryConfig) -> str:
        """The id comes from the text, so storing the same again only makes it newer."""
        id, now = hashlib.sha256(text.encode()).hexdigest()[:10], time.time()
        day = datetime.fromtimestamp(now, UTC).date().isoformat()
        tx.passages.put(self._collection, Source(id, "", 1, now), keywords.indexed([(day, text)]))
        self.expire(tx, config)
        return id

    def expire(self, tx: Transaction, config: MemoryConfig) -> None:
        """Nothing is forgotten unless the definition asks for that."""
        if not config.max_entries and not config.retention_days:
            return
        oldest = tx.now - config.retention_days * 86400 if config.retention_days else 0
        for position, source in enumerate(tx.passages.sources(self._collection)):
            is_extra = config.max_entries and position >= config.max_entries
            if is_extra or source.created < oldest:
                self.forget(tx, source.name)

    def recall(self, tx: Transaction, query: str, count: int) -> list[Memory]:
        """Without a query, the latest."""
        if query:
            ids = keywords.search(tx, self._collection, query, count)
        else:
            ids = tx.passages.latest_ids(self._collection, count)
        return [Memory(each.source, each.place, each.text) for each in tx.passages.with_ids(ids)]

    def move_to(self, tx: Transaction, other: "Memories") -> int:
        sources = {source.name: source for source in tx.passages.sources(self._collection)}
        for memory in reversed(self.recall(tx, "", len(sources))):
            self.forget(tx, memory.id)
            passages = keywords.indexed([(memory.stored, memory.text)])
            tx.passages.put(other._collection, sources[memory.id], passages)
        return len(sources)

    def ids(self, tx: Transaction) -> list[str]:
        return [source.name for source in tx.passages.sources(self._collection)]

    def forget(self, tx: Transaction, id: str) -> bool:
        return tx.passages.remove(self._collection, id)
