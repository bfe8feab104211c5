"""Anthropic's and OpenAI's batch APIs: sending a batch, following it and reading its results."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from retinue.models.connection import Connection
from retinue.models.failures import from_response
from retinue.models.protocol import MAX_REPLY_BYTES, BatchResult, ModelError

CLOCK_SECONDS = 900
"""How far the provider's clock may be behind this machine's."""
_encode = msgspec.json.encode


class Unsent(ModelError):
    """The provider has certainly not made the batch."""


class Missing(ModelError):
    """The provider shows this key no such batch, or no such results."""


class Progress(NamedTuple):
    has_ended: bool
    succeeded: int
    failed: int
    files: Sequence[str] = ()
    """The paths of its results."""
    faults: Sequence[tuple[int | None, str]] = ()
    """Why the whole batch was refused, each with the number of the request at fault, from 1."""


class Candidate(NamedTuple):
    id: str
    is_certain: bool


class BatchApi(ABC):
    """Every method raises `ModelError`, with no secret in it."""

    def __init__(
        self,
        connection: Connection,
        path: str,
        http: Callable[[], aiohttp.ClientSession],
        proxy: str | None,
    ) -> None:
        """`path` is where one request would be sent."""
        self._connection, self._path, self._http, self._proxy = connection, path, http, proxy
        self.model = connection.name
        self.key = (connection.name, connection.base_url, *connection.headers.values())
        """Requests with the same key can share a batch."""

    def key_digest(self, salt: str) -> str:
        return hashlib.sha256(_encode([salt, self.key])).hexdigest()[:16]

    @abstractmethod
    async def send(self, label: str, requests: Sequence[tuple[str, bytes]]) -> str:
        """Returns the provider's id for the batch. Each request has an id and a body."""

    @abstractmethod
    async def progress(self, id: str) -> Progress: ...

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    @abstractmethod
    async def candidates(self, label: str, size: int, since: float) -> list[Candidate]:
        """The batches that may be the one that was sent, when its id was lost."""

    @abstractmethod
    def _result(self, line: dict[str, Any]) -> BatchResult: ...

    async def results(self, progress: Progress) -> AsyncGenerator[tuple[str, BatchResult], None]:
        """Each with the id of its request, in no order."""
        for path in progress.files:
            async with self._response("GET", path) as response:
                async for line in _lines(response.content):
                    data = msgspec.json.decode(line)
                    yield data["custom_id"], self._result(data)

    async def _post(self, path: str) -> None:
        async with self._response("POST", path):
            pass

    async def _create(self, path: str, body: bytes) -> str:
        payload = aiohttp.BytesPayload(body, content_type="application/json")
        async with self._response("POST", path, payload, creates=True) as response:
            return str(msgspec.json.decode(await response.read())["id"])

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, body: Any = None, *, creates: bool = False, query: Any = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        connection = self._connection
        headers = {
            n: v for n, v in connection.headers.items() if n not in ("Accept", "Content-Type")
        }
        idle = connection.definition.idle_seconds
        is_refused = is_missing = False
        try:
            async with self._http().request(
                method,
                URL(connection.base_url + path).update_query(connection.query | (query or {})),
                data=body,
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=idle, sock_read=idle),
            ) as response:
                if response.status == 200:
                    yield response
                    return
                is_refused = response.status < 500 and response.status != 408
                is_missing = response.status in (404, 410)
                text = await response.content.read(2**16)
                failure = from_response(response.status, response.headers, text)
        except (aiohttp.ClientError, TimeoutError) as error:
            is_refused = isinstance(error, aiohttp.ClientConnectorError)
            failure = ModelError(f"the connection failed: {error!s}", transient=True)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            failure = ModelError(
                f"the answer about a batch is malformed: {error!r}", transient=True
            )
        kind = Unsent if creates and is_refused else Missing if is_missing else ModelError
        raise kind(connection.redact(str(failure)), transient=failure.transient, wait=failure.wait)

    async def _listed(self, path: str, cursor: str, since: float) -> list[dict[str, Any]]:
        """Batches are listed from the newest."""
        found: list[dict[str, Any]] = []
        while True:
            query = {"limit": "100"} | ({cursor: found[-1]["id"]} if found else {})
            async with self._response("GET", path, query=query) as response:
                page = msgspec.json.decode(await response.read())
                recent = [b for b in page["data"] if _time(b["created_at"]) > since - CLOCK_SECONDS]
            found += recent
            if not (recent and page.get("has_more")) or len(recent) < len(page["data"]):
                return found


