"""The journal on SQLite.

Statements run on the event loop and only the commit, which waits for the disk, runs on a thread.
Running them on the thread too would make each one wait for the interpreter lock.
"""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.batch import Change, apply
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction

T = TypeVar("T")

POLL_SECONDS = 0.04
"""How often a process that waits looks for other processes' commits."""
LOCK_SECONDS = 60


class _Connection(sqlite3.Connection):
    dialect = "sqlite"
    owners: Path

    def is_alive(self, owner: str) -> bool:
        """An owner holds a lock on its file, which the system drops however the process ends."""
        try:
            with open(self.owners / owner) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        (self.owners / owner).unlink(missing_ok=True)
        return False


def _read(connection: _Connection, function: Callable[[Transaction], T]) -> T:
    connection.execute("BEGIN")
    try:
        return function(Transaction(connection))
    finally:
        connection.execute("ROLLBACK")


class SqliteDatabase:
    shared = False

    def __init__(self, path: str, owner: str, notify: Callable[[list[Notice]], None]) -> None:
        self._path = Path(path).expanduser().resolve()
        self._notify = notify
        self._lock_file = self._path.with_name(self._path.name + "-owners") / owner
        self._lock: int | None = None
        self._thread = ThreadPoolExecutor(1, "retinue-commit")
        self._writing = False
        self._watching = False
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._open)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"cannot open the store {self._path}: {error}. "
                "Set RETINUE_HOME to a folder that you can write to."
            ) from error

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_file.parent.mkdir(mode=0o700, exist_ok=True)
        # Processes open the store one at a time, since SQLite does not wait to switch to WAL.
        with open(self._lock_file.parent / ".opening", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            if not self._path.exists():
                self._path.touch(0o600)
            self._writer = self._connect()
            self._writer.execute("PRAGMA cache_size = -16000")
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA synchronous = FULL")
            self._writer.execute("PRAGMA temp_store = MEMORY")
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                schema.migrate(self._writer)
        self._writer.execute("PRAGMA busy_timeout = 0")
        self._reader = self._connect()
        self._version = self._writer.execute("PRAGMA data_version").fetchone()
        self._cursor = self._last_seq()

    def _connect(self) -> _Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=LOCK_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
            cached_statements=512,
        )
        connection.owners = self._lock_file.parent
        return connection

    def mark_alive(self) -> None:
        if self._lock is None:
            self._lock = os.open(self._lock_file, os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    async def close(self) -> None:
        self.watch(False)
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()
        if self._lock is not None:
            self._lock_file.unlink(missing_ok=True)
            os.close(self._lock)

    async def read(self, function: Callable[[Transaction], T]) -> T:
        if not self._writing:  # its pages are cached, while each commit empties the reader's
            with suppress(sqlite3.OperationalError):  # it does not wait for locks
                return _read(self._writer, function)
        try:
            return _read(self._reader, function)
        except sqlite3.OperationalError as error:
            raise StoreError(f"cannot read the store {self._path}: {error}.") from error

    async def commit(self, changes: list[Change]) -> Transaction:
        writer, loop = self._writer, asyncio.get_running_loop()
        self._writing = True
        try:
            try:
                writer.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:  # another process is writing
                await loop.run_in_executor(self._thread, self._wait_for_lock)
            self._catch_up()
            tx = apply(writer, changes, self._restart, sqlite3.OperationalError)
            cursor = self._last_seq()
            if tx.writes:
                await loop.run_in_executor(self._thread, writer.commit)
            self._cursor = max(self._cursor, cursor)
            return tx
        except sqlite3.Error as error:
            raise StoreError(f"cannot write to the store {self._path}: {error}.") from error
        finally:
            with suppress(sqlite3.Error):
                writer.rollback()
            self._writing = False

    def _restart(self) -> None:
        self._writer.rollback()
        self._wait_for_lock()
        self._catch_up()

    def _wait_for_lock(self) -> None:
        self._writer.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")
        try:
            self._writer.execute("BEGIN IMMEDIATE")
        finally:
            self._writer.execute("PRAGMA busy_timeout = 0")

    def watch(self, wanted: bool) -> None:
        self._watching = wanted
        if wanted and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        elif not wanted and self._timer:
            self._timer.cancel()
            self._timer = None

    def _poll(self) -> None:
        self._timer = None
        try:
            if not self._writing:
                with suppress(sqlite3.OperationalError):  # busy: the next poll sees it
                    self._catch_up()
        finally:
            self.watch(self._watching)

    def _catch_up(self) -> None:
        """Announce what other processes committed since the last look."""
        version = self._writer.execute("PRAGMA data_version").fetchone()
        if version == self._version:
            return
        rows = self._writer.execute(
            "SELECT root, session, turn, type, seq FROM events WHERE seq > ? ORDER BY seq",
            (self._cursor,),
        ).fetchall()
        self._version = version
        if rows:
            self._cursor = rows[-1][-1]
            self._notify([Notice(*row[:-1]) for row in rows])

    def _last_seq(self) -> int:
        return self._writer.execute("SELECT max(seq) FROM events").fetchone()[0] or 0
