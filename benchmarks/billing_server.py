"""A stand-in Anthropic server that bills requests by the published cache and batch rules.

    python billing_server.py PORT

POST /script takes the fields of `Script`, and empties the cache and the bill. A request with a
`lookup` tool calls it `steps` times and then answers, one with another tool delegates `children`
times and then answers, and one with none answers. GET /bill returns the counts since then.

A token is four bytes of JSON. The prefix is tools, system, messages. A `cache_control` mark stores
the prefix up to its block, if that has 1,024 tokens, and a request may have four marks. A hit is
sought up to 20 blocks before each mark. What a request stores can be read only once its response
has begun, and never within its own batch.
"""

import asyncio
import hashlib
import itertools
import json
import sys
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

MINIMUM, LOOKBACK, MARKS = 1024, 20, 4
PRICES = {"input_tokens": 1, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1}
"""In full-price input tokens."""
BATCH_PRICE, BATCH_SECONDS = 0.5, 2
DELEGATION = {"delegate", "spawn_worker"}

Json = dict[str, Any]
ids = itertools.count(100_000)


@dataclass
class Script:
    children: int = 0
    steps: int = 0
    first_byte_seconds: float = 0
    unacknowledged_batch: int = 0
    """The batch with this number, from 1, is made and billed, but its sender gets no answer."""


def blocks_of(body: Json) -> list[Json]:
    def listed(content: Any) -> list[Json]:
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        return list(content or [])

    blocks = [*body.get("tools", []), *listed(body.get("system"))]
    blocks += [block for message in body["messages"] for block in listed(message["content"])]
    if mark := body.get("cache_control"):
        blocks[-1] = blocks[-1] | {"cache_control": mark}
    return blocks


def input_usage(body: Json, cache: set[bytes]) -> tuple[dict[str, int], list[bytes]]:
    """The request's usage, and the prefixes that it stores."""
    digest, total = hashlib.sha256(body["model"].encode()), 0
    prefixes, marks = [], []
    for position, block in enumerate(blocks_of(body)):
        text = json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)
        digest.update(text.encode())
        total += len(text) // 4
        prefixes.append((digest.digest(), total))
        if block.get("cache_control"):
            marks.append(position)
    if len(marks) > MARKS:
        raise web.HTTPBadRequest(text=json.dumps({"error": {"message": "more than 4 cache marks"}}))
    sought = (prefixes[i] for mark in marks for i in range(max(0, mark - LOOKBACK), mark + 1))
    read = max((size for key, size in sought if key in cache), default=0)
    stored = [prefixes[mark] for mark in marks if prefixes[mark][1] >= MINIMUM]
    written = max((size for _, size in stored), default=read) - read
    usage = dict(zip(PRICES, (total - read - written, written, read), strict=True))
    return usage, [key for key, _ in stored]


def steps_taken(body: Json) -> int:
    return sum(message["role"] == "assistant" for message in body["messages"])


def content_for(body: Json, script: Script) -> list[Json]:
    tools = {tool["name"]: tool for tool in body.get("tools", [])}
    name = "lookup" if "lookup" in tools else next(iter(DELEGATION & set(tools)), None)
    steps, count = (script.steps, 1) if name == "lookup" else (1, script.children)
    if not name or steps_taken(body) >= steps:
        return [{"type": "text", "text": "word " * 100}]
    parameter = tools[name]["input_schema"]["required"][0]
    call = {"type": "tool_use", "name": name}
    return [
        call | {"id": f"toolu_{next(ids)}", "input": {parameter: f"item {next(ids)}"}}
        for _ in range(count)
    ]


