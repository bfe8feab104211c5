"""The SDK's transports, with a server's process started as all of ours are."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from retinue.tools.extensions import ServerSettings
from retinue.workspace.boundary import Boundary
from retinue.workspace.processes import LINE_BYTES, start_process

EXIT_SECONDS = 1
SAID_BYTES = 4000


@asynccontextmanager
async def stdio(
    server: ServerSettings, boundary: Boundary, said: bytearray, lost: Callable[[], None]
) -> AsyncIterator[Any]:
    """`said` keeps the end of what the server printed besides messages."""
    arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](16)
    outgoing, leaving = anyio.create_memory_object_stream[SessionMessage](16)

    def keep(text: bytes) -> None:
        said.extend(text)
        del said[:-SAID_BYTES]

    async def read(stream: asyncio.StreamReader) -> None:
        try:
            while line := await stream.readline():
                try:
                    message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"))
                except ValueError:  # many servers print a banner or a log line
                    keep(line)
                else:
                    await arrived.send(SessionMessage(message))
        except ValueError:
            keep(f"It sent a message of more than {LINE_BYTES // 2**20} MB.".encode())
        finally:
            lost()
            arrived.close()

    async def read_errors(stream: asyncio.StreamReader) -> None:
        while text := await stream.read(2**16):
            keep(text)

    async def write(stream: asyncio.StreamWriter) -> None:
        async for each in leaving:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            stream.write(f"{text}\n".encode())
            await stream.drain()

    async with start_process(
        server.argv, boundary, env=server.env, cwd=server.cwd, readable=server.readable
    ) as process:
        assert process.stdin and process.stdout and process.stderr
        work = (read(process.stdout), read_errors(process.stderr), write(process.stdin))
        pumps = [asyncio.create_task(each) for each in work]
        try:
            with arrived, incoming, outgoing, leaving:
                yield incoming, outgoing
        finally:
            process.stdin.close()
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), EXIT_SECONDS)
            finally:
                for pump in pumps:
                    pump.cancel()
                await asyncio.gather(*pumps, return_exceptions=True)


@asynccontextmanager
async def http(
    server: ServerSettings, auth: httpx2.Auth | None, said: bytearray, lost: Callable[[], None]
) -> AsyncIterator[Any]:
    """The SDK follows a redirect only within the origin, so the headers go nowhere else."""

    async def heard(response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        said[:] = status.encode() if response.is_error else b""
        # After a restart, some servers say 400 to an old session, and not 404 as the SDK expects.
        if response.status_code == 400 and "mcp-session-id" in response.request.headers:
            lost()

    if server.sse:
        async with sse_client(
            server.url, server.headers, 30, sse_read_timeout=86400, auth=auth
        ) as streams:
            yield streams
        return
    timeout = httpx2.Timeout(30, read=None)
    async with (
        httpx2.AsyncClient(
            headers=server.headers, auth=auth, timeout=timeout, event_hooks={"response": [heard]}
        ) as client,
        streamable_http_client(
            server.url,
            http_client=client,
            max_sse_event_size=LINE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
