"""The background process that runs what commands dispatch.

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
from retinue.engines import engine
from retinue.errors import DefinitionError, Refused, RetinueError, StoreError
from retinue.journal.events import Entry
from retinue.journal.transaction import Notice
from retinue.operations import address
from retinue.operations.caller import Caller
from retinue.operations.listener import listening
from retinue.operations.table import perform
from retinue.runtime.host import Host

logger = logging.getLogger("retinue")

IDLE_SECONDS = 60
LOOK_SECONDS = 1
"""How often it looks for trees whose process has gone."""

_DISPATCHED = (
    "SELECT id FROM sessions JOIN tree_keys ON tree_keys.root = id "
    "WHERE parent IS NULL AND busy = 1 AND served = 1 ORDER BY created"
)


class Daemon:
    def __init__(self, lock: int) -> None:
        self._host = Host(settings.database_url(), engine, served=True)
        self._lock: int | None = lock
        """Held for as long as this is the daemon that new commands reach."""
        self._build, self._socket = address.build(), address.daemon_file("sock")
        self._idle_seconds = float(os.environ.get("RETINUE_DAEMON_IDLE_SECONDS") or IDLE_SECONDS)
        self._started, self._last_used = time.time(), time.monotonic()
        self._requests, self._stopping = 0, False
        self._stirred = asyncio.Event()

    async def run(self, listener: socket.socket) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        try:
            await self._host.open()
        except RetinueError as error:
            await self._turn_away(listener, error)
            raise
        try:
            self._host.resources.enter_context(self._host.journal.watching("*", self._noticed))
            await self._resume()
            async with listening(listener, self._handle) as self._server:
                await self._serve()
                self._make_way()
                await asyncio.gather(*map(self._host.suspend, list(self._host.trees)))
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
        while not self._stopping:
            if self._requests or self._host.trees:
                self._last_used = time.monotonic()
            elif self._lock is None or time.monotonic() - self._last_used > self._idle_seconds:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), LOOK_SECONDS)
            self._stirred.clear()
            if self._lock is not None and not os.fstat(self._lock).st_nlink:  # the home is gone
                self._lock = None
                return
            if self._lock is not None and not self._stopping:
                with suppress(StoreError):
                    await self._resume()

    async def _resume(self) -> None:
        """Take over the trees that commands dispatched. They are the ones that brought keys."""
        host = self._host
        for (root,) in await host.journal.read(lambda tx: tx.all(_DISPATCHED)):
            if root not in host.trees and root not in host.failures:
                try:
                    await host.resume(root)
                except DefinitionError as error:
                    logger.warning("cannot resume %s: %s", root, error)
                    host.failures[root] = error

    def _noticed(self, notice: Notice | Entry) -> None:
        """A room's post, or another process, may wake a tree that nobody runs."""
        match notice:
            case Notice(root, type="turn_started") if root not in self._host.trees:
                self._stirred.set()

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
            return await perform(Caller(self._host, app, person), name, data)
        finally:
            self._requests -= 1
            self._last_used = time.monotonic()

    def _stop(self) -> None:
        self._stopping = True
        self._stirred.set()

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
