"""The scripted model server, with Anthropic's and OpenAI's batch APIs.

A batch is answered from the same scripts when it is next looked at, unless `holds` is set. A script
may also give `EXPIRED`, or `Failed(status, message)`.
"""

import inspect
import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from support.provider import Provider, read, responses_events

EXPIRED, CANCELLED = "(expired)", "(cancelled)"
FORMAT_OF = {"/v1/responses": "responses", "/v1/chat/completions": "completions"}


@dataclass
class Failed:
    status: int
    message: str


@dataclass
class Batch:
    id: str
    format: str
    requests: dict
    """What was seen of each, by its id."""
    fields: dict = field(default_factory=dict)
    created: float = field(default_factory=time.time)
    cancelled: bool = False
    results: dict | None = None


class BatchProvider(Provider):
    def __init__(self):
        super().__init__()
        self.batches, self.files, self.posted = [], {}, []
        self.holds = False
        self.before_creating = self.after_creating = self.before_reading = lambda: None
        """Each may give a response, which is then sent in place of the usual one."""

    def _add_routes(self, router):
        for base in ("/v1/messages/batches", "/v1/batches"):
            router.add_post(base, self._create)
            router.add_get(base, self._list)
            router.add_get(base + "/{id}", self._retrieve)
            router.add_post(base + "/{id}/cancel", self._cancel)
        router.add_get("/v1/messages/batches/{id}/results", self._results)
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{kind:output|error}-{id}/content", self._results)
        super()._add_routes(router)

    async def _upload(self, request):
        form, id = await request.post(), f"file-{len(self.files)}"
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        with form["file"].file as file:
            self.files[id] = [json.loads(line) for line in file.read().splitlines()]
        return web.json_response({"id": id, "object": "file"})

    async def _create(self, request):
        if (response := await _called(self.before_creating)) is not None:
            return response
        body = await request.json()
        self.posted.append(body)
        if "requests" in body:
            format, listed = "messages", [(r["custom_id"], r["params"]) for r in body["requests"]]
        else:
            format, lines = FORMAT_OF[body["endpoint"]], self.files[body["input_file_id"]]
            assert {(line["method"], line["url"]) for line in lines} == {("POST", body["endpoint"])}
            listed = [(line["custom_id"], line["body"]) for line in lines]
        assert all(re.fullmatch(r"[\w-]{1,64}", id) for id, _ in listed)
        assert not any(each.keys() & {"stream", "stream_options"} for _, each in listed)
        seen = {id: read(format, each, request) for id, each in listed}
        assert len(seen) == len(listed)
        self.batches.append(batch := Batch(f"batch_{len(self.batches)}", format, seen, body))
        response = await _called(self.after_creating)
        return web.json_response(self._shown(batch)) if response is None else response

    async def _list(self, request):
        shown = [self._shown(batch) for batch in reversed(self.batches)]
        after = request.query.get("after") or request.query.get("after_id")
        start = [each["id"] for each in shown].index(after) + 1 if after else 0
        return web.json_response({"data": shown[start:][:2], "has_more": len(shown) > start + 2})

    async def _retrieve(self, request):
        if (response := await _called(self.before_reading)) is not None:
            return response
        batch = self._named(request)
        if batch.results is None and (batch.cancelled or not self.holds):
            batch.results = {
                id: CANCELLED if batch.cancelled else await self._answer(seen)
                for id, seen in batch.requests.items()
            }
        return web.json_response(self._shown(batch))

    async def _cancel(self, request):
        self._named(request).cancelled = True
        return web.json_response(self._shown(self._named(request)))

    async def _results(self, request):
        batch, kind = self._named(request), request.match_info.get("kind")
        line = _anthropic_line if batch.format == "messages" else _openai_line
        lines = [
            json.dumps(line(id, result))
            for id, result in reversed(batch.results.items())
            if kind in (None, "output" if isinstance(result, dict) else "error")
        ]
        return web.Response(text="\n".join(lines) + "\n")

    def _named(self, request):
        return next(batch for batch in self.batches if batch.id == request.match_info["id"])

    async def _answer(self, seen):
        reply = await self._scripted(seen)
        if reply == EXPIRED or isinstance(reply, Failed):
            return reply
        return WHOLE[seen.format](*self._text_and_calls(reply))

    def _shown(self, batch):
        results, ended = list((batch.results or {}).values()), batch.results is not None
        good = sum(isinstance(result, dict) for result in results)
        if batch.format != "messages":
            status = (
                ("cancelling", "cancelled") if batch.cancelled else ("in_progress", "completed")
            )
            counts = {
                "total": len(batch.requests),
                "completed": good,
                "failed": len(results) - good,
            }
            return batch.fields | {
                "id": batch.id,
                "object": "batch",
                "created_at": int(batch.created),
                "status": status[ended],
                "request_counts": counts,
                "output_file_id": f"output-{batch.id}" if good else None,
                "error_file_id": f"error-{batch.id}" if good < len(results) else None,
            }
        created = datetime.fromtimestamp(batch.created, UTC).isoformat().replace("+00:00", "Z")
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": created,
            "expires_at": created,
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": {
                "processing": len(batch.requests) - len(results),
                "succeeded": good,
                "errored": sum(isinstance(result, Failed) for result in results),
                "expired": results.count(EXPIRED),
                "canceled": results.count(CANCELLED),
            },
            "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if ended else None,
        }


async def _called(hook):
    result = hook()
    return await result if inspect.isawaitable(result) else result


def _anthropic_line(id, result):
    if isinstance(result, dict):
        return {"custom_id": id, "result": {"type": "succeeded", "message": result}}
    if isinstance(result, Failed):
        type = "invalid_request_error" if result.status == 400 else "api_error"
        error = {"type": "error", "error": {"type": type, "message": result.message}}
        return {"custom_id": id, "result": {"type": "errored", "error": error}}
    return {"custom_id": id, "result": {"type": "expired" if result == EXPIRED else "canceled"}}


def _openai_line(id, result):
    line = {"id": f"batch_req_{id}", "custom_id": id, "response": None, "error": None}
    if isinstance(result, dict):
        return line | {"response": {"status_code": 200, "body": result}}
    if isinstance(result, Failed):
        body = {"error": {"message": result.message}}
        return line | {"response": {"status_code": result.status, "body": body}}
    code = "batch_expired" if result == EXPIRED else "batch_cancelled"
    return line | {"error": {"code": code, "message": "It was not run."}}


def _message(text, calls):
    content = [{"type": "text", "text": text}] if text else []
    content += [
        {"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in calls
    ]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 100, "output_tokens": 10}
    stop = "tool_use" if calls else "end_turn"
    return message | {"content": content, "stop_reason": stop, "usage": usage}


def _completion(text, calls):
    calls = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls
    ]
    message = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    completion = {"id": "c", "object": "chat.completion", "created": 1, "model": "m"}
    return completion | {"choices": [choice], "usage": usage}


WHOLE = {
    "messages": _message,
    "completions": _completion,
    "responses": lambda text, calls: [*responses_events(text, calls, 100)][-1]["response"],
}
"""Every reply has 100 tokens of input and 10 of output."""
