"""`knowledge_search`: the tool that searches an agent's documents."""

import asyncio
from functools import cache
from pathlib import Path

from pydantic import Field

from retinue.core.events import Charged, Log
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.capabilities import KnowledgeConfig
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.journal.queries.passages import CollectionId
from retinue.knowledge.collection import Collection, citation, embedder_for
from retinue.models.embeddings import Embedder
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in


class _Search(Arguments):
    """Search your documents. Cite the sources of the passages that you use."""

    query: str = Field(min_length=1)


def knowledge_tools(plan: Plan, agent: AgentDefinition, config: KnowledgeConfig) -> list[Tool]:
    @cache
    def embedder_with(vaults: tuple[str, ...] | None) -> Embedder | None:
        vaulted = plan.keyring(vaults).headers_for if vaults else None
        model = config.embedding_model
        return embedder_for(model, plan.definitions, plan.pool, plan.environ, vaulted)

    embedder_with(tuple(agent.vaults))  # a missing key is reported before the run starts
    name, paths = (
        config.collection or agent.name,
        [Path(agent.folder or "", p) for p in config.sources],
    )
    for path in paths:
        if not path.exists():
            raise DefinitionError(f'the knowledge source {path} of "{agent.name}" does not exist.')
    reading, unread = asyncio.Lock(), list[str]()

    async def search(ctx: ToolContext, arguments: _Search) -> Output:
        turn, embedder = ctx.turn, embedder_with(ctx.turn.scope.vaults)
        if embedder and not embedder.priced and turn.scope.caps_usd:
            raise ToolError("A usd limit needs a price, and the embedding model has none.")
        collection = Collection(turn.journal, CollectionId(turn.session.app, name), embedder)
        collection.admit, collection.charge = turn.check_budget, lambda u: turn.record(Charged(u))
        async with reading:
            if paths:  # once for each tree
                report = await collection.keep(paths)
                for text in (*report.errors, *report.warnings):
                    turn.log(Log("warning", text))
                unread.extend(report.errors[:5])
                paths.clear()
        found = await collection.search(arguments.query, config.top_k)
        text = "\n\n".join(f"[{citation(passage)}]\n{passage.text}" for passage in found)
        notes = "".join(f"\n[Not searched: {error}]" for error in unread)
        return Output(
            (text or "Nothing matched. Try other words.") + notes,
            data={"sources": list(map(citation, found))},
        )

    tool = built_in("knowledge_search", _Search, search, idempotent=True, read_only=True)
    tool.origin = f"knowledge {name}"
    return [tool]
