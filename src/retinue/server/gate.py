"""What every request passes first: its path's spelling, its token and the limits on its body."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.errors import RetinueError, Unauthorized
from retinue.server.problems import problem, problem_of
from retinue.service.callers import TokenCaller

PREFIX = "/api/v1"
PUBLIC = (f"{PREFIX}/health", f"{PREFIX}/openapi.json")
MAX_BODY_BYTES = 32 * 2**20
MAX_JSON_DEPTH = 40
MAX_JSON_VALUES = 200_000

Identify = Callable[[str], Awaitable[TokenCaller | None]]

_SPELLINGS = re.compile(r"^(?:/api)?/v1/(schemas\b)?|^/(?=(?:health|metrics|openapi\.json)$)")
_TAKEN_AS_JSON = ("", "application/x-www-form-urlencoded", "application/json")


class Requests:
    """Those in progress, so that a server that stops need not wait for streams and waits."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.ending = False

    def end(self) -> None:
        self.ending = True
        for task in self.tasks:
            task.cancel()


class Gate:
    def __init__(self, app: ASGIApp, identify: Identify, requests: Requests) -> None:
        self._app, self._identify, self._requests = app, identify, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        task, started = asyncio.current_task(), False
        assert task

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        self._requests.tasks.add(task)
        try:
            await self._pass(scope, receive, sending)
        except asyncio.CancelledError:
            if not self._requests.ending:
                raise
            task.uncancel()
            if started:
                await send({"type": "http.response.body"})
            else:
                detail = "the server is stopping. Work that it accepted resumes when it is back."
                await problem(503, "SERVER_STOPPING", detail)(scope, receive, send)
        finally:
            self._requests.tasks.discard(task)

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _SPELLINGS.sub(lambda m: f"{PREFIX}/{'teams' if m[1] else ''}", scope["path"], 1)
        scope["path"], headers = path, Headers(scope=scope)
        try:
            if "\0" in path or b"%00" in scope["query_string"]:
                raise HTTPException(400, "the address holds a NUL character.")
            if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
                raise _too_large()
            receive = _limited(receive)
            if path.startswith(PREFIX) and path not in PUBLIC:
                scope["caller"] = await self._caller(headers)
                media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
                if media_type in _TAKEN_AS_JSON and not path.endswith("/config/import"):
                    receive = await _checked_json(scope, receive)
        except ClientDisconnect:
            return
        except HTTPException as error:
            code = "BODY_TOO_LARGE" if error.status_code == 413 else "INVALID_REQUEST"
            await problem(error.status_code, code, error.detail)(scope, receive, send)
        except RetinueError as error:
            await problem_of(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _caller(self, headers: Headers) -> TokenCaller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized(
                'send "Authorization: Bearer TOKEN". "retinue token create" makes a token.'
            )
        if not (caller := await self._identify(token.strip())):
            raise Unauthorized("the token is unknown, has expired or was revoked.")
        return caller


def _too_large() -> HTTPException:
    return HTTPException(413, f"the body passes the limit of {MAX_BODY_BYTES // 2**20} MB.")


def _limited(receive: Receive) -> Receive:
    size = 0

    async def limited() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise _too_large()
        return message

    return limited


async def _checked_json(scope: Scope, receive: Receive) -> Receive:
    """Read the body, refuse it if it is not JSON within the limits, and offer it again."""
    if scope["method"] == "GET":
        return receive
    if body := (await Request(scope, receive).body()).removeprefix(b"\xef\xbb\xbf"):
        _check_json(body)
        MutableHeaders(scope=scope)["content-type"] = "application/json"
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def _check_json(body: bytes) -> None:
    too_deep = HTTPException(400, f"the body is nested deeper than {MAX_JSON_DEPTH} levels.")
    try:
        level, values = [msgspec.json.decode(body)], 0
    except RecursionError:
        raise too_deep from None
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"the body is not JSON in UTF-8: {error}.") from None
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if (values := values + sum(map(len, nested))) > MAX_JSON_VALUES:
            raise HTTPException(413, f"the body passes the limit of {MAX_JSON_VALUES:,} values.")
        if not nested:
            return
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    raise too_deep
