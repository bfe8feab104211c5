"""Server-sent events. What is ready at once leaves in one write."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.errors import RetinueError

HEARTBEAT_SECONDS = 15
"""Also how soon a stream ends after its token is revoked."""
BUFFER_BYTES = 64 * 2**10


def frame(data: Any, id: str | None = None, event: str | None = None) -> bytes:
    """`data` goes as JSON, unless it is bytes."""
    head = (f"id: {id}\n" if id else "") + (f"event: {event}\n" if event else "")
    body = data if isinstance(data, bytes) else msgspec.json.encode(data)
    return b"%sdata: %s\n\n" % (head.encode(), body)


class EventStream(Response):
    """Takes frames only as fast as the client reads. A disconnect ends nothing but the stream.

    `cut_short` is sent when it ends early, so that a client does not take that for the end.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        headers: Mapping[str, str] | None = None,
        cut_short: bytes = b"",
        status_code: int = 200,
    ) -> None:
        self.status_code, self.background = status_code, None
        self.init_headers(
            {"cache-control": "no-cache", "x-accel-buffering": "no", **(headers or {})}
        )
        self._frames, self._cut_short = frames, cut_short
        self._buffer = bytearray()
        self._ready, self._room = asyncio.Event(), asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(more: bool) -> None:
            body = bytes(self._buffer)
            self._buffer.clear()
            self._room.set()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        filling = asyncio.create_task(self._fill())
        watching = asyncio.create_task(self._watch(scope, receive))
        try:
            while True:
                await self._ready.wait()
                self._ready.clear()
                if filling.done() or watching.done():
                    break
                await write(more=True)
            if not (filling.done() and filling.result()):
                self._buffer += self._cut_short
            await write(more=False)
        except asyncio.CancelledError:  # the server is stopping
            self._buffer += self._cut_short
            await write(more=True)
            raise
        finally:
            filling.cancel()
            watching.cancel()

    async def _fill(self) -> bool:
        try:
            async with aclosing(self._frames):
                async for each in self._frames:
                    self._buffer += each
                    self._ready.set()
                    if len(self._buffer) > BUFFER_BYTES:
                        self._room.clear()
                        await self._room.wait()
            return True
        except RetinueError:
            return False
        finally:
            self._ready.set()

    async def _watch(self, scope: Scope, receive: Receive) -> None:
        """Return when the client has gone, or may no longer read."""
        try:
            while True:
                try:
                    async with asyncio.timeout(HEARTBEAT_SECONDS):
                        while (await receive())["type"] != "http.disconnect":
                            pass
                        return
                except TimeoutError:
                    token = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
                    if token and not await scope["app"].state.identify(token):
                        return
                    if not self._buffer:
                        self._buffer += b": ping\n\n"
                        self._ready.set()
        except RetinueError:
            return
        finally:
            self._ready.set()
