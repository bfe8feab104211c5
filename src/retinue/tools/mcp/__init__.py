"""The tools of MCP servers. Importing this imports the SDK, so it is done on first use."""

import base64
import json
from functools import partial
from typing import Any

from mcp import types

from retinue.core.attachments import IMAGE_TYPES, MAX_ATTACHMENT_BYTES, Attachment
from retinue.core.values import to_json
from retinue.host.turn import Turn
from retinue.tools.editing import legible
from retinue.tools.extensions import ServerSettings
from retinue.tools.mcp.connections import Connection, connection
from retinue.tools.tool import Output, Tool, ToolContext, served_aliases


async def server_tools(turn: Turn, server: ServerSettings) -> list[Tool]:
    """Raises `ToolError`, naming the server, if it cannot be reached."""
    shared, redact = connection(turn, server), turn.plan.redact
    listing, tools = await shared.tools(), []
    said = redact(shared.instructions).strip()
    for listed in listing:
        hints = listed.annotations or types.ToolAnnotations()
        repeatable = bool(hints.read_only_hint or hints.idempotent_hint)
        tools.append(
            Tool(
                listed.name,
                redact(listed.description or listed.title or ""),
                {"properties": {}, **listed.input_schema},
                json.loads,
                partial(_call, shared, listed.name, repeatable),
                origin=f"mcp {server.name} {listed.name}",
                aliases=served_aliases(server.name, listed.name),
                idempotent=repeatable,
                read_only=bool(hints.read_only_hint),
                instructions=said and f'The MCP server "{server.name}" says of its tools:\n{said}',
                is_stale=partial(shared.has_changed, listing),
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
            elif (part.mime_type or "").startswith(("text/", "application/json")):
                texts.append(legible(base64.b64decode(data)))
            else:
                texts.append(f"[{size:,} bytes of {part.mime_type}, which cannot be shown]")
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(to_json(result.structured_content))
    text = "\n".join(texts) or ("See the image." if images else "Done.")
    return Output(text, tuple(images), bool(result.is_error))


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers should also send it as text. The Python SDK wraps a plain value in `result`."""
    wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    forms = [structured, structured["result"]] if wrapped else [structured]
    values = [_decoded(text) for text in texts]
    as_text = ("".join(texts), _decoded("".join(texts)), texts, values)
    return bool(texts) and any(form in as_text for form in forms)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
