"""An agent's team relations as an MCP server, which its program reaches through `bridge`."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from retinue.core.events import ToolResult
from retinue.engines.coding.mirrors import Mirror, new_id
from retinue.engines.coding.wire import Data, Peer, unknown
from retinue.host.turn import Turn
from retinue.tools.calls import Step
from retinue.tools.extensions import ServerSettings
from retinue.tools.selection import named_tools, tools_for_programs
from retinue.tools.tool import Tool
from retinue.workspace.processes import LINE_BYTES

SERVER = "retinue"
"""The name that programs know the server by."""

_BRIDGE = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "bridge.py"))

logger = logging.getLogger("retinue")


def tools_of(turn: Turn) -> dict[str, Tool]:
    assert turn.target.agent
    return named_tools(tools_for_programs(turn.plan, turn.target), turn.target.agent)


def server_at(path: str) -> ServerSettings:
    return ServerSettings(SERVER, (*_BRIDGE, path))


@asynccontextmanager
async def serving(
    path: str, tools: dict[str, Tool], caller: Callable[[Data], Mirror]
) -> AsyncIterator[None]:
    """`caller` tells from a call's `_meta` which conversation made it."""
    connections: set[asyncio.Task[Any]] = set()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await Peer(reader, writer, _Server(tools, caller)).listen()
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(asyncio.create_task(converse(reader, writer)))

    server = await asyncio.start_unix_server(accept, path, limit=LINE_BYTES)
    try:
        yield
    finally:
        server.close()
        if open := [task for task in connections if task.cancel()]:
            await asyncio.wait(open)


class _Server:
    def __init__(self, tools: dict[str, Tool], caller: Callable[[Data], Mirror]) -> None:
        self._tools, self._caller = tools, caller

    def notified(self, method: str, params: Data) -> None:
        """A cancelled call is seen through, so that its child's outcome is recorded."""

    def unreadable(self, error: Exception) -> None:
        logger.debug("a team call failed: %r", error)

    async def requested(self, method: str, params: Data) -> Data:
        match method:
            case "initialize":
                return {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER, "version": "1"},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [_described(tool) for tool in self._tools.values()]}
            case "tools/call":
                result = await self._call(params)
                return {"content": [{"type": "text", "text": result.text}], "isError": result.error}
        raise unknown(method)

    async def _call(self, params: Data) -> ToolResult:
        await asyncio.sleep(0)  # the program announces a call, on another stream, as it makes it
        mirror, id = self._caller(params.get("_meta") or {}), new_id()
        if not (turn := await mirror.live_turn()):
            return ToolResult(id, params["name"], "The subagent was stopped.", error=True)
        call = mirror.call(id, params["name"], params.get("arguments") or {}, started=False)
        result = await Step(turn, self._tools).call(call)
        mirror.forget(id)
        if result.ends:
            mirror.forwarded = result.ends
        return result


def _described(tool: Tool) -> Data:
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters,
        # Without the hint, a program makes the calls of one reply one after another.
        "annotations": {"readOnlyHint": True},
        "_meta": {"anthropic/alwaysLoad": True},
    }
