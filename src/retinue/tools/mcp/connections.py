"""Connections to MCP servers. A tree's sessions share each, and one task of its own holds it."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import astuple
from typing import Any, TypeVar

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types

from retinue.errors import RetinueError
from retinue.host.turn import Turn
from retinue.models.pool import ModelPool
from retinue.tools.extensions import ServerSettings
from retinue.tools.mcp import transports
from retinue.tools.mcp.elicitation import Callers
from retinue.tools.mcp.sign_in import VaultAuth, how_to_sign_in
from retinue.tools.tool import ToolError
from retinue.workspace.boundary import Boundary

T = TypeVar("T")
logger = logging.getLogger("retinue")

START_SECONDS = 120
"""Long enough for `npx` or `uvx` to download a server."""
MAX_PAGES = 1000
SUBSCRIBE_SECONDS = 2


class _Link:
    """One run of a server's process, or one session with a remote one."""

    def __init__(
        self, server: ServerSettings, boundary: Boundary, callers: Callers, auth: VaultAuth | None
    ) -> None:
        self._server, self._boundary, self._callers, self._auth = server, boundary, callers, auth
        self.client: Client | None = None
        self.tools: list[types.Tool] | None = None
        self.said = bytearray()
        self.failure: BaseException | None = None
        self.ready, self.over = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    async def _hold(self) -> None:
        try:
            try:
                await self._serve("auto")
            except* ConnectionClosedError:  # some older servers exit on the newer greeting
                if self.client or self._server.url:
                    raise
                self.said.clear()
                await self._serve("legacy")
        except Exception as error:
            self.failure = error
        finally:
            self.over.set()
            self.ready.set()

    async def _serve(self, mode: str) -> None:
        transport = (
            transports.http(self._server, self._auth, self.said, self._lost)
            if self._server.url
            else transports.stdio(self._server, self._boundary, self.said, self._lost)
        )
        client = Client(
            transport,
            mode="legacy" if self._server.sse else mode,
            client_info=types.Implementation(name="retinue", version="1"),
            elicitation_callback=self._callers.elicit,
            message_handler=self._notified,
            cache=None,
        )
        async with asyncio.timeout(START_SECONDS) as starting, client, self._following(client):
            self.tools = await list_tools(client)
            starting.reschedule(None)
            self.client = client
            self.said.clear()
            self.ready.set()
            await self.over.wait()

    @asynccontextmanager
    async def _following(self, client: Client) -> AsyncIterator[None]:
        """The newer protocol tells of a changed list only those who have asked."""
        asked = asyncio.Event()

        async def follow() -> None:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    asked.set()
                    async for _ in changes:
                        self.tools = None
            except Exception as error:  # the tools that are listed still work
                logger.debug("not following the tools of %s: %r", self._server.name, error)
            finally:
                asked.set()

        tools = client.server_capabilities.tools
        following = asyncio.create_task(follow()) if tools and tools.list_changed else None
        try:
            if following:
                with suppress(TimeoutError):
                    await asyncio.wait_for(asked.wait(), SUBSCRIBE_SECONDS)
            yield
        finally:
            if following:
                following.cancel()
                await asyncio.wait([following])

    def _lost(self) -> None:
        if self.client:
            self.over.set()

    async def _notified(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools = None


async def list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor, seen = None, set()
    for _ in range(MAX_PAGES if client.server_capabilities.tools else 0):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = None if page.next_cursor in seen else page.next_cursor
        if not cursor:
            break
        seen.add(cursor)
    if cursor:
        raise RetinueError(f"its list of tools did not end within {MAX_PAGES} pages.")
    return list(tools.values())


class Connection:
    """It connects on first use, and again after the server has gone."""

    def __init__(
        self, server: ServerSettings, boundary: Boundary, pool: ModelPool, auth: VaultAuth | None
    ) -> None:
        self.instructions, self._auth = "", auth
        self.name, self.callers = server.name, Callers(server.name)
        self._server, self._boundary, self._pool = server, boundary, pool
        self._links: list[_Link] = []

    async def tools(self) -> list[types.Tool]:
        link = await self._link()
        if link.tools is None:
            link.tools = await self.request(list_tools, repeatable=True)
        return link.tools

    def has_changed(self, listing: list[types.Tool]) -> bool:
        link = self._links[-1]
        return bool(link.client) and not link.over.is_set() and link.tools is not listing

    async def request(self, send: Callable[[Client], Awaitable[T]], *, repeatable: bool) -> T:
        """After a lost connection it is sent again only if that is harmless."""
        link = await self._link()
        assert link.client
        try:
            return await send(link.client)
        except MCPError as error:
            gone = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if not gone and not link.over.is_set():
                heard = link if self._server.url else None
                raise self._error("refused the call", error, heard) from None
            link.over.set()
            if not repeatable and not isinstance(error, SessionNotFoundError):
                unknown = "was lost, so the call's outcome is unknown. Check before you repeat it"
                raise self._error(unknown, error, link) from None
        link = await self._link()
        assert link.client
        try:
            return await send(link.client)
        except MCPError as error:
            raise self._error("failed", error, link) from None

    async def close(self) -> None:
        for link in self._links:
            link.over.set() if link.client else link.task.cancel()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    async def _link(self) -> _Link:
        if not self._links or self._links[-1].over.is_set():
            self._links = [link for link in self._links if not link.task.done()]
            self._links.append(_Link(self._server, self._boundary, self.callers, self._auth))
        link = self._links[-1]
        await link.ready.wait()
        if not link.client:
            raise self._error("is not available", link.failure, link)
        self.instructions = link.client.instructions or ""
        return link

    def _error(self, what: str, error: BaseException | None, link: _Link | None) -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError) and self._server.url:
            error = error.__cause__ or error
        cause = f"no answer in {START_SECONDS} s" if isinstance(error, TimeoutError) else str(error)
        said = self._pool.redact(link.said.decode(errors="replace")).strip()[-1000:] if link else ""
        if "401 Unauthorized" in f"{cause} {said}":
            said = f"{said}. {how_to_sign_in(self._server)}".removeprefix(". ")
        text = f'the MCP server "{self.name}" {what}: {cause.rstrip(".") or repr(error)}. {said}'
        return ToolError(self._pool.redact(text.strip()))


def connection(turn: Turn, server: ServerSettings) -> Connection:
    """A server's state is never shared between trees."""
    boundary = Boundary.of(turn.plan.definitions, turn.scope)
    key = (repr(astuple(server)), boundary if boundary.confined and server.argv else None)

    def make() -> Connection:
        pool = turn.plan.pool
        auth = VaultAuth(server, turn.journal, turn.session.app, pool) if server.vault else None
        return Connection(server, boundary, pool, auth)

    return turn.kept_for_tree(key, make)
