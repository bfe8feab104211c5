"""The open store: ordered writes with group commit, reads, and news of what was committed."""

import asyncio
import contextvars
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar

from retinue.core.events import Entry
from retinue.errors import StoreError, install_command
from retinue.journal.batch import Change, resolve_futures
from retinue.journal.row_cache import NoDatabase, NotCached, RowCache
from retinue.journal.sqlite import SqliteDatabase, file_of
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction

if TYPE_CHECKING:
    from retinue.journal.deltas import DeltaExchange

T = TypeVar("T")
Watcher = Callable[[Notice | Entry], None]
"""Gets a `Notice` for each stored event, and an `Entry` for each token delta."""

MAX_BATCH = 100
"""Bounds how long a batch holds the event loop. It also staggers a wide step's children, so that
the first requests are on their way while the later children are still being stored."""
CROWD = 3
GATHER_SECONDS = 0.002
"""A batch with less than a third of the usual changes waits this long for more. They are likely on
their way, and a commit costs far more than a change does."""
_NO_DATABASE = NoDatabase()


class Database(Protocol):
    shared: bool
    """Whether several processes may run turns of one tree."""
    rows: RowCache

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def read(self, function: Callable[[Transaction], T]) -> T: ...
    async def commit(self, changes: list[Change]) -> Transaction: ...

    async def scrub(self) -> None:
        """Rid the files of what was deleted, and give back the space."""

    def stop_waiting(self) -> None:
        """From now on, fail rather than wait for another process to let go of the store."""

    def mark_alive(self) -> None:
        """Make this process count as alive, before it claims a tree."""

    def watch(self, wanted: bool) -> None:
        """Start or stop looking for other processes' commits."""


