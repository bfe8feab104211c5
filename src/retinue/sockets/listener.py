"""Operations over HTTP on a Unix socket, for the daemon and for sessions' processes."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web

from retinue.core.values import storable
from retinue.errors import Refused, RetinueError, Unauthorized
from retinue.host.access import Access
from retinue.host.host import Host
from retinue.service.callers import SessionCaller
from retinue.service.table import parse_request, perform
from retinue.sockets.address import PATH

logger = logging.getLogger("retinue")

MAX_BODY_BYTES = 128 * 2**20
BACKLOG = 4096

Handler = Callable[[str, Any, Mapping[str, str]], Awaitable[Any]]
"""Takes an operation's name, its data and the request's headers."""


@asynccontextmanager
async def listening(listener: socket.socket, handler: Handler) -> AsyncIterator[asyncio.Server]:
    """A request is cancelled when its client goes. Closing the server refuses only new ones."""

    async def respond(request: web.BaseRequest) -> web.Response:
        try:
            data = await _body(request)
            answer = await handler(request.path.removeprefix(PATH), data, request.headers)
            status = 200
        except RetinueError as error:
            status, answer = 400, {"code": error.code, "detail": storable(str(error))}
        except Exception as error:
            logger.exception("%s failed", request.path)
            status, answer = 500, {"code": "INTERNAL_ERROR", "detail": repr(error)}
        body = msgspec.json.encode(answer)
        return web.Response(body=body, status=status, content_type="application/json")

    protocol = web.Server(respond, handler_cancellation=True, access_log=None)
    loop = asyncio.get_running_loop()
    server = await loop.create_unix_server(protocol, sock=listener, backlog=BACKLOG)
    try:
        yield server
    finally:
        server.close()
        protocol.pre_shutdown()
        await protocol.shutdown(0.1)


@asynccontextmanager
async def serving_sessions(
    host: Host, listener: socket.socket, accesses: Mapping[str, Access]
) -> AsyncIterator[None]:
    """`accesses` holds the turns that run now, by credential."""

    async def handle(name: str, data: Any, headers: Mapping[str, str]) -> Any:
        access = accesses.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if not access:
            raise Unauthorized("this session's turn has ended.")
        task = asyncio.current_task()
        assert task
        access.requests.add(task)
        try:
            return await perform(SessionCaller(host, access), parse_request(name, data))
        finally:
            access.requests.discard(task)

    async with listening(listener, handle):
        yield


async def _body(request: web.BaseRequest) -> Any:
    if not 0 < (size := request.content_length or 0) <= MAX_BODY_BYTES:
        raise Refused(f"a request needs a body of at most {MAX_BODY_BYTES // 2**20} MB.")
    try:
        return msgspec.json.decode(await request.content.readexactly(size))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"the body is not JSON: {error}.", code="INVALID_REQUEST") from None
