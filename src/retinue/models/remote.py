"""A model behind HTTP: one streamed request, with its timers, retried while that may help."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from retinue.core.events import Charged, Reply, Requested, Saved
from retinue.core.outcomes import Usage
from retinue.models.caching import with_shared_part_first
from retinue.models.connection import Connection
from retinue.models.endpoint import Endpoint
from retinue.models.failures import from_error, from_response
from retinue.models.files import fit_files
from retinue.models.fitting import Fitting
from retinue.models.framing import Frames, Surrogates, Whole
from retinue.models.prices import BATCH_PRICE, Tariff
from retinue.models.protocol import (
    MAX_REPLY_BYTES,
    BatchResult,
    ContextOverflow,
    Draft,
    Malformed,
    ModelError,
    Rejected,
    Request,
)
from retinue.models.providers import require_batches
from retinue.models.retries import with_retries
from retinue.models.schemas import Unwrapping
from retinue.models.stand_ins import require_allowed
from retinue.threads import in_thread

if TYPE_CHECKING:
    from retinue.models.batch_apis import BatchApi

LINGER_SECONDS = 3
_UNREADABLE = (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError)


class Reader(Protocol):
    def read(self, data: bytes) -> bool:
        """Take one event's data. Return whether it was progress, and not a keep-alive."""


_CODECS = {
    "chat": "openai_chat",
    "responses": "openai_responses",
    "messages": "anthropic_messages",
    "gemini": "gemini",
    "converse": "bedrock_converse",
    "ollama": "ollama",
}


def codec_of(connection: Connection) -> Any:
    """The module that speaks its provider's format."""
    return import_module(f"retinue.models.{_CODECS[connection.provider.format]}")


def proxy_for(url: URL) -> str | None:
    direct = url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host or "")
    return None if direct else getproxies().get(url.scheme)


