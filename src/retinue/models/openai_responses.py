"""The OpenAI Responses API, used without storage at the provider."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.models.failures import from_error
from retinue.models.protocol import CallDraft, Draft, ModelError, Request, present, wire_id
from retinue.models.providers import Connection

PATH = "/responses"


def encode(request: Request, connection: Connection) -> dict[str, Any]:
    settings, origin = request.settings, connection.origin
    effort = settings.reasoning_effort
    tools = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }
        for tool in request.tools
    ]
    return present(
        {
            "model": connection.model,
            "instructions": request.system or None,
            "input": request.prefix.messages(request.items, origin, partial(_input, origin)),
            "tools": tools or None,
            "tool_choice": "none" if tools and not request.may_call else None,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "max_output_tokens": settings.max_tokens,
            "reasoning": {"effort": effort, "summary": "auto"} if effort else None,
        }
    )


def _input(origin: str, history: Sequence[Item]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    for item in history:
        if isinstance(item, Message):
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
    images = [
        {"type": "input_image", "image_url": each.as_url(), "detail": "auto"}
        for each in item.attachments
    ]
    return [{"type": "input_text", "text": item.text}, *images]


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
            case "keepalive" | "ping" | "response.in_progress":
                return False
        return True

    def _finish(self, response: dict[str, Any]) -> None:
        draft = self._draft
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter":
            raise ModelError("the reply ended with content_filter")
        output = max(self._items, response.get("output") or [], key=len)
        draft.finished, draft.truncated = True, bool(reason)
        parts = [p for i in output if i["type"] == "message" for p in i.get("content") or ()]
        if not draft.text:
            draft.text += [part.get("text") or part.get("refusal") or "" for part in parts]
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


def _replayable(item: dict[str, Any]) -> dict[str, Any]:
    """A call keeps only its place, since its checked arguments are what must be sent back."""
    if item["type"] == "function_call":
        return present({"type": "function_call", "id": item.get("id")})
    return item
