"""The Anthropic Messages API."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from retinue.core.attachments import Attachment
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.models import claude
from retinue.models.caching import SharedPart
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.framing import ServerSentEvents
from retinue.models.protocol import (
    CallDraft,
    Draft,
    Prompt,
    merged_turn,
    nonblank,
    present,
    wire_id,
)

Frames = ServerSentEvents
OPTIONAL = {"thinking.display": r"\bdisplay\b"}
MAX_SEARCHES = 5

Block = dict[str, Any]


def path(connection: Connection) -> str:
    if connection.provider.cloud:
        return f"/publishers/anthropic/models/{connection.model}:streamRawPredict"
    return "/v1/messages"


def encode(request: Prompt, connection: Connection) -> dict[str, Any]:
    settings, origin = request.settings, connection.origin
    is_cached = connection.definition.cache_control
    mark = {"cache_control": claude.cache_mark(request)} if is_cached else {}
    encoder = partial(_messages, origin, mark)
    messages = request.prefix.messages(request.items, f"{origin} {mark}", encoder)
    system: list[Block] = [{"type": "text", "text": part} for part in request.system_parts]
    if is_cached:
        # The previous request's mark is repeated, since a hit is sought only 20 blocks back.
        users = [m["content"] for m in messages if isinstance(m, dict) and m["role"] == "user"]
        for blocks in filter(None, users[-2:] if request.caches_history else ()):
            blocks[-1] = blocks[-1] | mark
        system[:1] = [fixed | mark for fixed in system[:1]]
    tools: list[Block] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    if request.search:
        tools.append(
            {"type": "web_search_20250305", "name": "web_search", "max_uses": MAX_SEARCHES}
        )
    chosen, on_vertex = claude.sampling(request, connection.family), connection.provider.cloud
    output = request.output and {"type": "json_schema", "schema": request.output.schema}
    return present(
        {
            "model": None if on_vertex else connection.model,
            "anthropic_version": "vertex-2023-10-16" if on_vertex else None,
            "max_tokens": chosen.max_tokens,
            "system": system or None,
            "messages": messages,
            "tools": tools or None,
            "tool_choice": _tool_choice(request.tool_choice),
            "stream": True,
            "temperature": chosen.temperature,
            "top_p": chosen.top_p,
            "stop_sequences": settings.stop,
            "thinking": chosen.thinking,
            "output_config": present({"effort": chosen.effort, "format": output}) or None,
        }
    )


def _tool_choice(choice: str) -> Block | None:
    words = {"auto": None, "none": {"type": "none"}, "required": {"type": "any"}}
    return words.get(choice, {"type": "tool", "name": choice})


def _messages(origin: str, mark: Block, items: Sequence[Item]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    for item in items:
        role = "user"
        if isinstance(item, Message):
            blocks = _content(item)
            if isinstance(item, SharedPart):
                blocks[-1] |= mark
        elif isinstance(item, ToolResult):
            result = {"type": "tool_result", "tool_use_id": ids[item.call_id]}
            blocks = [result | {"content": _content(item), "is_error": item.error}]
        else:
            role, blocks = "assistant", _assistant(item, item.origin == origin, ids)
        merged_turn(messages, role, "content", blocks)
    return messages


def _content(item: Message | ToolResult) -> list[Block]:
    blocks = map(attachment_block, item.attachments)
    return [*blocks, {"type": "text", "text": nonblank(item.text)}]


def attachment_block(attachment: Attachment) -> Block:
    if attachment.url:
        return {"type": "image", "source": {"type": "url", "url": attachment.url}}
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.as_base64()}
    return {"type": "image" if attachment.is_image else "document", "source": source}


def _assistant(reply: Reply, same_origin: bool, ids: dict[str, str]) -> list[Block]:
    calls: list[Block] = []
    for call in reply.calls:
        id = ids[call.id] = wire_id(call, same_origin)
        arguments = msgspec.Raw(call.arguments)
        calls.append({"type": "tool_use", "id": id, "name": call.name, "input": arguments})
    if same_origin and reply.opaque:
        remaining = iter(calls)
        return [next(remaining) if b["type"] == "tool_use" else b for b in reply.opaque]
    return [{"type": "text", "text": reply.text}, *calls] if reply.text.strip() else calls


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._blocks: dict[int, tuple[Block, list[str]]] = {}
        self._usage: dict[str, Any] = {}

    def read(self, data: bytes) -> bool:
        if data == b"[DONE]":
            return False
        event = msgspec.json.decode(data)
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(event["delta"], *self._blocks[event["index"]])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._read_state(event["message"], event["message"].get("usage"))
            case "message_delta":
                self._read_state(event.get("delta") or {}, event.get("usage"))
            case "message_stop":
                self._finish()
            case "message":
                for index, block in enumerate(event["content"]):
                    self._start(index, block)
                self._read_state(event, event.get("usage"))
                self._finish()
            case "error" | None if event.get("error"):
                raise from_error(event["error"])
            case "ping":
                return False
        return True

    def _start(self, index: int, block: Block) -> None:
        self._blocks[index] = (block, [])
        self._read_delta(block | {"signature": ""}, *self._blocks[index])

    def _read_delta(self, delta: Block, block: Block, parts: list[str]) -> None:
        if text := delta.get("text"):
            self._draft.text.append(text)
        elif text := delta.get("thinking"):
            self._draft.reasoning.append(text)
        elif signature := delta.get("signature"):
            block["signature"] = (block.get("signature") or "") + signature
        elif citation := delta.get("citation"):
            block["citations"] = [*(block.get("citations") or ()), citation]
        for citation in delta.get("citations") or [delta.get("citation") or {}]:
            self._draft.cite(citation)
        parts.append(text or delta.get("partial_json") or "")

    def _read_state(self, state: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if usage:
            self._count(usage)
        details = state.get("stop_details") or {}
        self._draft.end(state.get("stop_reason"), details.get("explanation"))

    def _count(self, reported: dict[str, Any]) -> None:
        """As counts arrive, since a reply that is stopped is paid for too."""
        self._usage |= {key: value for key, value in reported.items() if value}
        draft = self._draft
        usage, total = self._usage, draft.usage
        total.cached_tokens = usage.get("cache_read_input_tokens", 0)
        draft.cache_write_tokens = usage.get("cache_creation_input_tokens", 0)
        written = usage.get("cache_creation", {})
        draft.long_cache_write_tokens = written.get("ephemeral_1h_input_tokens") or 0
        total.input_tokens = usage.get("input_tokens", 0) + total.cached_tokens
        total.input_tokens += draft.cache_write_tokens
        total.output_tokens = usage.get("output_tokens", 0)
        draft.reasoning_tokens = usage.get("output_tokens_details", {}).get("thinking_tokens") or 0
        draft.searches = usage.get("server_tool_use", {}).get("web_search_requests") or 0

    def _finish(self) -> None:
        draft, kept = self._draft, []
        draft.finished = True
        for block, parts in self._blocks.values():
            text = "".join(parts)
            if block["type"] == "tool_use":
                if not text and block.get("input"):
                    text = msgspec.json.encode(block["input"]).decode()
                draft.calls.append(CallDraft(block.get("name") or "", block.get("id"), [text]))
                kept.append({"type": "tool_use"})
            elif block["type"] == "thinking" and block.get("signature"):
                kept.append(block | {"thinking": text})
            elif block["type"] == "redacted_thinking":
                kept.append(block)
            elif block["type"] == "text" and text.strip():
                citations = (draft.paused and block.get("citations")) or None
                kept.append(present({"type": "text", "text": text, "citations": citations}))
            elif draft.paused and block["type"] not in ("text", "thinking"):  # a hosted tool's
                kept.append(block | {"input": msgspec.json.decode(text)} if text else block)
        if draft.paused or any("thinking" in block["type"] for block in kept):
            draft.opaque = kept
