"""The journal on SQLite.

Statements run on the event loop and only the commit, which waits for the disk, runs on a thread.
Running them on the thread too would make each one wait for the interpreter lock. On a quick disk, a
small commit stays on the loop as well, since handing it over costs about as much time as it frees.

Reads use the writing connection, whose pages and rows are cached, so one that comes during a commit
waits for its end. A second connection serves them while the first waits for another process.
"""

import asyncio
import fcntl
import itertools
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.batch import Change, apply, resolve_futures
from retinue.journal.row_cache import RowCache
from retinue.journal.sqlite_connection import connect
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction

T = TypeVar("T")

POLL_SECONDS = 0.04
"""How often a process that waits looks for other processes' commits."""
QUICK_SECONDS = 0.002
"""The disk is quick while commits take less than this on average."""
FEW_CHANGES = 4
LOG_PAGES = 300
"""Then the log starts over. A sync that does not lengthen the file is much cheaper."""
LOCK_SECONDS = 5
"""After this long without the write lock, a process says that it waits."""


def file_of(url: str) -> Path | None:
    scheme, _, rest = url.partition("://")
    is_file = scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:")
    return Path(rest[1:]).expanduser().resolve() if is_file else None


class _StartOver(Exception):
    """A change failed halfway, so the rest of its batch needs a new transaction."""


def _start_over() -> NoReturn:
    raise _StartOver


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


class _WriterAlone:
    """Held by a commit or a scrub. It leaves no transaction open."""

    def __init__(self, writer: sqlite3.Connection, path: Path) -> None:
        self._writer, self._path, self._lock = writer, path, asyncio.Lock()
        self.is_held = False

    async def __aenter__(self) -> None:
        self.is_held = await self._lock.acquire()

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        if self._writer.in_transaction:
            with suppress(sqlite3.Error):
                self._writer.rollback()
        self.is_held = False
        self._lock.release()
        if isinstance(error, sqlite3.Error):
            raise StoreError(f"cannot write to the store {self._path}: {error}.") from error


