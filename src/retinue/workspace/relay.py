"""A loopback address that stands for a remote one, so that a process never holds its key."""

import hmac
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from yarl import URL

from retinue.models.pool import ModelPool
from retinue.models.remote import proxy_for
from retinue.workspace.vaults import guard_keys

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_PER_HOP = ("host", "connection", "keep-alive", "transfer-encoding", "upgrade", "accept-encoding")
_NOT_RETURNED = (*_PER_HOP, "content-length", "content-encoding", "set-cookie")


@dataclass(frozen=True)
class Relay:
    url: str
    """Use it in place of the remote address."""
    port: int
    """For `ports=` of the process."""
    key: str = field(repr=False)
    """The placeholder, accepted as a bearer token or an API key. It is worthless elsewhere."""


@asynccontextmanager
async def relay(pool: ModelPool, url: str, headers: Mapping[str, str]) -> AsyncIterator[Relay]:
    """Pass requests on to `url` and the paths below it, with `headers` in place of the key.

    Replies are streamed back without our secrets. Redirects are returned and not followed.
    """
    remote, key = URL(url), f"sk-relay-{secrets.token_hex(16)}"
    base, added = remote.raw_path.rstrip("/"), {n.lower(): v for n, v in headers.items()}
    guard_keys(pool, headers)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        given = (request.headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS)
        if not any(
            hmac.compare_digest(each.encode(errors="replace"), key.encode()) for each in given
        ):
            return _refusal(401, "this is not the key that Retinue gave the process.")
        path = request.rel_url.raw_path
        steps = unquote(path).replace("\\", "/").split("/")
        if not f"{path}/".startswith(f"{base}/") or ".." in steps:
            return _refusal(403, f"only paths below {base}/ are passed on.")
        query = "&".join(filter(None, (request.rel_url.raw_query_string, remote.raw_query_string)))
        target = URL(f"{remote.origin()}{path}{'?' if query else ''}{query}", encoded=True)
        dropped = (*_PER_HOP, *_KEY_HEADERS)
        kept = {n.lower(): v for n, v in request.headers.items() if n.lower() not in dropped}
        try:
            upstream = await pool.http().request(
                request.method,
                target,
                headers=kept | added,
                data=request.content if request.body_exists else None,
                proxy=proxy_for(target),
                allow_redirects=False,
            )
        except aiohttp.ClientError as error:
            return _refusal(502, pool.redact(f"{remote.host} could not be reached: {error}"))
        async with upstream:
            return await _stream_back(pool, upstream, request)

    server = web.Server(handle, access_log=None, handler_cancellation=True, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        port = runner.addresses[0][1]
        path = remote.raw_path if base else ""
        yield Relay(f"http://127.0.0.1:{port}{path}", port, key)
    finally:
        await runner.cleanup()


async def _stream_back(
    pool: ModelPool, upstream: aiohttp.ClientResponse, request: web.BaseRequest
) -> web.StreamResponse:
    returned = upstream.headers.items()
    response = web.StreamResponse(
        status=upstream.status,
        headers=[(n, pool.redact(v)) for n, v in returned if n.lower() not in _NOT_RETURNED],
    )

    def clean(data: bytes) -> bytes:
        return pool.redact(data.decode("latin-1")).encode("latin-1")

    try:
        await response.prepare(request)
        held = bytearray()
        async for chunk in upstream.content.iter_any():  # by whole lines, which hold whole secrets
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                await response.write(clean(bytes(held) + lines + newline))
                held.clear()
            held += rest
        await response.write_eof(clean(bytes(held)))
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:  # so that a cut reply does not look complete
            request.transport.abort()
    return response


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"type": "relay_error", "message": message}}, status=status)