class Journal:
    def __init__(self, url: str) -> None:
        self.owner = secrets.token_hex(8)
        self.url = url
        self._deltas: DeltaExchange | None = None
        self.database = self._database(url)
        self._queue: list[Change] = []
        self._usual_batch = 0.0
        self._writing: asyncio.Task[None] | None = None
        self._watchers: dict[str, list[Watcher]] = {}
        self.overhears: Watcher | None = None
        """It gets what the watchers of any tree do, before them, and makes no tree followed."""
        self._closed = True

    def _database(self, url: str) -> Database:
        if file := file_of(url):
            return SqliteDatabase(file, self.owner, self._notify)
        if url.partition("://")[0].partition("+")[0] not in ("postgres", "postgresql"):
            raise StoreError("the database URL must be sqlite:///FILE or postgresql://HOST/NAME.")
        try:
            from retinue.journal.postgres import PostgresDatabase
        except ImportError as error:
            raise StoreError(f"PostgreSQL needs an extra: {install_command('postgres')}") from error
        from retinue.journal.deltas import DeltaExchange

        self._deltas = DeltaExchange(self._send_deltas, self._deliver)
        return PostgresDatabase(url, self.owner, self._notify, self._deltas)

    async def open(self) -> None:
        await self.database.open()
        self._loop = asyncio.get_running_loop()
        self._closed = False

    async def scrub(self) -> None:
        await self.database.scrub()

    async def close(self) -> None:
        self.database.stop_waiting()
        while self._writing:
            await asyncio.shield(self._writing)
        self._closed = True
        if self._deltas:
            self._deltas.close()
        await self.database.close()

    async def read(self, function: Callable[[Transaction], T]) -> T:
        """Run `function` on one consistent view of what is committed."""
        if self._closed:
            raise StoreError("the runtime is not open. Use it inside `async with Runtime()`.")
        return await self.database.read(function)

    async def read_recent(self, function: Callable[[Transaction], T]) -> T:
        """Like `read`, but from the cached rows if they are all that `function` needs.

        Those lack any commit whose notices are yet to come, so the caller must act on notices.
        """
        if self.database.rows.sessions and not self._closed:
            try:
                return function(Transaction(_NO_DATABASE, self.database.rows))
            except NotCached:
                pass
        return await self.read(function)

    def write(
        self,
        lock: str,
        function: Callable[[Transaction], T],
        turn: str | None = None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> "asyncio.Future[T]":
        """Queue a change. The future resolves once it is on disk, after every earlier change.

        `lock` is the root of the tree that it changes, or another name for what it must have to
        itself. `function` may run more than once and on another thread, so it acts on nothing
        but its transaction. Cancelling the future does not withdraw the change. `on_error` hears
        of a failure before whoever awaits the future.
        """
        if self._closed:
            raise StoreError("the runtime is not open. Use it inside `async with Runtime()`.")
        future: asyncio.Future[T] = asyncio.Future(loop=self._loop)
        self._queue.append(Change(lock, function, future, turn, on_error))
        if not self._writing:
            # It serves every caller, so it must not see the first one's context variables.
            writing = self._write_queued()
            self._writing = self._loop.create_task(writing, context=contextvars.Context())
        return future

    def write_if_possible(self, lock: str, function: Callable[[Transaction], object]) -> None:
        """Queue a change that nobody waits for, and whose failure is nobody's to report."""
        self.write(lock, function, on_error=lambda _: None)

    async def _write_queued(self) -> None:
        try:
            while self._queue:
                if len(self._queue) < self._usual_batch / CROWD:
                    await asyncio.sleep(GATHER_SECONDS)
                changes = self._queue[:MAX_BATCH]
                del self._queue[:MAX_BATCH]
                self._usual_batch += (len(changes) - self._usual_batch) / 4
                await self._commit(changes)
                await asyncio.sleep(0)  # a writer whose change failed learns it before its next
        finally:
            self._writing = None

    async def _commit(self, changes: list[Change]) -> None:
        try:
            tx = await self.database.commit(changes)
        except Exception as error:
            for change in changes:
                change.error = error
        else:
            for callback in tx.on_commit:
                try:
                    callback()
                except Exception:
                    _report_failure()
            self._notify(tx.notices)
        resolve_futures(changes)

    @contextmanager
    def watching(self, root: str, watcher: Watcher) -> Iterator[None]:
        """Tell `watcher` about one tree, or, if `root` is "*", every tree's stored events."""
        self._watchers[root] = [*self._watchers.get(root, ()), watcher]
        self.database.watch(True)
        if self._deltas and root != "*":
            self._deltas.follow(root)
        try:
            yield
        finally:
            self._watchers[root] = [each for each in self._watchers[root] if each is not watcher]
            if not self._watchers[root]:
                del self._watchers[root]
                if self._deltas:
                    self._deltas.unfollow(root)
            self.database.watch(bool(self._watchers) and not self._closed)

    def publish(self, root: str, delta: Entry) -> None:
        self._deliver(root, delta)
        if self._deltas:
            self._deltas.publish(root, delta)

    def _send_deltas(self) -> None:
        """They go out with any commit. Losing them loses nothing."""
        if not self._closed:
            self.write_if_possible(self.owner, lambda tx: None)

    def _deliver(self, root: str, delta: Entry) -> None:
        if self.overhears:
            self.overhears(delta)
        for watcher in self._watchers.get(root, ()):
            watcher(delta)

    def _watchers_of(self, root: str) -> list[Watcher]:
        """With no root, all of them."""
        found = [self.overhears] if self.overhears else []
        for each in (root, "*") if root else self._watchers:
            found += self._watchers.get(each, ())
        return found

    def _notify(self, notices: list[Notice]) -> None:
        if self._deltas:
            self._deltas.noticed(notices)
        root, told = None, list[Watcher]()
        for notice in notices:
            if notice.root != root:
                root, told = notice.root, self._watchers_of(notice.root)
            for watcher in told:
                try:
                    watcher(notice)
                except Exception:
                    _report_failure()


def _report_failure() -> None:
    """What is committed stays committed, so its writers must get their results whatever fails."""
    logging.getLogger("retinue").exception("acting on a commit failed")
