"""Amazon Bedrock's `ConverseStream`."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from retinue.core.attachments import Attachment, content_hash
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.models import claude
from retinue.models.caching import SharedPart
from retinue.models.connection import Connection
from retinue.models.failures import from_error
from retinue.models.families import Family, nearest_effort
from retinue.models.protocol import (
    CallDraft,
    Draft,
    Malformed,
    Prompt,
    merged_turn,
    nonblank,
    present,
    wire_id,
)

OPTIONAL = {"additionalModelRequestFields.thinking.display": r"\bdisplay\b"}

Block = dict[str, Any]
_STATUS = {"throttlingException": 429, "validationException": 400}


def path(connection: Connection) -> str:
    return f"/model/{quote(connection.model, safe='')}/converse-stream"


def encode(prompt: Prompt, connection: Connection) -> dict[str, Any]:
    settings, family = prompt.settings, connection.family
    tools = _tools(prompt)
    marks = _cache_points(prompt, connection)
    encoder = partial(_messages, connection, bool(tools), marks)
    form = f"{connection.origin} {bool(tools)} {marks}"
    messages = prompt.prefix.messages(prompt.items, form, encoder)
    system: list[Block] = [{"text": part} for part in prompt.system_parts]
    if marks:
        users = [m["content"] for m in messages if isinstance(m, dict) and m["role"] == "user"]
        for blocks in filter(None, users[-2:] if family.maker == "anthropic" else ()):
            blocks += marks
        system[1:1] = marks if system else []  # after the fixed text
    chosen = claude.Sampling(
        settings.max_tokens or 0, None, None, settings.temperature, settings.top_p
    )
    own: Block = {"reasoning_effort": settings.reasoning_effort}
    if family.maker == "anthropic":
        chosen = claude.sampling(prompt, family)
        own = {
            "thinking": chosen.thinking,
            "output_config": chosen.effort and {"effort": chosen.effort},
        }
    elif family.maker == "amazon":
        effort = _nova_effort(settings.reasoning_effort, family)
        own = {"reasoningConfig": effort and {"type": "enabled", "maxReasoningEffort": effort}}
        if effort == "high":  # at which it rejects both
            chosen.temperature = chosen.top_p = None
    inference = {
        "maxTokens": chosen.max_tokens or None,
        "temperature": chosen.temperature,
        "topP": chosen.top_p,
        "stopSequences": settings.stop,
    }
    body = {
        "messages": messages,
        "system": system or None,
        "inferenceConfig": present(inference),
        "toolConfig": tools,
        "additionalModelRequestFields": present(own) or None,
    }
    if prompt.output:
        schema = {"name": "answer", "schema": msgspec.json.encode(prompt.output.schema).decode()}
        body["outputConfig"] = {
            "textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}
        }
    return present(body)


def _nova_effort(word: str | None, family: Family) -> str | None:
    if not word or word == "none" or family.thinking == "none":
        return None
    return nearest_effort(word, family.efforts)


def _cache_points(prompt: Prompt, connection: Connection) -> list[Block]:
    """The block that marks the end of a prefix, if the model takes one."""
    family = connection.family
    if not (connection.definition.cache_control and family.cache_marks) or family.maker == "openai":
        return []
    is_claude = family.maker == "anthropic"
    return [
        {"cachePoint": claude.cache_mark(prompt, "default") if is_claude else {"type": "default"}}
    ]


def _tools(prompt: Prompt) -> Block | None:
    """Converse cannot forbid calls. The loop drops those of a closing reply."""
    if not prompt.tools or prompt.settings.tool_choice == "none":
        return None
    tools = [
        {
            "toolSpec": {
                "name": t.name,
                "description": t.description or t.name,
                "inputSchema": {"json": t.parameters},
            }
        }
        for t in prompt.tools
    ]
    choice: Block = (
        {"any": {}} if prompt.tool_choice == "required" else {"tool": {"name": prompt.tool_choice}}
    )
    return present({"tools": tools, "toolChoice": choice if prompt.forces_call else None})


def _messages(
    connection: Connection, has_tools: bool, marks: list[Block], items: Sequence[Item]
) -> list[Block]:
    """A request with no tools may hold no calls, so there they become text."""
    messages: list[Block] = []
    ids: dict[str, str] = {}
    held: list[Block] = []
    for item in items:
        if isinstance(item, Reply):
            blocks = _assistant(item, item.origin == connection.origin, has_tools, ids)
            merged_turn(messages, "assistant", "content", blocks)
            continue
        text: Block = {"text": nonblank(item.text)}
        source = item.call_id if isinstance(item, ToolResult) else item.text
        held += [_attachment(each, f"{source} {n}") for n, each in enumerate(item.attachments)]
        if isinstance(item, ToolResult) and has_tools:
            text = {"toolResult": {"toolUseId": ids.pop(item.call_id), "content": [text]}}
        blocks = [text]
        if held and (isinstance(item, Message) or not ids):  # files follow the last result
            blocks, held = [text, *held, {"text": "The files are attached."}], []
        if isinstance(item, SharedPart):
            blocks += marks
        merged_turn(messages, "user", "content", blocks)
    return list(_with_results_apart(messages)) if connection.family.lone_results else messages


def _with_results_apart(messages: list[Block]) -> Iterator[Block]:
    """Roles must alternate, so a word from the model parts the results from what follows."""
    for message in messages:
        results = [block for block in message["content"] if "toolResult" in block]
        rest = [block for block in message["content"] if "toolResult" not in block]
        if results and rest:
            yield {"role": "user", "content": results}
            yield {"role": "assistant", "content": [{"text": "OK"}]}
            yield {"role": "user", "content": rest}
        else:
            yield message


def _attachment(each: Attachment, place: str) -> Block:
    source = {"bytes": each.as_base64()}
    if each.is_image:
        return {"image": {"format": each.media_type.removeprefix("image/"), "source": source}}
    words = re.findall(r"[A-Za-z0-9]+", each.name)[:8]  # names must be plain, and all different
    return {
        "document": {
            "format": "pdf",
            "name": " ".join([*words, content_hash(f"{each.hash} {place}".encode())[:8]]),
            "source": source,
        }
    }


def _assistant(
    reply: Reply, same_origin: bool, has_tools: bool, ids: dict[str, str]
) -> list[Block]:
    blocks: list[Block] = [{"text": reply.text}] if reply.text.strip() else []
    if reply.calls and not has_tools:
        return blocks + [{"text": f"[Called {c.name}({c.arguments})]"} for c in reply.calls]
    calls = []
    for call in reply.calls:
        id = ids[call.id] = wire_id(call, same_origin)
        calls.append(
            {"toolUse": {"toolUseId": id, "name": call.name, "input": msgspec.Raw(call.arguments)}}
        )
    if same_origin and reply.opaque:
        remaining = iter(calls)
        return [next(remaining) if "toolUse" in block else block for block in reply.opaque]
    return blocks + calls


class Frames:
    """AWS's binary event stream. Each event becomes `{its type: its payload}`."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            for message in self._buffer:
                kind = message.headers.get(":event-type") or message.headers.get(":exception-type")
                yield b'{"%s":%s}' % (
                    (kind or "unknownException").encode(),
                    message.payload or b"{}",
                )
        except ParserError as error:
            raise Malformed(f"the reply is malformed: {error}", transient=True) from None

    def rest(self) -> bytes:
        return b""


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._blocks: dict[int, dict[str, list[str]]] = {}
        self._calls: dict[int, CallDraft] = {}

    def read(self, data: bytes) -> bool:
        event = msgspec.json.decode(data)
        if "output" in event:
            for index, block in enumerate(event["output"]["message"]["content"]):
                self._read_block(index, block)
            event = {"messageStop": event, "metadata": event}
        for kind, payload in event.items():
            if kind.endswith("Exception"):
                raise from_error(payload, _STATUS.get(kind, 500))
            if kind in ("contentBlockStart", "contentBlockDelta"):
                self._read_block(
                    payload["contentBlockIndex"], payload.get("start") or payload.get("delta") or {}
                )
            elif kind == "messageStop":
                self._finish(payload.get("stopReason"))
            elif kind == "metadata":
                self._count(payload.get("usage") or {})
        return True

    def _count(self, usage: dict[str, Any]) -> None:
        draft = self._draft
        cached = draft.usage.cached_tokens = usage.get("cacheReadInputTokens", 0)
        written = draft.cache_write_tokens = usage.get("cacheWriteInputTokens", 0)
        draft.usage.input_tokens = usage.get("inputTokens", 0) + cached + written
        draft.usage.output_tokens = usage.get("outputTokens", 0)
        for write in usage.get("cacheDetails") or ():
            if write["ttl"] == "1h":
                draft.long_cache_write_tokens = write["inputTokens"]

    def _read_block(self, index: int, piece: Block) -> None:
        draft, parts = self._draft, self._blocks.setdefault(index, {})
        if text := piece.get("text"):
            draft.text.append(text)
            parts.setdefault("said", []).append(text)
        if thought := piece.get("reasoningContent"):
            thought = thought.get("reasoningText", thought)
            draft.reasoning.append(thought.get("text") or "")
            for key, value in thought.items():
                parts.setdefault(key, []).append(value or "")
        if use := piece.get("toolUse"):
            if index not in self._calls:
                self._calls[index] = CallDraft(use.get("name") or "", use.get("toolUseId"))
                draft.calls.append(self._calls[index])
            given = use.get("input", "")
            self._calls[index].arguments.append(
                given if isinstance(given, str) else msgspec.json.encode(given).decode()
            )

    def _finish(self, reason: str | None) -> None:
        self._draft.end(reason)
        self._draft.finished = True
        kept: list[Block] = []
        for index, parts in self._blocks.items():
            whole = {key: "".join(pieces) for key, pieces in parts.items()}
            if index in self._calls:
                kept.append({"toolUse": {}})
            elif whole.get("signature"):
                signed = {"text": whole.get("text", ""), "signature": whole["signature"]}
                kept.append({"reasoningContent": {"reasoningText": signed}})
            elif hidden := parts.get("redactedContent"):
                joined = b64encode(b"".join(map(b64decode, hidden))).decode()
                kept.append({"reasoningContent": {"redactedContent": joined}})
            elif whole.get("said", "").strip():
                kept.append({"text": whole["said"]})
        if any("reasoningContent" in block for block in kept):
            self._draft.opaque = kept
