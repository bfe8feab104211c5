"""The OpenAI Responses API, used without storage at the provider."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from retinue.core.attachments import Attachment
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.models import openai_cache
from retinue.models.caching import SharedPart
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.families import effort_for
from retinue.models.framing import ServerSentEvents
from retinue.models.protocol import CallDraft, Draft, Prompt, present, wire_id

Frames = ServerSentEvents
OPTIONAL = {
    "include": r"\binclude\b|encrypted content is not supported",
    "reasoning.summary": r"reasoning.summar",
} | openai_cache.OPTIONAL


def path(connection: Connection) -> str:
    return "/responses"


def encode(request: Prompt, connection: Connection) -> dict[str, Any]:
    settings, origin = request.settings, connection.origin
    thinks, budget = connection.family.thinking != "none", settings.thinking_tokens
    effort = settings.reasoning_effort or (effort_for(budget) if budget else None)
    is_tuned = settings.temperature is not None or settings.top_p is not None
    samples = is_tuned and connection.family.samples_at(effort if thinks else None)
    tools: list[dict[str, Any]] = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }
        for tool in request.tools
    ]
    if request.search:
        tools.append({"type": "web_search"})
    choice: Any = request.tool_choice
    if choice not in ("auto", "none", "required"):
        choice = {"type": "function", "name": choice}
    output = request.output and {
        "type": "json_schema",
        "name": "answer",
        "schema": request.output.schema,
        "strict": True,
    }
    mark = openai_cache.mark(request, connection)
    items = request.prefix.messages(
        request.items, f"{origin} {mark}", partial(_input, origin, mark)
    )
    instructions = request.system
    if parts := openai_cache.system_parts(request, "input_text", mark):  # `instructions` takes none
        instructions, items = "", [{"role": "developer", "content": parts}, *items]
    return openai_cache.fields(request, connection) | present(
        {
            "model": connection.model,
            "instructions": instructions or None,
            "input": items,
            "tools": tools or None,
            "tool_choice": None if choice == "auto" else choice,
            "text": {"format": output} if output else None,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"] if thinks else None,
            "temperature": settings.temperature if samples else None,
            "top_p": settings.top_p if samples else None,
            "max_output_tokens": settings.max_tokens,
            "reasoning": {"effort": effort, "summary": "auto"} if effort and thinks else None,
        }
    )


def _input(origin: str, mark: dict[str, Any], history: Sequence[Item]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    for item in history:
        if isinstance(item, SharedPart) and mark:
            text = {"type": "input_text", "text": item.text} | mark
            items.append({"role": "user", "content": [*map(_attachment, item.attachments), text]})
        elif isinstance(item, Message):
            items.append({"role": "user", "content": _content(item)})
        elif isinstance(item, ToolResult):
            id = ids[item.call_id]
            items.append({"type": "function_call_output", "call_id": id, "output": _content(item)})
        else:
            items += _assistant(item, item.origin == origin, ids)
    return items


def _content(item: Message | ToolResult) -> Any:
    if not item.attachments:
        return item.text
    return [{"type": "input_text", "text": item.text}, *map(_attachment, item.attachments)]


def _attachment(each: Attachment) -> dict[str, Any]:
    if each.is_image:
        return {"type": "input_image", "image_url": each.as_url(), "detail": "auto"}
    return {"type": "input_file", "filename": each.name or "file.pdf", "file_data": each.as_url()}


def _assistant(reply: Reply, same_origin: bool, ids: dict[str, str]) -> list[dict[str, Any]]:
    calls = []
    for call in reply.calls:
        id = ids[call.id] = wire_id(call, same_origin)
        calls.append(
            {"type": "function_call", "call_id": id, "name": call.name, "arguments": call.arguments}
        )
    if same_origin and reply.opaque:
        remaining = iter(calls)
        return [i | next(remaining) if i["type"] == "function_call" else i for i in reply.opaque]
    return [{"role": "assistant", "content": reply.text}, *calls] if reply.text else calls


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._items: list[dict[str, Any]] = []

    def read(self, data: bytes) -> bool:
        if data == b"[DONE]":
            return False
        event = msgspec.json.decode(data)
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._draft.text.append(event.get("delta") or "")
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._draft.reasoning.append(event.get("delta") or "")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._finish(event["response"])
            case "response.failed":
                raise from_error(event["response"].get("error") or "the response failed")
            case "error":
                raise from_error(event.get("error") or event | {"type": None})
            case None if event.get("error"):
                raise from_error(event["error"])
            case None if event.get("object") == "response":
                self._finish(event)
            case "keepalive" | "ping" | "response.created" | "response.in_progress":
                return False
        return True

    def _finish(self, response: dict[str, Any]) -> None:
        draft = self._draft
        reason = (response.get("incomplete_details") or {}).get("reason")
        draft.end(reason)
        output = max(self._items, response.get("output") or [], key=len)
        draft.finished, draft.truncated = True, bool(reason)
        parts = [p for i in output if i["type"] == "message" for p in i.get("content") or ()]
        if not draft.text:
            draft.text += [part.get("text") or part.get("refusal") or "" for part in parts]
        if not draft.reasoning:
            items = [item for item in output if item["type"] == "reasoning"]
            thoughts = [
                p for i in items for p in (i.get("summary") or []) + (i.get("content") or [])
            ]
            draft.reasoning.append("\n\n".join(part.get("text") or "" for part in thoughts))
        for part in parts:
            if part.get("refusal"):
                draft.end("refusal", part["refusal"])
            for annotation in part.get("annotations") or ():
                draft.cite(annotation)
        actions = [i.get("action") or {} for i in output if i["type"] == "web_search_call"]
        draft.searches = sum(action.get("type", "search") == "search" for action in actions)
        draft.calls = [
            CallDraft(item.get("name") or "", item.get("call_id"), [item.get("arguments") or ""])
            for item in output
            if item["type"] == "function_call"
        ]
        while output and output[-1]["type"] == "reasoning":  # it is refused with nothing after it
            output.pop()
        if any(item["type"] == "reasoning" or item.get("phase") for item in output):
            draft.opaque = [_replayable(item) for item in output]
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        draft.usage.input_tokens = usage.get("input_tokens") or 0
        draft.usage.output_tokens = usage.get("output_tokens") or 0
        draft.usage.cached_tokens = details.get("cached_tokens") or 0
        draft.cache_write_tokens = details.get("cache_write_tokens") or 0
        draft.reasoning_tokens = (usage.get("output_tokens_details") or {}).get(
            "reasoning_tokens"
        ) or 0


def _replayable(item: dict[str, Any]) -> dict[str, Any]:
    """A call keeps only its place, since its checked arguments are what must be sent back."""
    if item["type"] == "function_call":
        return present({"type": "function_call", "id": item.get("id")})
    return item
