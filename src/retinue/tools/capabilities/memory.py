"""Memory: notes that outlast a session, kept apart by app, agent and user."""

import hashlib
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import Field

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.capabilities import MemoryConfig
from retinue.journal.transaction import Transaction
from retinue.tools.capabilities.shelf import Passage, Shelf, Source, prepare
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

RECALLED = 10


@dataclass
class Memories:
    shelf: Shelf

    @classmethod
    def of(cls, app: str, agent: str, user: str | None) -> "Memories":
        return cls(Shelf(app, json.dumps(["memory", agent, user])))

    def store(self, tx: Transaction, text: str, config: MemoryConfig) -> str:
        """The id comes from the text, so storing the same again only makes it newer."""
        id, now = hashlib.sha256(text.encode()).hexdigest()[:10], time.time()
        day = datetime.fromtimestamp(now, UTC).date().isoformat()
        self.shelf.put(tx, Source(id, "", 1, now), prepare([(day, text)]))
        self.expire(tx, config)
        return id

    def expire(self, tx: Transaction, config: MemoryConfig) -> None:
        oldest = tx.now - config.retention_days * 86400 if config.retention_days else 0
        for position, source in enumerate(self.shelf.sources(tx)):
            if position >= config.max_entries or source.created < oldest:
                self.shelf.remove(tx, source.name)

    def recall(self, tx: Transaction, query: str, count: int) -> list[Passage]:
        ids = self.shelf.search(tx, query, count) if query else self.shelf.latest(tx, count)
        return self.shelf.passages(tx, ids)


class _Store(Arguments):
    """Remember one fact about this user for later sessions."""

    text: str = Field(min_length=1, max_length=4000)


class _Recall(Arguments):
    """Recall what you remembered about this user in any session."""

    query: str = Field("", description="Keywords. Leave it out for the latest memories.")


class _Forget(Arguments):
    """Forget a memory that is wrong, or that the user wants gone."""

    id: str = Field(pattern="^[0-9a-f]+$")


def memory_tools(agent: AgentDefinition, config: MemoryConfig) -> list[Tool]:
    def memories(ctx: ToolContext) -> Memories:
        return Memories.of(ctx.turn.session.app, agent.name, ctx.user)

    async def store(ctx: ToolContext, arguments: _Store) -> Output:
        mine, text = memories(ctx), ctx.turn.plan.pool.redact(arguments.text)
        id = await ctx.turn.host.journal.write(
            mine.shelf.token, lambda tx: mine.store(tx, text, config)
        )
        return Output(f"Remembered, with the id {id}.")

    async def recall(ctx: ToolContext, arguments: _Recall) -> Output:
        mine = memories(ctx)

        def find(tx: Transaction) -> tuple[bool, list[Passage]]:
            mine.expire(tx, config)
            matches = mine.recall(tx, arguments.query, RECALLED)
            return bool(matches), matches or mine.recall(tx, "", RECALLED)

        matched, found = await ctx.turn.host.journal.write(mine.shelf.token, find)
        lines = [f"{each.source} ({each.place}): {each.text}" for each in found]
        if not matched:
            lines.insert(0, "No memory has those words. The latest:" if found else "No memories.")
        return Output("\n".join(lines))

    async def forget(ctx: ToolContext, arguments: _Forget) -> Output:
        shelf = memories(ctx).shelf
        if not await ctx.turn.host.journal.write(
            shelf.token, lambda tx: shelf.remove(tx, arguments.id)
        ):
            raise ToolError(f'No memory has the id "{arguments.id}".')
        return Output("Forgotten.")

    tools = [
        built_in("memory_store", _Store, store, idempotent=True),
        built_in("memory_recall", _Recall, recall, idempotent=True, read_only=True),
        built_in("memory_forget", _Forget, forget, idempotent=True),
    ]
    for tool in tools:
        tool.origin = f"{tool.name} of {agent.name}"
    return tools
