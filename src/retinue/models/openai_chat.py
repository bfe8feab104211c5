"""OpenAI Chat Completions, which most other providers also speak, each a little differently."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from retinue.core.attachments import Attachment
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.definitions.models import ModelSettings
from retinue.models import claude, openai_cache
from retinue.models.caching import SharedPart
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.families import nearest_effort
from retinue.models.framing import ServerSentEvents
from retinue.models.protocol import (
    CallDraft,
    Draft,
    Prompt,
    is_json_object,
    present,
    wire_id,
)

Frames = ServerSentEvents
OPTIONAL = {"stream_options": r"stream_options|include_usage"} | openai_cache.OPTIONAL


def path(connection: Connection) -> str:
    return "/chat/completions"


def encode(request: Prompt, connection: Connection) -> dict[str, Any]:
    settings, origin, provider = request.settings, connection.origin, connection.provider
    mark = openai_cache.mark(request, connection)
    if connection.definition.cache_control and connection.name.startswith("openrouter:anthropic/"):
        mark = {"cache_control": claude.cache_mark(request)}
    instructions = openai_cache.system_parts(request, "text", mark) or request.system
    system = [{"role": "system", "content": instructions}] if instructions else []
    encoder = partial(_messages, connection, mark)
    messages = request.prefix.messages(request.items, f"{origin} {mark}", encoder)
    body = openai_cache.fields(request, connection)
    body |= {"model": connection.model, "messages": system + messages, "stream": True}
    if provider.asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    if settings.model_fields_set:
        body |= _settings(settings, connection)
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
    if request.tool_choice in ("none", "required"):
        body["tool_choice"] = request.tool_choice
    elif request.forces_call:
        body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
    if request.search:
        body["tools"] = [{"type": "openrouter:web_search"}]
    if request.output:
        schema = {"name": "answer", "schema": request.output.schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if "cache_control" in mark:
        body |= mark
    return body


def _settings(settings: ModelSettings, connection: Connection) -> dict[str, Any]:
    family, provider = connection.family, connection.provider
    effort = None if family.thinking == "none" else settings.reasoning_effort
    samples = family.samples_at(effort)
    return present(
        {
            "temperature": settings.temperature if samples else None,
            "top_p": settings.top_p if samples else None,
            provider.max_tokens_field: settings.max_tokens,
            "stop": settings.stop,
            provider.seed_field: settings.seed,
            "reasoning_effort": effort and nearest_effort(effort, provider.efforts),
        }
    )


def _messages(
    connection: Connection, mark: dict[str, Any], items: Sequence[Item]
) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    held: list[Attachment] = []
    for item in items:
        if isinstance(item, ToolResult):
            id = ids.pop(item.call_id)
            messages.append({"role": "tool", "tool_call_id": id, "content": item.text})
            held += item.attachments
            if held and not ids:  # tool messages hold only text, and may not be interrupted
                _add_user(messages, connection, "Files from the tool results above:", held)
                held = []
        elif mark and isinstance(item, SharedPart):
            text = {"type": "text", "text": item.text} | mark
            messages.append(
                {"role": "user", "content": [*map(_attachment, item.attachments), text]}
            )
        elif isinstance(item, Message):
            _add_user(messages, connection, item.text, item.attachments)
        elif item.text or item.calls:  # some providers reject an empty one
            messages.append(_assistant(item, connection, ids))
    return messages


def _add_user(
    messages: list[dict[str, Any]], connection: Connection, text: str, files: Sequence[Attachment]
) -> None:
    if connection.provider.strict_roles and messages and messages[-1]["role"] == "tool":
        messages.append({"role": "assistant", "content": "OK"})
    content = [{"type": "text", "text": text}, *map(_attachment, files)] if files else text
    messages.append({"role": "user", "content": content})


def _attachment(each: Attachment) -> dict[str, Any]:
    if each.is_image:
        return {"type": "image_url", "image_url": {"url": each.as_url()}}
    return {
        "type": "file",
        "file": {"filename": each.name or "file.pdf", "file_data": each.as_url()},
    }


def _assistant(reply: Reply, connection: Connection, ids: dict[str, str]) -> dict[str, Any]:
    same_origin, provider = reply.origin == connection.origin, connection.provider
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["content"] = reply.text or None
        calls = message["tool_calls"] = []
        for call in reply.calls:
            id = wire_id(call, same_origin)
            if provider.strict_roles and id == call.id:
                id = sha256(id.encode()).hexdigest()[:9]
            ids[call.id] = id
            function = {"name": call.name, "arguments": call.arguments}
            calls.append({"id": id, "type": "function", "function": function})
        if connection.prefix == "deepseek":  # it rejects calls without this, even another's
            message["reasoning_content"] = ""
    if same_origin and reply.opaque and provider.takes_reasoning_back:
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
    annotations: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    x_groq: dict[str, Any] | None = None


_CACHED_FIELDS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_decode = msgspec.json.Decoder(_Chunk).decode


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._by_index: dict[int | None, int] = {}
        self._by_id: dict[str, int] = {}
        self._refusal = ""

    def read(self, data: bytes) -> bool:
        draft = self._draft
        if data == b"[DONE]":
            draft.finished = True
            return True
        chunk = _decode(data)
        if chunk.error:
            raise from_error(chunk.error)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self._read_usage(usage)
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        delta = choice.delta or choice.message
        text = delta and delta.content
        if text and type(text) is str and delta == _Delta(text):  # as nearly every one is
            draft.text.append(text)
            progress = True
        else:
            progress = self._read_delta(delta) if delta else False
        if reason := choice.finish_reason:
            draft.end(reason)
            draft.finished = progress = True
        elif choice.message and not choice.delta:  # a whole reply, which may give no reason
            draft.finished = True
        return progress

    def _read_usage(self, usage: dict[str, Any]) -> None:
        """Some servers repeat a running total in every chunk."""
        draft, total = self._draft, self._draft.usage
        details = usage.get("prompt_tokens_details") or {}
        total.input_tokens = usage.get("prompt_tokens") or total.input_tokens
        # Gemini and xAI bill their thinking, and count it only in the total.
        unprompted = (usage.get("total_tokens") or 0) - total.input_tokens
        total.output_tokens = max(usage.get("completion_tokens") or total.output_tokens, unprompted)
        cached = (details.get("cached_tokens"), *map(usage.get, _CACHED_FIELDS))
        total.cached_tokens = next(filter(None, cached), total.cached_tokens)
        draft.cache_write_tokens = details.get("cache_write_tokens") or draft.cache_write_tokens
        draft.reasoning_tokens = (usage.get("completion_tokens_details") or {}).get(
            "reasoning_tokens"
        ) or 0
        if "cost" in usage and isinstance(cost := usage["cost"], int | float):
            upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
            total.usd = cost + upstream if usage.get("is_byok") else cost

    def _read_delta(self, delta: _Delta) -> bool:
        draft, text = self._draft, delta.content
        if isinstance(text, list):
            for part in text:
                draft.text.append(part.get("text") or "")
                draft.reasoning += [each.get("text") or "" for each in part.get("thinking") or ()]
        elif text:
            draft.text.append(text)
        if delta.refusal:
            self._refusal += delta.refusal
            draft.end("refusal", self._refusal)
        for annotation in delta.annotations or ():
            draft.cite(annotation.get("url_citation") or {})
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