class SqliteDatabase:
    shared = False

    def __init__(self, path: Path, owner: str, notify: Callable[[list[Notice]], None]) -> None:
        self._path = path
        self._notify = notify
        self._lock_file = self._path.with_name(self._path.name + "-owners") / owner
        self._lock: int | None = None
        self._thread = ThreadPoolExecutor(1, "retinue-commit")
        self.rows = RowCache()
        self._is_answering = False
        self._after_commit: list[Change] | None = None
        """While a commit waits for the disk, the reads that wait for it."""
        self._unscrubbed = self._is_behind = self._impatient = self._watching = False
        self._timer: asyncio.TimerHandle | None = None
        self._commit_seconds = QUICK_SECONDS

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            await self._loop.run_in_executor(self._thread, self._open)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"cannot open the store {self._path}: {error}. "
                "Set RETINUE_HOME to a folder that you can write to."
            ) from error

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_file.parent.mkdir(mode=0o700, exist_ok=True)
        if not self._path.exists():
            self._path.touch(0o600)
        self._writer = connect(self._path, self._lock_file.parent)
        self._alone = _WriterAlone(self._writer, self._path)
        if not self._is_ready():
            self._prepare()
        self._writer.execute("PRAGMA cache_size = -16000")
        self._writer.execute(f"PRAGMA wal_autocheckpoint = {LOG_PAGES}")
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the cache
        self._writer.execute("PRAGMA temp_store = MEMORY")
        self._writer.execute("PRAGMA busy_timeout = 0")
        self._reader = connect(self._path, self._lock_file.parent)
        self._version = self._writer.execute("PRAGMA data_version").fetchone()
        self._cursor = self._last_seq()

    def _is_ready(self) -> bool:
        """Finding out takes no lock, so a reader gets in while a writer is frozen."""
        with suppress(sqlite3.OperationalError):
            (version,) = self._writer.execute("SELECT max(version) FROM format").fetchone()
            (mode,) = self._writer.execute("PRAGMA journal_mode").fetchone()
            return bool(version == schema.VERSION and mode == "wal")
        return False

    def _prepare(self) -> None:
        """Processes do this one at a time, since SQLite does not wait to switch to WAL."""
        with open(self._lock_file.parent / ".opening", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            if self._is_ready():
                return
            self._writer.execute("PRAGMA temp_store = MEMORY")
            self._writer.execute("PRAGMA journal_mode = WAL")
            with self._writer:
                self._when_free("BEGIN IMMEDIATE")
                schema.migrate(self._writer)

    def mark_alive(self) -> None:
        if self._lock is None:
            self._lock = os.open(self._lock_file, os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    async def close(self) -> None:
        self.watch(False)
        async with self._alone:
            self._thread.shutdown()
        self._reader.close()
        self._writer.close()
        if self._lock is not None:
            self._lock_file.unlink(missing_ok=True)
            os.close(self._lock)

    async def read(self, function: Callable[[Transaction], T]) -> T:
        if self._after_commit is None:
            return self._read(function)
        future: asyncio.Future[T] = self._loop.create_future()
        self._after_commit.append(Change("", function, future))
        return await future

    def _read(self, function: Callable[[Transaction], T]) -> T:
        if not self._alone.is_held:
            try:
                return self._read_cached(function)
            except sqlite3.OperationalError:  # it does not wait for locks
                pass
        try:
            self._reader.execute("BEGIN")
            return function(Transaction(self._reader))
        except sqlite3.OperationalError as error:
            raise StoreError(f"cannot read the store {self._path}: {error}.") from error
        finally:
            self._reader.rollback()

    def _read_cached(self, function: Callable[[Transaction], T]) -> T:
        try:
            if not self._writer.in_transaction:
                self._writer.execute("BEGIN")
                self._look_for_other_commits()
            tx = Transaction(self._writer, self.rows)
            found = function(tx)
            tx.share_rows(self.rows)
        except BaseException:
            self._writer.rollback()
            raise
        if not self._is_answering:
            self._writer.rollback()
        return found

    def _answer_waiting_reads(self) -> None:
        """They share one read transaction."""
        reads, self._after_commit = self._after_commit or [], None
        if not reads:
            return
        self._is_answering = not self._alone.is_held
        try:
            for read in reads:
                try:
                    if not read.future.cancelled():
                        read.result = self._read(read.function)
                except Exception as error:
                    read.error = error
        finally:
            if self._is_answering:
                self._is_answering = False
                self._writer.rollback()
        resolve_futures(reads)

    async def commit(self, changes: list[Change]) -> Transaction:
        try:
            async with self._alone:
                while True:
                    try:
                        return await self._commit(changes)
                    except _StartOver:
                        self._writer.rollback()
        except BaseException:
            self.rows.clear()  # a commit that reports a failure may have been stored
            raise
        finally:
            self._answer_waiting_reads()

    async def _commit(self, changes: list[Change]) -> Transaction:
        writer, loop = self._writer, self._loop
        try:
            writer.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:  # another process is writing
            await loop.run_in_executor(self._thread, self._when_free, "BEGIN IMMEDIATE")
        self._catch_up()
        tx = apply(writer, changes, _start_over, sqlite3.OperationalError, self.rows)
        cursor = self._last_seq()
        if tx.writes and len(changes) <= FEW_CHANGES and self._commit_seconds < QUICK_SECONDS:
            self._sync()
        elif tx.writes:
            self._after_commit = []
            await loop.run_in_executor(self._thread, self._sync)
        tx.share_rows(self.rows)
        self._cursor = max(self._cursor, cursor)
        return tx

    def _sync(self) -> None:
        started = time.monotonic()
        self._writer.commit()
        self._commit_seconds += (time.monotonic() - started - self._commit_seconds) / 8

    async def scrub(self) -> None:
        """It rewrites the whole file. `secure_delete` would leave copies of rows that have moved.

        Those who ask during one scrub share the next.
        """

        async def in_turn() -> None:
            async with self._alone:
                if self._unscrubbed:
                    await self._loop.run_in_executor(self._thread, self._rewrite)
                    self._unscrubbed = False
            while not await self._empty_log():  # a reader still uses it; writers go on meanwhile
                await asyncio.sleep(0.2)

        self._unscrubbed = True
        await asyncio.shield(in_turn())

    def _rewrite(self) -> None:
        self._writer.execute("PRAGMA temp_store = FILE")  # the copy may not fit in memory
        try:
            self._when_free("VACUUM")
        finally:
            self._writer.execute("PRAGMA temp_store = MEMORY")

    async def _empty_log(self) -> bool:
        def checkpoint() -> bool:
            return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        if self._impatient:
            raise StoreError(
                f"it is erased, but stays in {self._path}-wal while another reads that."
            )
        async with self._alone:
            return await self._loop.run_in_executor(self._thread, checkpoint)

    def stop_waiting(self) -> None:
        self._impatient = True

    def _when_free(self, statement: str) -> None:
        """Wait for other processes for as long as it takes: giving up would lose work."""
        why = "another process holds its lock. If that one was stopped, as by Ctrl-Z, let it go on"
        self._writer.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")
        try:
            for attempt in itertools.count():
                if self._has_run(statement):
                    return
                if self._impatient:
                    raise StoreError(f"cannot write to the store {self._path}: {why}.")
                if not attempt:
                    logging.getLogger("retinue").warning("waiting for the store: %s.", why)
        finally:
            self._writer.execute("PRAGMA busy_timeout = 0")

    def _has_run(self, statement: str) -> bool:
        try:
            self._writer.execute(statement)
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
            return False
        return True

    def watch(self, wanted: bool) -> None:
        self._watching = wanted
        if wanted and not self._timer:
            self._timer = self._loop.call_later(POLL_SECONDS, self._poll)
        elif not wanted and self._timer:
            self._timer.cancel()
            self._timer = None

    def _poll(self) -> None:
        self._timer = None
        try:
            if not self._alone.is_held:
                with suppress(sqlite3.OperationalError):  # busy: the next poll sees it
                    self._catch_up()
        finally:
            self.watch(self._watching)

    def _look_for_other_commits(self) -> None:
        version = self._writer.execute("PRAGMA data_version").fetchone()
        if version != self._version:
            self._version, self._is_behind = version, True
            self.rows.clear()

    def _catch_up(self) -> None:
        """Announce what other processes committed since the last time."""
        self._look_for_other_commits()
        if not self._is_behind:
            return
        rows = self._writer.execute(
            "SELECT root, session, turn, type, seq FROM events WHERE seq > ? ORDER BY seq",
            (self._cursor,),
        ).fetchall()
        self._is_behind = False
        if rows:
            self._cursor = rows[-1][-1]
            self._notify([Notice(*row[:-1]) for row in rows])

    def _last_seq(self) -> int:
        return self._writer.execute("SELECT max(seq) FROM events").fetchone()[0] or 0
