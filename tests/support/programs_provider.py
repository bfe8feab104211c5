"""A model server for coding agents, whose requests carry prompts and reminders of their own.

The last `@@name` in a request's input picks `script[name]`, and the number of tool results after
it picks the step. So the server keeps no state, and parallel subagents cannot confuse it. A step
is text, a `call(...)`, a list of these, an aiohttp response, or a function of the `Asked` request.
"""

import inspect
import json
import re
from dataclasses import dataclass, field

from aiohttp import web

from support.provider import FORMATS, Provider

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Asked:
    body: dict
    headers: dict
    marker: str | None = None
    results: list = field(default_factory=list)

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def key(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        return headers.get("x-api-key") or headers["authorization"].removeprefix("Bearer ")


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content or ""


def _read(body, headers):
    asked = Asked(body, headers)
    for message in body.get("messages") or body["input"]:
        content, kind = message.get("content"), message.get("type", "")
        if kind.endswith("_call_output") or message.get("role") == "tool":
            asked.results.append(_text(message.get("output") or content))
        elif message.get("role") in ("user", "system") or kind == "agent_message":
            for part in content if isinstance(content, list) else [{"text": content}]:
                if part.get("type") == "tool_result":
                    asked.results.append(_text(part["content"]))
                elif markers := re.findall(r"@@(\w+)", json.dumps(part)):
                    asked.marker, asked.results = markers[-1], []
    return asked


def answer(asked):
    """A step that answers with what the tools returned."""
    return " | ".join(asked.results)


class ProgramsProvider(Provider):
    def __init__(self):
        super().__init__()
        self.headers = {}

    def asked(self, marker):
        return [asked for asked in self.requests if asked.marker == marker]

    async def _handle(self, request):
        format = request.path.rpartition("/")[2]
        if format not in FORMATS:
            return web.json_response({}, status=404)
        asked = _read(await request.json(), dict(request.headers))
        if format == "completions" and not asked.body.get("tools"):  # such as for a title
            asked.marker = None
        self.requests.append(asked)
        steps = self.script.get(asked.marker, ["no script"])
        reply = steps[min(len(asked.results), len(steps) - 1)]
        reply = reply(asked) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, web.StreamResponse):
            return reply
        parts = reply if isinstance(reply, list) else [reply]
        calls = [
            (f"id_{next(self._ids)}", part.tool, json.dumps(part.arguments))
            for part in parts
            if not isinstance(part, str)
        ]
        text = "".join(part for part in parts if isinstance(part, str))
        stream = "".join(map(_encoded, FORMATS[format](text, calls, INPUT_TOKENS)))
        stream = stream.replace('"msg_1"', f'"msg_{next(self._ids)}"')
        if format == "messages":
            stream = stream.replace('"model": "m"', f'"model": "{asked.body["model"]}"')
        # Codex takes the "namespace" of "namespace.tool" in a field of its own.
        stream = re.sub(r'"name": "(\w+)\.(\w+)"', r'"namespace": "\1", "name": "\2"', stream)
        return web.Response(text=stream, content_type="text/event-stream", headers=self.headers)


def _encoded(event):
    if isinstance(event, bytes):
        return event.decode()
    return (
        f"event: {event['type']}\n" if "type" in event else ""
    ) + f"data: {json.dumps(event)}\n\n"
