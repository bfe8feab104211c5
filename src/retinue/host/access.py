"""How a turn's process reaches Retinue: a socket, a credential and a `retinue` on its PATH."""

import asyncio
import os
import secrets
import shlex
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from retinue.core.events import Returned
from retinue.core.outcomes import Outcome
from retinue.errors import Conflict
from retinue.host.shared import Shared
from retinue.host.turn import Turn


class Access:
    """What one turn's process may do through the socket: act on its own subtree, and return."""

    def __init__(self, turn: Turn, folder: str, credential: str, replays: bool) -> None:
        self.turn = turn
        self.folder = folder
        """A sandbox must show this folder. Reading it is enough."""
        path = turn.plan.environ.get("PATH") or os.environ.get("PATH", os.defpath)
        self.environ = {
            "RETINUE_SESSION_ID": turn.session.id,
            "RETINUE_TURN": str(turn.row.number),
            "RETINUE_SESSION_SOCKET": f"{folder}/socket",
            # Codex hides from its shell any variable whose name holds KEY, SECRET or TOKEN.
            "RETINUE_SESSION_CREDENTIAL": credential,
            "PATH": f"{folder}/bin{os.pathsep}{path}",
        }
        self.has_returned = asyncio.Event()
        """Set once an explicit return is on disk."""
        self.requests: set[asyncio.Task[Any]] = set()
        self._made = Counter[str]() if replays else None
        self.off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext
        """That of the tool call which runs the process, if one does."""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wraps the time that the process is blocked on other sessions or on a person."""
        with self.off_the_clock(), self.turn.activity.blocked:
            yield

    @property
    def returned(self) -> Outcome | None:
        return explicit_return(self.turn)

    async def give(self, outcome: Outcome) -> None:
        """Store the process's return. The first one stands."""
        earlier = self.returned
        if not earlier:
            await self.turn.record(Returned(outcome))
            self.has_returned.set()
        elif earlier != outcome:
            raise Conflict("this turn has already returned its result.")

    def key_for(self, call: str) -> str | None:
        """If the program starts over after a crash, the same call gets the same child back."""
        if self._made is None:
            return None
        self._made[call] += 1
        return f"{self.turn.row.number}\0{self._made[call]}\0{call}"


def explicit_return(turn: Turn) -> Outcome | None:
    """What the turn gave `session return`, before a crash or since."""
    for event in turn.events[turn.start :]:
        if isinstance(event, Returned):
            return event.outcome
    return None


@asynccontextmanager
async def session_access(turn: Turn, *, replays: bool = False) -> AsyncIterator[Access]:
    """The credential works inside the block. `replays` is for a program that can start over."""
    server = turn.shared.single(_SessionSocket)
    await asyncio.shield(server.opening)
    credential = secrets.token_urlsafe(24)
    access = server.accesses[credential] = Access(turn, server.folder, credential, replays)
    try:
        yield access
    finally:
        del server.accesses[credential]
        for request in access.requests:
            request.cancel()


def socket_folder() -> "tempfile.TemporaryDirectory[str]":
    short = len(os.fsencode(tempfile.gettempdir())) < 70  # a socket's path has about 100 bytes
    return tempfile.TemporaryDirectory(prefix="retinue-", dir=None if short else "/tmp")


class _SessionSocket:
    """One host's socket. It is outside RETINUE_HOME, which a sandbox hides."""

    def __init__(self, shared: Shared) -> None:
        self.accesses: dict[str, Access] = {}
        self.folder = os.path.realpath(shared.resources.enter_context(socket_folder()))
        self._write_program()
        self.opening = asyncio.create_task(self._open(shared))

    def _write_program(self) -> None:
        """The same installation as ours, whatever the process's PATH and folder hold."""
        search = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(":") if p]
        python = f"PYTHONPATH={shlex.quote(':'.join(search))} exec {shlex.quote(sys.executable)}"
        program = Path(self.folder, "bin", "retinue")
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\n{python} -P -m retinue "$@"\n')
        program.chmod(0o700)

    async def _open(self, shared: Shared) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{self.folder}/socket")
        await shared.resources.enter_async_context(shared.serve_sessions(listener, self.accesses))
