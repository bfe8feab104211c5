"""Tool calls for the embedded model: described in its prompt, and enforced by a grammar.

Small models misname arguments. Under the grammar a call can only name an offered tool, with
arguments that fit that tool's schema.
"""

import json
from typing import Any

from retinue.core.events import Message, ToolResult
from retinue.models.protocol import CallDraft, Draft, Request

OPEN, CLOSE = "<tool_call>", "</tool_call>"
MAX_CALLS = 4

_INSTRUCTIONS = """\
You have access to the following tools:
<tools>{tools}</tools>

To use tools, reply in exactly this format, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>"""
_AFTER_RESULTS = "\nThe tool has answered. Now write your answer to my request, in plain sentences."


def messages(request: Request) -> list[dict[str, str]]:
    system = [request.system] if request.system else []
    if request.tools:
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        ]
        system.append(_INSTRUCTIONS.format(tools=json.dumps(tools, ensure_ascii=False)))
    chat = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    for item in request.items:
        role, text = "user", item.text
        if isinstance(item, ToolResult):
            text = f"<tool_response>{item.text}</tool_response>"
        elif not isinstance(item, Message):
            role = "assistant"
            calls = [f'{{"name": "{c.name}", "arguments": {c.arguments}}}' for c in item.calls]
            text += f"{OPEN}[{', '.join(calls)}]{CLOSE}" if calls else ""
        if chat and chat[-1]["role"] == role:
            chat[-1]["content"] += f"\n{text}"
        else:
            chat.append({"role": role, "content": text})
    if request.items and isinstance(request.items[-1], ToolResult):
        chat[-1]["content"] += _AFTER_RESULTS
    return chat


def grammar(request: Request) -> str | None:
    """In llguidance's Lark dialect."""
    if not request.tools and not request.output_schema:
        return None
    choice = request.tool_choice()
    answer = _json(request.output_schema) if request.output_schema else r"/[^<\[{\s](.|\n)*/"
    if not request.tools or choice == "none":
        return f"start: {answer}"
    offered = (
        n for n, tool in enumerate(request.tools) if choice in ("auto", "required", tool.name)
    )
    calls = " | ".join(f"call{position}" for position in offered)
    unforced = "answer | " if choice == "auto" else ""
    rules = [
        f'start: {unforced}"{OPEN}[" call (", " call){{0,{MAX_CALLS - 1}}} "]{CLOSE}"',
        f"answer: {answer}",
        f"call: {calls}",
    ]
    for position, tool in enumerate(request.tools):
        head = json.dumps(f'{{"name": "{tool.name}", "arguments": ')
        rules.append(f'call{position}: {head} arguments{position} "}}"')
        rules.append(f"arguments{position}: {_json(tool.parameters)}")
    return "\n".join(rules)


def _json(schema: dict[str, Any]) -> str:
    layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return "%json " + json.dumps(closed | schema | {"x-guidance": layout | {"lenient": True}})


def may_be_call(text: str) -> bool:
    return OPEN.startswith(text[: len(OPEN)])


def read_calls(text: str, draft: Draft) -> None:
    try:
        calls = json.loads(text.removeprefix(OPEN).removesuffix(CLOSE))
        drafts = {json.dumps(call): call for call in calls}.values()  # small models stutter
        draft.calls = [
            CallDraft(call["name"], None, [json.dumps(call["arguments"], ensure_ascii=False)])
            for call in drafts
        ]
    except (ValueError, LookupError, TypeError):
        name = text.partition('"name": "')[2].partition('"')[0]
        if name:
            draft.calls = [CallDraft(name, None, [text])]
        else:
            draft.text.append(text)
