"""The daemon's life: starting, answering commands, making way for a newer one and ending.

The command that starts it has already locked `daemon.lock` and bound `daemon.sock`, and passes
both down. So racing commands start exactly one, and can connect before it is ready.
"""

import asyncio
import json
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

from retinue.core.records import SessionRow
from retinue.daemon import projects
from retinue.daemon.starting import file_of
from retinue.errors import Refused, RetinueError
from retinue.host.caller_values import PROJECT_VARIABLE
from retinue.host.sweep import sweeping
from retinue.journal.transaction import Transaction
from retinue.service.callers import Caller
from retinue.service.people import is_daemons
from retinue.service.projects import code_folders
from retinue.service.table import parse_request, perform
from retinue.sockets import address
from retinue.sockets.listener import listening

logger = logging.getLogger("retinue")

IDLE_SECONDS = 60
LOOK_SECONDS = 1
"""How often it looks for trees whose process has gone."""


class Daemon:
    def __init__(self, key: str, lock: int) -> None:
        """With a `key`, it is the process of that project, which only the daemon talks to."""
        self._key, self._host = key, projects.DaemonHost(key)
        self._search_path = list(sys.path)
        self._code = projects.LoadedCode(watches_reads=bool(key))
        self._lock: int | None = lock
        """Held for as long as this is the daemon that new commands reach."""
        self._build, self._socket = address.build(), file_of("sock", key)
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
        if not self._key and headers.get(address.BUILD_HEADER) != self._build:
            self._make_way()
        runs_work = name == "daemon-take-up" or (isinstance(data, dict) and data.get("environ"))
        has_users_code = self._key or sys.path != self._search_path
        if runs_work and has_users_code and self._code.has_changed():
            self._make_way()
        if self._lock is None:
            raise Refused("another daemon takes over.", code="DAEMON_REPLACED")
        self._requests += 1
        try:
            if name == "daemon-take-up":
                return await self._host.take_up(data["id"]) or data["root"] in self._host.trees
            return await self._perform(name, data, headers)
        finally:
            self._requests -= 1
            self._last_used = time.monotonic()

    async def _perform(self, name: str, data: Any, headers: Mapping[str, str]) -> Any:
        app, person = (unquote(headers.get(f"Retinue-{key}", "")) for key in ("App", "Person"))
        caller, request = Caller(self._host, app, person), parse_request(name, data)
        if (
            not self._key
            and data.get("environ")
            and (folders := await code_folders(caller, request))
        ):
            project = projects.project_for(data["environ"], data.get("folder") or "/", folders)
            data["environ"][PROJECT_VARIABLE] = json.dumps(project)
            return await projects.forward(project, name, data, headers)
        return await perform(caller, request)

    def _stop(self) -> None:
        self._stopping.set()

    def _make_way(self) -> None:
        """Let the next command start another daemon. This one sees its own trees through."""
        if self._lock is not None:
            with suppress(FileNotFoundError):
                os.unlink(self._socket)
            self._server.close()
            if self._key:  # there is one for each environment that a command ever had
                with suppress(FileNotFoundError):
                    os.unlink(file_of("lock", self._key))
            os.close(self._lock)
            self._lock = None


def main(key: str, listener: int, lock: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, False)
    try:
        asyncio.run(Daemon(key, lock).run(socket.socket(fileno=listener)))
    except RetinueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