class RemoteModel:
    def __init__(
        self,
        connection: Connection,
        endpoint: Endpoint,
        http: Callable[[], aiohttp.ClientSession],
        refused: set[str],
    ) -> None:
        """`refused` collects the optional fields that this model turns out not to take."""
        self._refused = refused
        self._connection, self._endpoint, self._http = connection, endpoint, http
        self._definition = connection.definition
        self._format = codec_of(connection)
        address = URL(
            connection.base_url + self._format.path(connection),
            encoded=connection.provider.format == "converse",
        )
        self._url = address.update_query(connection.query)
        self._proxy, self._headers = proxy_for(self._url), CIMultiDict(connection.headers)
        self._tariff = Tariff(self._definition, connection.provider.price_list)
        self.name = connection.name
        self.context_tokens = self._tariff.context_tokens or connection.provider.context_tokens
        self.priced = self._tariff.known
        self.settings = self._definition.settings

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return self._tariff.cost(Usage(input_tokens, output_tokens)) or 0

    async def reply(self, request: Request) -> Reply:
        require_allowed(self.name)
        request.settings = request.settings.over(self._definition.settings)
        files, connection = with_shared_part_first(request.items), self._connection
        if request.may_have_attachments:
            files = await fit_files(files, connection.family, connection.provider, self.name)
        fitting = Fitting(
            request, files, connection, self._format, self._refused, bool(request.batch)
        )
        if request.batch:  # which takes no slot, and whose room in the budgets is already its own
            attempt = partial(self._attempt, fitting)
            return await with_retries(connection, Endpoint(1), attempt, emit=request.emit)
        if not fitting.cache.prefixes:
            return await self._retried(fitting)
        life = request.settings.cache_life or "short"
        async with self._endpoint.cache.turn_to_send(fitting.cache.prefixes, life) as release:
            fitting.release_siblings = release
            return await self._retried(fitting)

    def _retried(self, fitting: Fitting) -> Awaitable[Reply]:
        request, attempt = fitting.request, partial(self._attempt, fitting)
        return with_retries(
            self._connection, self._endpoint, attempt, request.admit, request.emit, request.retries
        )

    async def _attempt(self, fitting: Fitting) -> Reply:
        while True:
            try:
                return await self._send(fitting)
            except ModelError as error:
                if isinstance(error, Rejected | ContextOverflow) and fitting.drop_limit(str(error)):
                    continue
                if not (isinstance(error, Rejected) and fitting.leave_out(str(error))):
                    fitting.release_siblings(False)
                    raise

    async def _send(self, fitting: Fitting) -> Reply:
        request = fitting.request
        payload, draft = fitting.payload(), Draft(request.emit)
        fitted = fitting.fitted
        draft.unwrapping = Unwrapping() if fitted.is_wrapped else None
        if request.emit:
            request.emit(Requested(draft.id, self.name))
        started = time.monotonic()
        try:
            if request.batch:
                result, fitted = await request.batch.deliver(self.batch_api(), payload, fitted)
                started, draft.batched = time.monotonic(), True  # the wait is no part of its work
                self._read_result(result, draft)
            else:
                await self._exchange(payload, draft, fitting)
            self._price(draft, len(payload) // 4)
            if draft.fault:
                self._charge(request, draft)
                raise draft.fault
        except BaseException as error:
            draft.withdraw()
            is_stopped = isinstance(error, asyncio.CancelledError | TimeoutError)
            if draft.accepted and error is not draft.fault and (is_stopped or draft.has_output):
                self._price_unfinished(draft, request.input_tokens or len(payload) // 4)
                self._charge(request, draft)
            raise
        if fitted.is_wrapped and fitting.output:
            draft.unwrap(fitting.output)
        if request.search and draft.sources:
            draft.list_sources()
        draft.flush()
        reply = draft.reply(self.name, self._connection.origin, time.monotonic() - started)
        reply.bound_to = fitted.bound_to if reply.opaque else ""
        reply.left_out, reply.output_limit = fitted.left_out, fitted.output_limit
        return reply

    def batch_api(self) -> "BatchApi":
        from retinue.models.batch_apis import AnthropicBatches, OpenAIBatches

        require_batches(self.name)
        api = AnthropicBatches if self._connection.provider.format == "messages" else OpenAIBatches
        return api(self._connection, self._format.path(self._connection), self._http, self._proxy)

    def _read_result(self, result: BatchResult, draft: Draft) -> None:
        if result.failure:
            raise ModelError(result.failure, transient=result.transient, wait=result.wait)
        if result.reply is None:
            raise from_error(result.error, result.status)
        try:
            self._format.Reader(draft).read(msgspec.json.encode(result.reply))
        except _UNREADABLE as error:
            raise Malformed(f"the reply is malformed: {error!r}", transient=True) from None
        if not draft.finished:
            raise Malformed("the batch holds no whole reply.", transient=True)

    def _charge(self, request: Request, draft: Draft) -> None:
        if request.charge:
            request.charge(Charged.for_reply(draft.reply(self.name, "", 0)))

    def _price_unfinished(self, draft: Draft, input_estimate: int) -> None:
        """Most providers count only at the end, and none has yet counted all the output."""
        if draft.usage.tokens:
            draft.usage.output_tokens = max(draft.usage.output_tokens, draft.estimate_output())
        self._price(draft, input_estimate)

    def _price(self, draft: Draft, input_estimate: int) -> None:
        usage = draft.usage
        if not usage.tokens:  # the server reported none, and budgets must still bind
            usage.input_tokens, usage.output_tokens = input_estimate, draft.estimate_output()
        cost = self._tariff.cost(usage, draft.cache_write_tokens, draft.long_cache_write_tokens)
        if cost is not None and (usage.cached_tokens or draft.cache_write_tokens):
            uncached = self._tariff.cost(Usage(usage.input_tokens, usage.output_tokens)) or 0
            draft.saved = Saved(cache=uncached - cost)
        if cost is not None and draft.batched:
            draft.saved = Saved(draft.saved.cache if draft.saved else 0, cost * (1 - BATCH_PRICE))
            cost *= BATCH_PRICE
        is_billed = usage.usd is not None and self._connection.prefix == "openrouter"
        if self._definition.price or not is_billed:
            usage.usd = cost
            if draft.searches and usage.usd is not None:
                fees = draft.searches if self._connection.family.bills_each_search else 1
                usage.usd += self._tariff.search_cost(fees)

    async def _exchange(self, payload: bytes, draft: Draft, fitting: Fitting) -> None:
        headers, seconds = self._headers, fitting.request.seconds or float("inf")
        if account := self._connection.account:
            headers = headers.copy()
            headers.update(await in_thread(partial(account.sign, str(self._url), payload)))
        watch = _Watch(self._definition.idle_seconds, self._definition.stall_seconds, seconds)
        response = None
        try:
            async with watch.timeout:
                response = await self._http().post(
                    self._url,
                    data=aiohttp.BytesPayload(payload, content_type="application/json"),
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
                if response.status != 200:
                    body = await _read_some(response.content, 2**16)
                    raise from_response(response.status, response.headers, body)
                draft.accepted = True
                await self._read_stream(response.content, draft, watch, fitting)
        except TimeoutError:
            if not (cause := watch.cause):
                raise
            if not draft.finished:
                raise ModelError(cause, transient=True) from None
        except aiohttp.ClientError as error:
            if not draft.finished:
                transient = not isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
                cause = (
                    error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
                )
                raise ModelError(f"the connection failed: {cause}", transient=transient) from None
        except _UNREADABLE as error:
            raise Malformed(f"the reply is malformed: {error!r}", transient=True) from None
        finally:
            watch.stop()
            if response is not None:
                response.release()

    async def _read_stream(
        self, stream: aiohttp.StreamReader, draft: Draft, watch: "_Watch", fitting: Fitting
    ) -> None:
        reader: Reader = self._format.Reader(draft)
        frames: Frames | None = None
        size, surrogates, format = 0, Surrogates(), self._connection.provider.format
        while chunk := await stream.readany():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise ModelError(f"the reply passed the limit of {MAX_REPLY_BYTES // 2**20} MB.")
            if not frames:
                is_whole = chunk.lstrip().startswith(b"{") and format != "ollama"
                frames = Whole() if is_whole else self._format.Frames()
            assert frames
            progress = isinstance(frames, Whole)
            events = list(frames.feed(chunk))
            progress |= _read_events(events, reader, surrogates)
            has_begun = bool(events) and format != "responses"  # whose come early
            if progress or has_begun:
                fitting.release_siblings(True)
            draft.flush()
            watch.heard(progress)
            if stream.at_eof():
                break
            if draft.finished:
                watch.hurry()
        if frames and (rest := frames.rest()):
            _read_events([rest], reader, surrogates)
        fitting.release_siblings(draft.finished)
        if not draft.finished:
            raise ModelError("the stream ended before the reply did.", transient=True)


def _read_events(events: Iterable[bytes], reader: Reader, surrogates: Surrogates) -> bool:
    """Returns whether any was progress."""
    progress, read = False, reader.read
    for data in events:
        try:
            if data and data != b"null" and read(data):
                progress = True
        except msgspec.DecodeError:
            progress |= read(surrogates.mend(data))
    return progress


class _Watch:
    """One timer for three deadlines: the last byte, the last progress and the whole attempt."""

    def __init__(self, idle: float, stall: float, total: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle, self._stall = idle, stall
        self._heard = self._moved = self._loop.time()
        self._end = self._heard + total
        self.timeout = asyncio.timeout(None)
        self.cause = ""
        self._timer = self._loop.call_later(min(idle, stall, total), self._check)

    def heard(self, progress: bool) -> None:
        self._heard = self._loop.time()
        if progress:
            self._moved = self._heard

    def hurry(self) -> None:
        """Only the usage is still to come, and some servers never close the stream."""
        if self._stall > LINGER_SECONDS:
            self._stall = LINGER_SECONDS
            self._timer.cancel()
            self._check()

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        due, cause = min(
            (self._end, ""),
            (self._heard + self._idle, f"no bytes arrived for {self._idle:g} s."),
            (self._moved + self._stall, f"only keep-alives arrived for {self._stall:g} s."),
        )
        if due > self._loop.time():
            self._timer = self._loop.call_at(due, self._check)
        else:
            self.cause = cause
            self.timeout.reschedule(0)


async def _read_some(stream: aiohttp.StreamReader, limit: int) -> bytes:
    try:
        return await stream.readexactly(limit)
    except asyncio.IncompleteReadError as short:
        return short.partial
