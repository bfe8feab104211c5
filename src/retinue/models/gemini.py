"""Gemini's `generateContent`, on Google's own API and on Vertex AI."""

import mimetypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from retinue.core.attachments import Attachment
from retinue.core.events import Call, Item, Message, Reply, ToolResult
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.families import budget_for, effort_for, nearest_effort
from retinue.models.framing import ServerSentEvents
from retinue.models.protocol import (
    CallDraft,
    Declined,
    Draft,
    Prompt,
    merged_turn,
    nonblank,
    present,
)

Frames = ServerSentEvents
OPTIONAL = {"generationConfig.thinkingConfig.includeThoughts": r"include_?thoughts"}

Part = dict[str, Any]
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
"""Google's signature for a call that another model made."""


def path(connection: Connection) -> str:
    publisher = "/publishers/google" if connection.provider.cloud else ""
    model = connection.model.removeprefix("models/")
    return f"{publisher}/models/{model}:streamGenerateContent?alt=sse"


def encode(prompt: Prompt, connection: Connection) -> dict[str, Any]:
    settings = prompt.settings
    functions = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": tool.parameters,
        }
        for tool in prompt.tools
    ]
    tools: list[Part] = [{"functionDeclarations": functions}] if functions else []
    if prompt.search:
        tools.append({"googleSearch": {}})
    modes = {"auto": None, "none": {"mode": "NONE"}, "required": {"mode": "ANY"}}
    mode = modes.get(
        prompt.tool_choice, {"mode": "ANY", "allowedFunctionNames": [prompt.tool_choice]}
    )
    generation = {
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "maxOutputTokens": settings.max_tokens,
        "stopSequences": settings.stop,
        "seed": settings.seed,
        "thinkingConfig": _thinking(prompt, connection),
        "responseMimeType": prompt.output and "application/json",
        "responseJsonSchema": prompt.output and prompt.output.schema,
    }
    return present(
        {
            "systemInstruction": {"parts": [{"text": prompt.system}]} if prompt.system else None,
            "contents": prompt.prefix.messages(
                prompt.items, connection.origin, partial(_contents, connection)
            ),
            "tools": tools or None,
            "toolConfig": {"functionCallingConfig": mode} if mode else None,
            "generationConfig": present(generation) or None,
        }
    )


def _thinking(prompt: Prompt, connection: Connection) -> Part | None:
    budget, effort = prompt.settings.thinking_tokens, prompt.settings.reasoning_effort
    if connection.family.thinking == "none" or not (budget or effort):
        return None
    level = nearest_effort(effort or effort_for(budget or 0), connection.family.efforts)
    if connection.family.thinking == "budget":
        tokens = budget or budget_for(level)
        return {"thinkingBudget": tokens, "includeThoughts": tokens > 0}
    return {"thinkingLevel": level.upper(), "includeThoughts": True}


def _contents(connection: Connection, items: Sequence[Item]) -> list[Part]:
    """The results of a step have a turn to themselves, so their files follow in the next."""
    contents: list[Part] = []
    ids: dict[str, str | None] = {}
    results: list[Part] = []
    held: list[Attachment] = []
    for item in items:
        if isinstance(item, ToolResult):
            response = {"error" if item.error else "output": item.text}
            answered = {"id": ids.pop(item.call_id), "name": item.tool, "response": response}
            results.append({"functionResponse": present(answered)})
            held += item.attachments
            if not ids:
                contents.append({"role": "user", "parts": results})
                if held:
                    contents.append(_user("Files from the tool results above:", held))
                results, held = [], []
        elif isinstance(item, Message):
            contents.append(_user(item.text, item.attachments))
        else:
            merged_turn(contents, "model", "parts", _model(item, connection, ids))
    return contents


def _user(text: str, attachments: Sequence[Attachment]) -> Part:
    return {"role": "user", "parts": [*map(_attachment, attachments), {"text": nonblank(text)}]}


def _attachment(each: Attachment) -> Part:
    if each.url:
        media_type = mimetypes.guess_type(each.url.partition("?")[0])[0] or "image/jpeg"
        return {"fileData": {"fileUri": each.url, "mimeType": media_type}}
    return {"inlineData": {"mimeType": each.media_type, "data": each.as_base64()}}


def _model(reply: Reply, connection: Connection, ids: dict[str, str | None]) -> list[Part]:
    """`opaque` holds each signature under its call's position, or under "text"."""
    same_origin = reply.origin == connection.origin
    signatures: dict[str, str] = (same_origin and reply.opaque) or {}
    parts = []
    if reply.text.strip():
        parts.append(present({"text": reply.text, "thoughtSignature": signatures.get("text")}))
    for position, call in enumerate(reply.calls):
        ids[call.id] = call.provider_id if same_origin else None
        unsigned = _UNSIGNED if position == 0 and connection.family.signs_calls else None
        parts.append(_call(call, ids[call.id], signatures.get(str(position), unsigned)))
    return parts


def _call(call: Call, id: str | None, signature: str | None) -> Part:
    function = present({"id": id, "name": call.name, "args": msgspec.Raw(call.arguments)})
    return present({"functionCall": function, "thoughtSignature": signature})


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def read(self, data: bytes) -> bool:
        draft, event = self._draft, msgspec.json.decode(data)
        if event.get("error"):
            raise from_error(event["error"])
        if usage := event.get("usageMetadata"):
            total = draft.usage
            total.input_tokens = usage.get("promptTokenCount", 0) + usage.get(
                "toolUsePromptTokenCount", 0
            )
            draft.reasoning_tokens = usage.get("thoughtsTokenCount", 0)
            total.output_tokens = usage.get("candidatesTokenCount", 0) + draft.reasoning_tokens
            total.cached_tokens = usage.get("cachedContentTokenCount", 0)
        feedback = event.get("promptFeedback") or {}
        if reason := feedback.get("blockReason"):
            said = feedback.get("blockReasonMessage", "")
            draft.fault = Declined(f"the prompt was blocked for {reason}. {said}".strip())
            draft.finished = True
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._read_part(part)
            grounding = candidate.get("groundingMetadata") or {}
            if queries := grounding.get("webSearchQueries"):
                draft.searches = len(set(queries) - {""})  # as Google bills them
            for source in grounding.get("groundingChunks") or ():
                draft.cite(source.get("web") or {})
            if reason := candidate.get("finishReason"):
                draft.end(reason, candidate.get("finishMessage"))
                draft.finished = True
        return True

    def _read_part(self, part: Part) -> None:
        draft, place = self._draft, "text"
        if call := part.get("functionCall"):
            place, arguments = str(len(draft.calls)), msgspec.json.encode(call.get("args") or {})
            draft.calls.append(
                CallDraft(call.get("name") or "", call.get("id"), [arguments.decode()])
            )
        elif text := part.get("text"):
            (draft.reasoning if part.get("thought") else draft.text).append(text)
        if signature := part.get("thoughtSignature"):
            draft.opaque = (draft.opaque or {}) | {place: signature}