class AnthropicBatches(BatchApi):
    _BATCHES = "/v1/messages/batches"

    async def send(self, label: str, requests: Sequence[tuple[str, bytes]]) -> str:
        listed = [{"custom_id": id, "params": msgspec.Raw(body)} for id, body in requests]
        return await self._create(self._BATCHES, _encode({"requests": listed}))

    async def progress(self, id: str) -> Progress:
        path = f"{self._BATCHES}/{quote(id, safe='')}"
        async with self._response("GET", path) as response:
            batch = msgspec.json.decode(await response.read())
            counts = batch["request_counts"]
            failed = counts["errored"] + counts["expired"] + counts["canceled"]
            has_ended = batch["processing_status"] == "ended"
            return Progress(has_ended, counts["succeeded"], failed, [f"{path}/results"])

    async def cancel(self, id: str) -> None:
        await self._post(f"{self._BATCHES}/{quote(id, safe='')}/cancel")

    async def candidates(self, label: str, size: int, since: float) -> list[Candidate]:
        """A batch has no label here, so only its results can tell."""
        return [
            Candidate(batch["id"], is_certain=False)
            for batch in await self._listed(self._BATCHES, "after_id", since)
            if sum(batch["request_counts"].values()) == size
        ]

    def _result(self, line: dict[str, Any]) -> BatchResult:
        result = line["result"]
        if result["type"] == "succeeded":
            return BatchResult(reply=result["message"])
        if result["type"] != "errored":
            return BatchResult.lost(f"the request in its batch was {result['type']}.")
        error = result["error"].get("error") or result["error"]
        is_invalid = error.get("type") == "invalid_request_error"
        return BatchResult(error=error, status=400 if is_invalid else None)


class OpenAIBatches(BatchApi):
    async def send(self, label: str, requests: Sequence[tuple[str, bytes]]) -> str:
        endpoint = f"/v1{self._path}"
        lines = (
            _encode({"custom_id": id, "method": "POST", "url": endpoint, "body": msgspec.Raw(body)})
            for id, body in requests
        )
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field(
            "file", b"\n".join(lines), filename=f"{label}.jsonl", content_type="application/jsonl"
        )
        try:
            async with self._response("POST", "/files", form) as response:
                file = msgspec.json.decode(await response.read())["id"]
        except ModelError as error:
            raise Unsent(str(error), transient=error.transient, wait=error.wait) from None
        batch = {"input_file_id": file, "endpoint": endpoint, "completion_window": "24h"}
        return await self._create("/batches", _encode(batch | {"metadata": {"retinue": label}}))

    async def progress(self, id: str) -> Progress:
        async with self._response("GET", f"/batches/{quote(id, safe='')}") as response:
            batch = msgspec.json.decode(await response.read())
            counts, errors = batch.get("request_counts") or {}, batch.get("errors") or {}
            files = filter(None, (batch.get("output_file_id"), batch.get("error_file_id")))
            faults = errors.get("data") or () if batch["status"] == "failed" else ()
            return Progress(
                batch["status"] in ("completed", "failed", "expired", "cancelled"),
                counts.get("completed", 0),
                counts.get("failed", 0),
                [f"/files/{quote(file, safe='')}/content" for file in files],
                [(fault.get("line"), str(fault.get("message"))) for fault in faults],
            )

    async def cancel(self, id: str) -> None:
        await self._post(f"/batches/{quote(id, safe='')}/cancel")

    async def candidates(self, label: str, size: int, since: float) -> list[Candidate]:
        return [
            Candidate(batch["id"], is_certain=True)
            for batch in await self._listed("/batches", "after", since)
            if (batch.get("metadata") or {}).get("retinue") == label
        ]

    def _result(self, line: dict[str, Any]) -> BatchResult:
        response = line.get("response") or {}
        status, body = response.get("status_code"), response.get("body") or {}
        if status == 200 and not body.get("error"):
            return BatchResult(reply=body)
        error = line.get("error") or body.get("error") or body
        return BatchResult(error=error, status=status if status != 200 else None)


def _time(created: str | float) -> float:
    return datetime.fromisoformat(created).timestamp() if isinstance(created, str) else created


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for chunk in stream.iter_any():
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in filter(bytearray.strip, lines):
                yield bytes(line)
        if len(pending) > MAX_REPLY_BYTES:
            raise ValueError(f"a reply passed the limit of {MAX_REPLY_BYTES // 2**20} MB")
    if pending.strip():
        yield bytes(pending)
