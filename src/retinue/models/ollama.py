"""Ollama's own chat API. Its OpenAI-compatible one cuts a long prompt without saying so."""

from collections.abc import Sequence
from typing import Any

import msgspec

from retinue.core.events import Item, Reply, ToolResult
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.framing import Lines
from retinue.models.protocol import CallDraft, Draft, ModelError, Prompt, present

Frames = Lines
OPTIONAL = {"think": r"does not support thinking|think value"}


def path(connection: Connection) -> str:
    return "/api/chat"


def encode(prompt: Prompt, connection: Connection) -> dict[str, Any]:
    if prompt.forces_call:
        raise ModelError("Ollama cannot make a model call a tool. Remove tool_choice.")
    settings, effort = prompt.settings, prompt.settings.reasoning_effort
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    tools = [{"type": "function", "function": tool} for tool in prompt.tools]
    options = {
        "num_ctx": connection.definition.context_tokens or connection.provider.context_tokens,
        "num_predict": settings.max_tokens,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "stop": settings.stop,
        "seed": settings.seed,
    }
    return present(
        {
            "model": connection.model,
            "messages": [
                *system,
                *prompt.prefix.messages(prompt.items, connection.origin, _messages),
            ],
            "tools": tools if tools and prompt.tool_choice != "none" else None,
            "format": prompt.output and prompt.output.schema,
            "think": False if effort == "none" else effort,
            "options": present(options),
            "truncate": False,
            "shift": False,
        }
    )


def _messages(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [present(_message(item)) for item in items]


def _message(item: Item) -> dict[str, Any]:
    if isinstance(item, Reply):
        calls = [
            {"function": {"name": c.name, "arguments": msgspec.Raw(c.arguments)}}
            for c in item.calls
        ]
        return {
            "role": "assistant",
            "content": item.text,
            "thinking": item.reasoning or None,
            "tool_calls": calls or None,
        }
    message = {
        "role": "user",
        "content": item.text,
        "images": [each.as_base64() for each in item.attachments] or None,
    }
    return (
        message | {"role": "tool", "tool_name": item.tool}
        if isinstance(item, ToolResult)
        else message
    )


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def read(self, data: bytes) -> bool:
        draft, event = self._draft, msgspec.json.decode(data)
        if event.get("error"):
            raise from_error(event["error"])
        message = event.get("message") or {}
        draft.text.append(message.get("content") or "")
        draft.reasoning.append(message.get("thinking") or "")
        for call in message.get("tool_calls") or ():
            arguments = msgspec.json.encode(call["function"].get("arguments") or {}).decode()
            draft.calls.append(CallDraft(call["function"]["name"], call.get("id"), [arguments]))
        if event.get("done"):
            draft.end(event.get("done_reason"))
            draft.finished = True
            draft.usage.input_tokens = event.get("prompt_eval_count") or 0
            draft.usage.output_tokens = event.get("eval_count") or 0
        return True
