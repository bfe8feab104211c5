"""Managing what agents remember and search: memories, documents and graphs."""

import asyncio
import dataclasses
import os
from pathlib import Path

from retinue.core.views import Added, Memory, Passage, Source
from retinue.definitions.bundle import Definitions
from retinue.definitions.capabilities import KnowledgeConfig
from retinue.definitions.graphs import Graph, GraphConfig
from retinue.errors import DefinitionError, NotFound
from retinue.journal.queries.passages import CollectionId
from retinue.journal.transaction import Transaction
from retinue.knowledge.collection import Collection, embedder_for
from retinue.knowledge.memories import Memories
from retinue.service import operations
from retinue.service.callers import Caller


async def list_memories(caller: Caller, request: operations.ListMemories) -> list[Memory]:
    memories = _memories(caller, request.agent, request.user)
    return await caller.read(lambda tx: memories.recall(tx, request.query, 10**9))


async def forget_memories(caller: Caller, request: operations.ForgetMemories) -> int:
    memories = _memories(caller, request.agent, request.user)

    def erase(tx: Transaction) -> int:
        ids = set(memories.ids(tx) if request.ids is None else request.ids)
        for id in ids:
            if not memories.forget(tx, id):
                raise NotFound(f'no memory "{id}". Check the agent and --user.')
        return len(ids)

    return await caller.host.journal.write(memories.lock, erase)


async def move_memories(caller: Caller, request: operations.MoveMemories) -> int:
    caller.require("admin")
    source = Memories(caller.app, request.agent, request.user)
    target = _memories(caller, request.agent, request.to)
    return await caller.host.journal.write(target.lock, lambda tx: source.move_to(tx, target))


async def open_collection(
    caller: Caller, name: str, embedding_model: str | None, own: Definitions | None = None
) -> Collection:
    """`own` are definitions that the caller has besides the saved ones."""
    caller.require("admin")
    KnowledgeConfig.parse({"collection": name})
    saved = await caller.saved_definitions()
    pool = caller.host.shared.pools.of(caller.app)
    embedder = embedder_for(embedding_model, own.over(saved) if own else saved, pool, os.environ)
    return Collection(caller.host.journal, CollectionId(caller.app, name), embedder)


async def add_documents(caller: Caller, request: operations.AddDocuments) -> Added:
    caller.require_local("add its files")
    collection = await open_collection(caller, request.collection, request.embedding_model)
    return await collection.add(request.paths)


async def list_documents(caller: Caller, request: operations.ListDocuments) -> list[Source]:
    return await (await open_collection(caller, request.collection, None)).sources()


async def search_documents(caller: Caller, request: operations.SearchDocuments) -> list[Passage]:
    collection = await open_collection(caller, request.collection, request.embedding_model)
    return await collection.search(request.query, request.count)


async def remove_document(caller: Caller, request: operations.RemoveDocument) -> None:
    collection = await open_collection(caller, request.collection, None)
    for name in (request.document, str(Path(request.document).resolve())):
        if await collection.remove(name):
            return
    raise NotFound(f'"{request.collection}" has no document {request.document}.')


async def store_graph(caller: Caller, request: operations.StoreGraph) -> int:
    from retinue.definitions.yaml_text import read_yaml

    caller.require("admin")
    GraphConfig.parse({"graph": request.name})
    document = await asyncio.to_thread(read_yaml, request.content, request.source)
    try:
        config = GraphConfig.parse(document.data)
        Graph(config).check()
    except DefinitionError as error:
        placed = (
            dataclasses.replace(each, place=document.place(each.path)) for each in error.problems
        )
        raise DefinitionError(placed) from None
    await caller.host.journal.write(
        f"graph {request.name}", lambda tx: tx.graphs.save(caller.app, request.name, config)
    )
    return sum(map(len, config.entities.values()))


def _memories(caller: Caller, agent: str, user: str | None) -> Memories:
    caller.require("chat")
    return Memories(caller.app, agent, caller.acting_user(user))