def events_of(message: Json) -> list[Json]:
    events = [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events.append({"type": "message_delta", "delta": end, "usage": message["usage"]})
    return [*events, {"type": "message_stop"}]


@dataclass
class Batch:
    id: str
    created: float
    results: list[Json]

    def shown(self) -> Json:
        has_ended = time.time() > self.created + BATCH_SECONDS
        counts = dict.fromkeys(("processing", "succeeded", "errored", "expired", "canceled"), 0)
        return {
            "id": self.id,
            "created_at": datetime.fromtimestamp(self.created, UTC).isoformat(),
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": counts
            | {"succeeded" if has_ended else "processing": len(self.results)},
        }


class Provider:
    def __init__(self) -> None:
        self._begin(Script())

    def _begin(self, script: Script) -> None:
        self.script = script
        self.cache: set[bytes] = set()
        self.batches: dict[str, Batch] = {}
        self.asked: set[tuple[str, int]] = set()
        self.bill: Counter[str] = Counter()

    def _answer(self, body: Json, price: float) -> tuple[Json, list[bytes]]:
        """The reply, which is billed now, and the prefixes that it stores."""
        usage, stored = input_usage(body, self.cache)
        content = content_for(body, self.script)
        output = len(json.dumps(content)) // 4
        stop = "end_turn" if content[0]["type"] == "text" else "tool_use"
        if output > body["max_tokens"]:
            output, stop = body["max_tokens"], "max_tokens"
            content = [{"type": "text", "text": "word" * output}]
        task = [block.get("text") for block in blocks_of({"messages": body["messages"][:1]})]
        step = (str(task), steps_taken(body))
        self.bill.update(
            requests=1,
            repeated=int(step in self.asked),
            sent=sum(usage.values()),
            output=output,
            billed_input=price * sum(PRICES[kind] * count for kind, count in usage.items()),
            billed_output=price * output,
        )
        self.asked.add(step)
        message = {"id": f"msg_{next(ids)}", "type": "message", "role": "assistant"}
        message |= {"model": body["model"], "content": content, "stop_reason": stop}
        return message | {"stop_sequence": None, "usage": usage | {"output_tokens": output}}, stored

    async def messages(self, request: web.Request) -> web.Response:
        body, before = await request.json(), self.bill["first_bytes"]
        message, stored = self._answer(body, 1)
        await asyncio.sleep(self.script.first_byte_seconds)
        self.cache.update(stored)
        # The longest chain of requests in which each began after the last one's first byte.
        self.bill["first_bytes"] = max(self.bill["first_bytes"], before + 1)
        if not body.get("stream"):
            return web.json_response(message)
        events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events_of(message))
        return web.Response(text="".join(events), content_type="text/event-stream")

    async def create_batch(self, request: web.Request) -> web.Response:
        results, written = [], []
        for each in (await request.json())["requests"]:
            message, stored = self._answer(each["params"], BATCH_PRICE)
            result = {"type": "succeeded", "message": message}
            results.append({"custom_id": each["custom_id"], "result": result})
            written += stored
        self.cache.update(written)
        batch = Batch(f"msgbatch_{next(ids)}", time.time(), results)
        self.batches[batch.id] = batch
        self.bill.update(batches=1)
        if len(self.batches) == self.script.unacknowledged_batch:
            await asyncio.Future()
        return web.json_response(batch.shown())

    async def list_batches(self, _: web.Request) -> web.Response:
        shown = [batch.shown() for batch in reversed(self.batches.values())]
        return web.json_response({"data": shown, "has_more": False})

    async def read_batch(self, request: web.Request) -> web.Response:
        return web.json_response(self.batches[request.match_info["id"]].shown())

    async def read_results(self, request: web.Request) -> web.Response:
        results = self.batches[request.match_info["id"]].results
        return web.Response(text="\n".join(map(json.dumps, results)))

    async def set_script(self, request: web.Request) -> web.Response:
        self._begin(Script(**await request.json()))
        return web.json_response({})

    async def read_bill(self, _: web.Request) -> web.Response:
        return web.json_response(self.bill)


if __name__ == "__main__":
    provider, app = Provider(), web.Application(client_max_size=2**28)
    app.router.add_post("/v1/messages", provider.messages)
    app.router.add_post("/v1/messages/batches", provider.create_batch)
    app.router.add_get("/v1/messages/batches", provider.list_batches)
    app.router.add_get("/v1/messages/batches/{id}", provider.read_batch)
    app.router.add_get("/v1/messages/batches/{id}/results", provider.read_results)
    app.router.add_post("/script", provider.set_script)
    app.router.add_get("/bill", provider.read_bill)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, handler_cancellation=True)
