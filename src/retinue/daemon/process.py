"""The daemon's life: starting, answering commands, making way for a newer one and ending.

The command that starts it has already locked `daemon.lock` and bound `daemon.sock`, and passes
both down. So racing commands start exactly one, and can connect before it is ready.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from retinue import settings
from retinue.assembly import new_host
from retinue.core.records import SessionRow
from retinue.errors import Refused, RetinueError
from retinue.host.sweep import sweeping
from retinue.journal.transaction import Transaction
from retinue.service.callers import Caller
from retinue.service.people import is_daemons
from retinue.service.table import parse_request, perform
from retinue.sockets import address
from retinue.sockets.listener import listening

logger = logging.getLogger("retinue")

IDLE_SECONDS = 60
LOOK_SECONDS = 1
"""How often it looks for trees whose process has gone."""


class Daemon:
    def __init__(self, lock: int) -> None:
        self._host = new_host(settings.database_url(), served=True)
        self._lock: int | None = lock
        """Held for as long as this is the daemon that new commands reach."""
        self._build, self._socket = address.build(), address.daemon_file("sock")
        self._idle_seconds = float(os.environ.get("RETINUE_DAEMON_IDLE_SECONDS") or IDLE_SECONDS)
        self._started, self._last_used = time.time(), time.monotonic()
        self._requests = 0
        self._stopping = asyncio.Event()

    async def run(self, listener: socket.socket) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        try:
            await self._host.open()
        except RetinueError as error:
            await self._turn_away(listener, error)
            raise
        try:
            sweep = sweeping(self._host, self._takes_up, every=LOOK_SECONDS)
            async with sweep, listening(listener, self._handle) as self._server:
                await self._serve()
                self._make_way()
                await self._host.suspend_all()
        finally:
            await self._host.close()

    async def _turn_away(self, listener: socket.socket, error: RetinueError) -> None:
        """Tell the commands that have connected why there is no daemon."""

        async def refuse(*_: object) -> None:
            raise error

        async with listening(listener, refuse) as self._server:
            await asyncio.sleep(0.1)
            self._make_way()
            await asyncio.sleep(0.2)

    async def _serve(self) -> None:
        while not self._stopping.is_set():
            if self._requests or self._host.trees:
                self._last_used = time.monotonic()
            elif self._lock is None or time.monotonic() - self._last_used > self._idle_seconds:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), LOOK_SECONDS)
            if self._lock is not None and not os.fstat(self._lock).st_nlink:  # the home is gone
                self._lock = None
                return

    def _takes_up(self, tx: Transaction, root: SessionRow) -> bool:
        """One that has made way only sees its own trees through."""
        return self._lock is not None and is_daemons(tx, root)

    async def _handle(self, name: str, data: Any, headers: Mapping[str, str]) -> Any:
        if name == "daemon-stop":
            self._stop()
        if name in ("daemon-status", "daemon-stop"):
            return {"pid": os.getpid(), "started_at": self._started, "trees": len(self._host.trees)}
        if headers.get(address.BUILD_HEADER) != self._build:
            self._make_way()
        if self._lock is None:
            raise Refused("another daemon takes over.", code="DAEMON_REPLACED")
        app, person = (unquote(headers.get(f"Retinue-{key}", "")) for key in ("App", "Person"))
        self._requests += 1
        try:
            return await perform(Caller(self._host, app, person), parse_request(name, data))
        finally:
            self._requests -= 1
            self._last_used = time.monotonic()

    def _stop(self) -> None:
        self._stopping.set()

    def _make_way(self) -> None:
        """Let the next command start another daemon. This one sees its own trees through."""
        if self._lock is not None:
            with suppress(FileNotFoundError):
                os.unlink(self._socket)
            self._server.close()
            os.close(self._lock)
            self._lock = None


def main(listener: int, lock: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, False)
    try:
        asyncio.run(Daemon(lock).run(socket.socket(fileno=listener)))
    except RetinueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
