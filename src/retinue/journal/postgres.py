"""The journal on PostgreSQL.

A batch locks each tree that it changes until it commits. So within one tree sequence numbers are
in commit order, and a stream's cursor cannot pass an event that commits late.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
import psycopg

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.batch import Change, apply
from retinue.journal.transaction import Notice, Transaction

T = TypeVar("T")

OUTAGE_SECONDS = 300
"""How long work pauses for an unreachable database before it is suspended."""
RESYNC = Notice("", "", 0, "resync")
"""Says that notices may have been missed."""


def _lock_id(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


@cache
def _translate(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


class _Connection:
    """A connection with a thread of its own, which reconnects for as long as an outage lasts."""

    dialect = "postgres"

    def __init__(self, url: str) -> None:
        self._url = url
        self._thread = ThreadPoolExecutor(1, "retinue-postgres")
        self.raw = psycopg.connect(url, autocommit=True, connect_timeout=10)
        self.closing = False

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(_translate(sql).encode(), values)

    def is_alive(self, owner: str) -> bool:
        sql = "SELECT pg_try_advisory_xact_lock_shared(?)"
        return not self.execute(sql, (_lock_id(f"owner {owner}"),)).fetchone()[0]

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    def _run(self, work: Callable[[], T]) -> T:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                if self.raw.closed:
                    self.raw = psycopg.connect(self._url, autocommit=True, connect_timeout=10)
                return work()
            except psycopg.Error as error:
                if not self.raw.closed or self.closing or time.monotonic() > deadline:
                    raise StoreError(f"PostgreSQL refused the work: {error}") from error
                time.sleep(0.2)

    def close(self) -> None:
        self._thread.shutdown()
        self.raw.close()


class PostgresDatabase:
    shared = True

    def __init__(self, url: str, owner: str, notify: Callable[[list[Notice]], None]) -> None:
        self._url, self._owner, self._notify = url, owner, notify

    async def open(self) -> None:
        try:
            await asyncio.to_thread(self._open)
            self._listener = await self._listen()
        except psycopg.Error as error:
            cause = str(error) if self._url not in str(error) else "the address is malformed"
            raise StoreError(f"cannot open PostgreSQL: {cause}") from None
        self._listening = asyncio.create_task(self._receive_notices())

    def _open(self) -> None:
        self._writer = _Connection(self._url)
        with self._writer.raw.transaction():
            self._writer.execute("SELECT pg_advisory_xact_lock(?)", (_lock_id("schema"),))
            schema.migrate(self._writer)
        self._reader = _Connection(self._url)

    def appear(self) -> None:
        """The listening connection already holds this owner's lock."""

    def watch(self, wanted: bool) -> None:
        """Listening costs nothing, so it is always on."""

    async def close(self) -> None:
        self._listening.cancel()
        with suppress(asyncio.CancelledError):
            await self._listening
        await self._listener.close()
        for connection in (self._reader, self._writer):
            connection.closing = True
            await asyncio.to_thread(connection.close)

    async def read(self, function: Callable[[Transaction], T]) -> T:
        def work() -> T:
            self._reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            try:
                return function(Transaction(self._reader))
            finally:
                self._reader.raw.rollback()

        return await self._reader.run(work)

    async def commit(self, changes: list[Change]) -> Transaction:
        return await self._writer.run(partial(self._commit, changes, []))

    def _commit(self, changes: list[Change], tried: list[tuple[str, Transaction]]) -> Transaction:
        writer = self._writer
        if tried and self._committed(tried[-1][0]):  # only the acknowledgement was lost
            return tried[-1][1]
        locks = sorted({_lock_id(change.lock) for change in changes})
        with writer.raw.transaction():
            xid = writer.execute(
                "SELECT pg_current_xact_id()::text, count(pg_advisory_xact_lock(id)) "
                "FROM unnest(?::bigint[]) AS id",
                (locks,),
            ).fetchone()[0]
            writer.execute("SAVEPOINT batch")
            restart = partial(writer.execute, "ROLLBACK TO batch")
            tx = apply(writer, changes, restart, psycopg.OperationalError)
            notices = list(dict.fromkeys(tx.notices))
            for start in range(0, len(notices), 80):  # a payload holds under 8,000 bytes
                payload = msgspec.json.encode((self._owner, notices[start : start + 80]))
                writer.execute("SELECT pg_notify('retinue', ?)", (payload.decode(),))
            tried.append((xid, tx))
        return tx

    def _committed(self, xid: str) -> bool:
        while True:
            try:
                status = self._writer.execute("SELECT pg_xact_status(?::xid8)", (xid,)).fetchone()
            except psycopg.errors.InvalidParameterValue:  # a crash forgot the transaction
                return False
            if status[0] != "in progress":
                return bool(status[0] == "committed")
            time.sleep(0.05)

    async def _listen(self) -> "psycopg.AsyncConnection[Any]":
        listener = await psycopg.AsyncConnection.connect(
            self._url, autocommit=True, connect_timeout=10
        )
        await listener.execute("SELECT pg_advisory_lock(%s)", (_lock_id(f"owner {self._owner}"),))
        await listener.execute("LISTEN retinue")
        return listener

    async def _receive_notices(self) -> None:
        decode = msgspec.json.Decoder(tuple[str, list[Notice]]).decode
        while True:
            try:
                if self._listener.closed:
                    self._listener = await self._listen()
                    self._notify([RESYNC])
                async for message in self._listener.notifies():
                    sender, notices = decode(message.payload)
                    if sender != self._owner:
                        self._notify(notices)
            except psycopg.OperationalError:
                await self._listener.close()
                await asyncio.sleep(0.2)
