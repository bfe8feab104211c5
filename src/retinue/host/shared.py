"""What all the turns of one process share."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

from retinue.core.records import Recurring, Scope
from retinue.definitions.bundle import Target
from retinue.definitions.code import Code
from retinue.definitions.limits import BudgetDefinition
from retinue.host.effects import Effects
from retinue.host.lasting import Lasting
from retinue.host.news import News
from retinue.host.pasts import Pasts
from retinue.host.plan import Plan
from retinue.host.snapshots import Snapshots
from retinue.journal.journal import Journal
from retinue.journal.snapshots import Snapshot
from retinue.models.pool import ModelPools
from retinue.tree import periods

T = TypeVar("T")

Preflight = Callable[[Plan, Target, Scope], None]
"""Raises `DefinitionError` for work that would run here and could not."""
ServeSessions = Callable[[socket.socket, Mapping[str, Any]], AbstractAsyncContextManager[None]]
"""Answers sessions' processes on a socket. It is given each one's `Access`, by credential."""


class Shared:
    def __init__(self, url: str, preflight: Preflight, serve_sessions: ServeSessions) -> None:
        self.journal = Journal(url)
        self.preflight, self.serve_sessions = preflight, serve_sessions
        self.pools = ModelPools()
        self.snapshots = Snapshots(self.journal)
        self.pasts = Pasts()
        self.lasting = Lasting()
        self.effects = Effects()
        self.news = News(self.journal)
        self.host: Any = None
        """The `Host`, for a run that a tool begins through the library."""
        self.code: Code = {}
        """For turns whose callers bring none."""
        self.budgets: dict[str, list[BudgetDefinition]] = {}
        """By app, those that this process declares and has not saved."""
        self.deps_factory: Callable[..., Any] | None = None
        self.resources = AsyncExitStack()
        """Closed with the host."""
        self._singles: dict[Callable[[Shared], Any], Any] = {}
        self._background: set[asyncio.Task[Any]] = set()

    def single(self, make: Callable[["Shared"], T]) -> T:
        """The one thing that `make` gives for this host. It is made on first use."""
        if make not in self._singles:
            self._singles[make] = make(self)
        made: T = self._singles[make]
        return made

    def budgets_in_force(self, app: str, saved: Snapshot) -> tuple[Recurring, ...]:
        """Those that this process declares, and those that the app has saved."""
        return periods.recurring(
            saved.definitions.budgets, periods.recurring(self.budgets.get(app, ()))
        )

    def in_background(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run short work that nobody waits for, but that closing the host does."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def finish_background_work(self) -> None:
        while self._background:
            await asyncio.wait(self._background)
