"""The tools that store, recall and forget memories."""

from pydantic import Field

from retinue.core.views import Memory
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.capabilities import MemoryConfig
from retinue.journal.transaction import Transaction
from retinue.knowledge.memories import Memories
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

RECALLED = 10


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
        return Memories(ctx.turn.session.app, agent.name, ctx.user)

    async def store(ctx: ToolContext, arguments: _Store) -> Output:
        mine, text = memories(ctx), ctx.turn.plan.pool.redact(arguments.text)
        id = await ctx.turn.journal.write(mine.lock, lambda tx: mine.store(tx, text, config))
        return Output(f"Remembered, with the id {id}.")

    async def recall(ctx: ToolContext, arguments: _Recall) -> Output:
        mine = memories(ctx)

        def find(tx: Transaction) -> tuple[bool, list[Memory]]:
            mine.expire(tx, config)
            matches = mine.recall(tx, arguments.query, RECALLED)
            return bool(matches), matches or mine.recall(tx, "", RECALLED)

        matched, found = await ctx.turn.journal.write(mine.lock, find)
        lines = [f"{each.id} ({each.stored}): {each.text}" for each in found]
        if not matched:
            lines.insert(0, "No memory has those words. The latest:" if found else "No memories.")
        return Output("\n".join(lines))

    async def forget(ctx: ToolContext, arguments: _Forget) -> Output:
        mine = memories(ctx)
        if not await ctx.turn.journal.write(mine.lock, lambda tx: mine.forget(tx, arguments.id)):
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
