"""The tools of MCP servers. Importing this imports the SDK, so it is done on first use."""

import json
from functools import partial
from typing import Any

from mcp import types

from retinue.core.attachments import IMAGE_TYPES, MAX_ATTACHMENT_BYTES, Attachment
from retinue.core.values import to_json
from retinue.host.turn import Turn
from retinue.tools.extensions import ServerSettings
from retinue.tools.mcp.connections import Connection, connection
from retinue.tools.tool import Output, Tool, ToolContext


async def server_tools(turn: Turn, server: ServerSettings) -> list[Tool]:
    """Raises `ToolError`, naming the server, if it cannot be reached."""
    shared, redact = connection(turn, server), turn.plan.pool.redact
    tools = []
    for listed in await shared.tools():
        hints = listed.annotations or types.ToolAnnotations()
        repeatable = bool(hints.read_only_hint or hints.idempotent_hint)
        qualified = (f"{server.name}{joint}{listed.name}" for joint in ("_", "__", "."))
        tools.append(
            Tool(
                listed.name,
                redact(listed.description or listed.title or ""),
                {"properties": {}, **listed.input_schema},
                json.loads,
                partial(_call, shared, listed.name, repeatable),
                origin=f"mcp {server.name} {listed.name}",
                aliases=(
                    *qualified,
                    listed.name,
                    f"mcp__{server.name}__{listed.name}",
                    server.name,
                ),
                idempotent=repeatable,
                read_only=bool(hints.read_only_hint),
            )
        )
    return tools


async def _call(
    shared: Connection, name: str, repeatable: bool, ctx: ToolContext, arguments: dict[str, Any]
) -> Output:
    with shared.callers.calling(ctx):
        result = await shared.request(
            lambda client: client.call_tool(name, arguments), repeatable=repeatable
        )
    return _output(result)


def _output(result: types.CallToolResult) -> Output:
    texts, images = [], []
    for block in result.content:
        part: Any = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[{part.name}]({part.uri}) {part.description or ''}".strip())
        else:
            data = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            size = len(data) * 3 // 4
            if part.mime_type in IMAGE_TYPES and size <= MAX_ATTACHMENT_BYTES:
                images.append(Attachment.from_url(f"data:{part.mime_type};base64,{data}"))
            else:
                texts.append(f"[{size:,} bytes of {part.mime_type}, which cannot be shown]")
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(to_json(result.structured_content))
    text = "\n".join(texts) or ("See the image." if images else "Done.")
    return Output(text, tuple(images), bool(result.is_error))


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers should also send it as text. The Python SDK wraps a plain value in `result`."""
    wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    if wrapped and texts:
        return True
    try:
        return bool(json.loads("".join(texts)) == structured)
    except (ValueError, RecursionError):
        return False
