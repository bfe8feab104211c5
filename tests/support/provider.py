"""A scripted model server that speaks every wire format, and refuses what real ones do.

`provider.script[model]` is a list of replies, or a function of the `Seen` request that gives one.
A reply is text, a `call(...)`, a list of these, `Events(...)`, or an aiohttp response.
"""

import asyncio
import inspect
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import unquote

from aiohttp import web

from support.other_formats import READERS, WRITERS
from support.strictness import CHECKS

KEY = "sk-made-up-key-0123456789"


class Events(list):
    """Exactly these events. Bytes are sent as they are, and a number is a pause."""


@dataclass
class Seen:
    format: str
    body: dict
    headers: dict
    path: str
    system: str = ""
    tools: list = field(default_factory=list)
    said: list = field(default_factory=list)
    """The user messages."""
    results: list = field(default_factory=list)
    steps: int = 0
    """How many replies the history holds."""

    @property
    def model(self):
        return self.body.get("model") or unquote(re.search(r"/models?/([^/:]+)", self.path)[1])

    @property
    def task(self):
        return self.said[0]

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("contents") or self.body["input"]


def text_of(content):
    return (
        content if isinstance(content, str) else "".join(p.get("text", "") for p in content or [])
    )


def read(format, body, request):
    seen = Seen(format, body, dict(request.headers), request.raw_path)
    CHECKS[format](body, seen.model)
    if format in READERS:
        READERS[format](seen)
        return seen
    seen.system = text_of(body.get("system") or body.get("instructions"))
    seen.tools = [tool.get("function", tool).get("name") for tool in body.get("tools", [])]
    unanswered, replying = [], False
    for message in seen.messages:
        role, content = message.get("role"), message.get("content")
        blocks = content if isinstance(content, list) else []
        calls = [c["id"] for c in message.get("tool_calls", [])]
        calls += [b["id"] for b in blocks if b["type"] == "tool_use"]
        results = [(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]
        if message.get("type") == "function_call":
            calls = [message["call_id"]]
        elif message.get("type") == "function_call_output":
            results = [(message["call_id"], message["output"])]
        elif role == "tool":
            results = [(message["tool_call_id"], content)]
        for id, result in results:
            unanswered.remove(id)
            seen.results.append(text_of(result))
        mine = role == "assistant" or message.get("type") in ("function_call", "reasoning")
        seen.steps += mine and not replying
        assert not (unanswered and mine and not replying), "a call has no result"
        replying = mine
        unanswered += calls
        if role == "system":
            seen.system = text_of(content)
        elif role == "user" and text_of(content):
            assert not unanswered, "a call has no result"
            seen.said += [b["text"] for b in blocks if "text" in b] or [content]
    assert not unanswered, "a call has no result"
    return seen


def chunk(delta=None, finish=None, **more):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": choices,
    } | more


def chat_events(text, calls, tokens):
    yield chunk({"role": "assistant"})
    yield from (chunk({"content": piece}) for piece in (text[:3], text[3:]) if piece)
    for index, (id, name, arguments) in enumerate(calls):
        head = {
            "index": index,
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": ""},
        }
        yield chunk({"tool_calls": [head]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]})
    yield chunk(finish="tool_calls" if calls else "stop")
    yield chunk(
        choices=[],
        usage={"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10},
    )
    yield b"data: [DONE]\n\n"


def responses_events(text, calls, tokens, before=()):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    items = [*before, *([message | {"content": [part]}] if text else [])]
    items += [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": arguments,
        }
        for id, name, arguments in calls
    ]
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    yield {"type": "response.created", "response": response}
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = item | {"content": []} if item["type"] == "message" else item
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if item["type"] == "message":
            yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
            yield {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    yield {"type": "response.completed", "response": response | {"output": items, "usage": usage}}


def messages_events(text, calls, tokens, before=()):
    blocks = list(before)
    if text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}]))
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": arguments}]))
    usage = {"input_tokens": tokens, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


FORMATS = {
    "completions": chat_events,
    "responses": responses_events,
    "messages": messages_events,
} | WRITERS
ENDINGS = {
    "streamGenerateContent": "gemini",
    "converse-stream": "converse",
    "chat": "ollama",
    "streamRawPredict": "messages",
}


class Provider:
    def __init__(self):
        self.script, self.requests, self.errors = {}, [], []
        self._ids = itertools.count()

    def asked(self, model):
        return [seen for seen in self.requests if seen.model == model]

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**28)
        self._add_routes(app.router)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.environ = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        self.environ |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        return self

    def _add_routes(self, router):
        router.add_post("/{path:.*}", self._handle)

    def __exit__(self, *_):
        self._wait(self._runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        assert not self.errors, self.errors

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    async def _scripted(self, seen):
        self.requests.append(seen)
        script = self.script[seen.model]
        reply = script.pop(0) if isinstance(script, list) else script
        reply = reply(seen) if callable(reply) else reply
        return await reply if inspect.isawaitable(reply) else reply

    def _text_and_calls(self, reply):
        parts = reply if isinstance(reply, list) else [reply]
        calls = [
            (f"id_{next(self._ids)}", part.tool, json.dumps(part.arguments))
            for part in parts
            if not isinstance(part, str)
        ]
        return "".join(p for p in parts if isinstance(p, str)), calls

    async def _handle(self, request):
        ending, raw = re.split("[/:]", request.path)[-1], await request.read()
        format = ENDINGS.get(ending, ending)
        try:
            reply = await self._scripted(read(format, json.loads(raw), request))
        except Exception as error:
            self.errors.append(repr(error))
            return web.json_response({"error": {"message": repr(error)}}, status=400)
        if isinstance(reply, web.StreamResponse):
            return reply
        if not isinstance(reply, Events):
            reply = FORMATS[format](*self._text_and_calls(reply), len(raw) // 4)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in reply:
            if isinstance(event, float):
                await asyncio.sleep(event)
            elif isinstance(event, bytes):
                await response.write(event)
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return response


async def never(_):
    """A reply that does not come."""
    await asyncio.Event().wait()
