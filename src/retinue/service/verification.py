"""Trying a model or an MCP server, as it is saved or as it would be."""

import asyncio
import os
import time
from typing import Any, TypeVar

from retinue.core.events import Message
from retinue.core.records import Scope
from retinue.core.views import ListedTool, McpVerdict, Verdict
from retinue.definitions.models import ModelDefinition, ModelSettings
from retinue.definitions.resources import McpServer
from retinue.errors import RetinueError
from retinue.models.embeddings import Embedder
from retinue.models.pool import ModelPool
from retinue.models.protocol import Request
from retinue.service import catalog, operations
from retinue.service.callers import Caller
from retinue.service.checking import outline_plan
from retinue.tools.extensions import server_settings
from retinue.workspace.boundary import Boundary

D = TypeVar("D", ModelDefinition, McpServer)

SECONDS = 60


async def verify_model(caller: Caller, request: operations.VerifyModel) -> Verdict:
    caller.require("models:write")
    definition = await _tried(caller, ModelDefinition, request.name, request.fields)
    definition = definition.model_copy(update={"retries": 0})
    pool = caller.host.shared.pools.of(caller.app)
    started, error, dimensions = time.monotonic(), None, None
    try:
        async with asyncio.timeout(SECONDS):
            dimensions = await _try(pool, definition)
    except TimeoutError:
        error = f"no answer within {SECONDS} s."
    except (RetinueError, ValueError) as failure:  # the HTTP client may refuse a header
        error = pool.redact(str(failure))
    milliseconds = round((time.monotonic() - started) * 1000)
    return Verdict(error is None, definition.model, milliseconds, error, dimensions)


async def verify_mcp_server(caller: Caller, request: operations.VerifyMcpServer) -> McpVerdict:
    """No agent names vaults here, so an admin's test has them all, and anyone else's has none."""
    from retinue.tools.mcp.connections import Connection
    from retinue.tools.mcp.sign_in import VaultAuth

    caller.require("mcp:write")
    server = await _tried(caller, McpServer, request.name, request.fields)
    if server.command:
        caller.require("admin")
    saved = await caller.saved_definitions()
    vaults = tuple(saved.names("vaults")) if caller.has("admin") else ()
    plan, scope = outline_plan(caller, saved), Scope(workspace=os.getcwd(), vaults=vaults)
    started, error, tools = time.monotonic(), None, []
    try:
        settings = server_settings(plan, scope, server)
        journal = caller.host.journal
        auth = VaultAuth(settings, journal, caller.app, plan.pool) if settings.vault else None
        connection = Connection(settings, Boundary.of(saved, scope), plan.pool, auth)
        try:
            for tool in await connection.tools():
                read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                description = plan.redact(tool.description or tool.title or "")
                tools.append(ListedTool(tool.name, description, read_only))
        finally:
            await connection.close()
    except RetinueError as failure:
        error = plan.redact(str(failure))
    milliseconds = round((time.monotonic() - started) * 1000)
    return McpVerdict(error is None, server.name, milliseconds, error, tools)


async def _tried(caller: Caller, kind: type[D], name: str, fields: dict[str, Any] | None) -> D:
    """Trying some fields needs the rights that saving them does."""
    saved = await caller.saved_definitions()
    if fields is None:
        return saved.get(kind, name)
    draft = catalog.admitted(caller, kind.parse(fields | {"name": name}), saved, [], trusted=False)
    assert isinstance(draft, kind)
    return draft


async def _try(pool: ModelPool, definition: ModelDefinition) -> int | None:
    if definition.kind == "embedding":
        vectors, _ = await Embedder(pool, definition, os.environ).embed(["OK"])
        return len(vectors[0])
    short = ModelSettings() if definition.settings.thinking_tokens else ModelSettings(max_tokens=16)
    request = Request("", [Message("Reply with OK.")], settings=short)
    await pool.model(definition, os.environ).reply(request)
    return None
