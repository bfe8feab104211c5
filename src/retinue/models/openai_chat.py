"""OpenAI Chat Completions, which most other providers also speak, each a little differently."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from retinue.core.attachments import Attachment
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.models.failures import from_error
from retinue.models.protocol import (
    CallDraft,
    Draft,
    ModelError,
    Request,
    is_json_object,
    present,
    wire_id,
)
from retinue.models.providers import Connection

PATH = "/chat/completions"


def encode(request: Request, connection: Connection) -> dict[str, Any]:
    settings, origin = request.settings, connection.origin
    system = [{"role": "system", "content": request.system}] if request.system else []
    messages = request.prefix.messages(request.items, origin, partial(_messages, origin))
    body = present(
        {
            "model": connection.model,
            "messages": [*system, *messages],
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            connection.provider.max_tokens_field: settings.max_tokens,
            "stop": settings.stop,
            "seed": settings.seed,
            "reasoning_effort": settings.reasoning_effort,
        }
    )
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                },
            }
            for t in request.tools
        ]
        if not request.may_call:
            body["tool_choice"] = "none"
    if connection.definition.cache_control and connection.name.startswith("openrouter:anthropic/"):
        body["cache_control"] = {"type": "ephemeral"}
    return body


def _messages(origin: str, items: Sequence[Item]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    held: list[Attachment] = []
    for item in items:
        if isinstance(item, ToolResult):
            id = ids.pop(item.call_id)
            messages.append({"role": "tool", "tool_call_id": id, "content": item.text})
            held += item.attachments
            if held and not ids:  # tool messages hold only text, and may not be interrupted
                messages.append(_user("Images from the tool results above:", held))
                held = []
        elif isinstance(item, Message):
            messages.append(_user(item.text, item.attachments))
        else:
            messages.append(_assistant(item, item.origin == origin, ids))
    return messages


def _user(text: str, attachments: Sequence[Attachment]) -> dict[str, Any]:
    if not attachments:
        return {"role": "user", "content": text}
    parts = [{"type": "image_url", "image_url": {"url": each.as_url()}} for each in attachments]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


def _assistant(reply: Reply, same_origin: bool, ids: dict[str, str]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["content"] = reply.text or None
        calls = message["tool_calls"] = []
        for call in reply.calls:
            id = ids[call.id] = wire_id(call, same_origin)
            function = {"name": call.name, "arguments": call.arguments}
            calls.append({"id": id, "type": "function", "function": function})
    if same_origin and reply.opaque:
        if field := reply.opaque.get("reasoning_field"):
            message[field] = reply.reasoning
        message |= reply.opaque.get("message", {})
        for position, extra in reply.opaque.get("calls", {}).items():
            message["tool_calls"][int(position)]["extra_content"] = extra
    return message


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._by_index: dict[int | None, int] = {}
        self._by_id: dict[str, int] = {}

    def read(self, data: bytes) -> bool:
        draft = self._draft
        if data == b"[DONE]":
            draft.finished = True
            return True
        chunk = _decode(data)
        if chunk.error:
            raise from_error(chunk.error)
        if usage := chunk.usage:  # some servers repeat a running total in every chunk
            total, details = draft.usage, usage.get("prompt_tokens_details") or {}
            total.input_tokens = usage.get("prompt_tokens") or total.input_tokens
            total.output_tokens = usage.get("completion_tokens") or total.output_tokens
            total.cached_tokens = details.get("cached_tokens") or total.cached_tokens
            draft.cache_write_tokens = details.get("cache_write_tokens") or draft.cache_write_tokens
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        delta = choice.delta or choice.message
        progress = self._read_delta(delta) if delta else False
        if reason := choice.finish_reason:
            if reason in ("error", "content_filter"):
                raise ModelError(f"the reply ended with {reason}", transient=reason == "error")
            draft.finished = progress = True
            draft.truncated = draft.truncated or reason == "length"
        return progress

    def _read_delta(self, delta: _Delta) -> bool:
        draft = self._draft
        if text := delta.content or delta.refusal:
            if isinstance(text, list):
                text = "".join(part.get("text") or "" for part in text)
            draft.text.append(text)
        if delta.reasoning_content is not None or delta.reasoning:
            draft.reasoning.append(delta.reasoning_content or delta.reasoning or "")
            field = "reasoning" if delta.reasoning_content is None else "reasoning_content"
            self._opaque().setdefault("reasoning_field", field)
        if delta.reasoning_details:
            self._read_details(delta.reasoning_details)
        if delta.extra_content:
            self._opaque().setdefault("message", {})["extra_content"] = delta.extra_content
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._read_call(call)
        return bool(text or delta.tool_calls or delta.reasoning_content or delta.reasoning)

    def _read_details(self, details: list[dict[str, Any]]) -> None:
        """OpenRouter streams each reasoning block in pieces, and wants whole blocks back."""
        blocks = self._opaque().setdefault("message", {}).setdefault("reasoning_details", [])
        for piece in details:
            field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
                piece.get("type", "")
            )
            last = blocks[-1] if blocks else {}
            if field and all(last.get(key) == piece.get(key) for key in ("type", "index")):
                joined = (last.get(field) or "") + (piece.get(field) or "")
                last |= {key: value for key, value in piece.items() if value} | {field: joined}
            else:
                blocks.append(piece)

    def _read_call(self, delta: _CallDelta) -> None:
        calls, function = self._draft.calls, delta.function or _Function()
        arguments = function.arguments or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        if not (delta.id or function.name or arguments or delta.extra_content):
            return
        position = self._position(delta, function.name, arguments)
        if position == len(calls):
            calls.append(CallDraft())
        self._by_index[delta.index] = self._by_index[None] = position
        call = calls[position]
        call.name = call.name or function.name or ""
        if delta.id and not call.provider_id:
            call.provider_id = delta.id
            self._by_id[delta.id] = position
        if arguments:
            call.arguments.append(arguments)
        if delta.extra_content:
            self._opaque().setdefault("calls", {})[str(position)] = delta.extra_content

    def _position(self, delta: _CallDelta, name: str | None, arguments: str) -> int:
        """Which call a delta belongs to. Some providers give every call the index 0."""
        calls = self._draft.calls
        position = self._by_index.get(delta.index)
        if position is None:
            return len(calls) if name else self._by_id.get(delta.id or "", len(calls))
        current = calls[position]
        if delta.id and current.provider_id not in (None, delta.id):
            return self._by_id.get(delta.id, len(calls) if name else position)
        if not (name and current.name):
            return position
        if name != current.name:
            return len(calls)
        starts_anew = arguments.lstrip().startswith("{") or not (arguments or delta.id)
        return (
            len(calls) if starts_anew and is_json_object("".join(current.arguments)) else position
        )

    def _opaque(self) -> dict[str, Any]:
        opaque: dict[str, Any] = self._draft.opaque or {}
        self._draft.opaque = opaque
        return opaque
