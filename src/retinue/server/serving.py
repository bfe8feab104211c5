"""Serving a host on a socket, and resuming the trees that a server left unfinished."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI

from retinue.core.records import SessionRow
from retinue.errors import Refused
from retinue.host.host import Host
from retinue.host.sweep import sweeping
from retinue.journal.transaction import Transaction
from retinue.server.app import create_app

BACKLOG = 4096
RESUME_SECONDS = 5
"""How often to look for trees whose server has gone."""


def tcp_socket(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise Refused(f"cannot listen on {address}:{port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs the event loop."""
        yield


@asynccontextmanager
async def listening(app: FastAPI, *sockets: socket.socket) -> AsyncIterator[None]:
    """Answer requests inside the block. Leaving it ends open streams and waits, but no turn."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve(list(sockets)))
    try:
        yield
    finally:
        server.should_exit = True
        app.state.requests.end()
        if not (await asyncio.wait([running], timeout=1))[0]:
            for connection in list(server.server_state.connections):  # its client does not read
                connection.transport.abort()
        await asyncio.shield(running)


async def serve(
    *sockets: socket.socket,
    host: Host,
    extend: Callable[[FastAPI], object] | None = None,
    ready: Callable[[FastAPI], object] | None = None,
) -> None:
    """Open a host and serve it until a signal, which leaves its trees resumable.

    `extend` may add routes before the first request is answered.
    """
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await host.open()
    try:
        app = create_app(host)
        host.observers.append(app.state.metrics.observe)
        if extend:
            extend(app)
        async with listening(app, *sockets), sweeping(host, _is_served, every=RESUME_SECONDS):
            if ready:
                ready(app)
            await stop.wait()
            await host.drain()
    finally:
        await host.close()


def _is_served(tx: Transaction, root: SessionRow) -> bool:
    return bool(root.served)
