"""The journal on PostgreSQL.

A batch locks each tree that it changes until it commits. So within one tree sequence numbers are
in commit order, and a stream's cursor cannot pass an event that commits late.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import msgspec
import psycopg
from psycopg.pq import TransactionStatus

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.batch import Change, apply, resolve_futures
from retinue.journal.connections import SESSION_SETTINGS, Bundler, Link, connect, conninfo, lock_id
from retinue.journal.deltas import DeltaExchange, Following, Piece
from retinue.journal.row_cache import NO_ROWS
from retinue.journal.statements import RESYNC, Notice
from retinue.journal.transaction import Transaction

T = TypeVar("T")

PAYLOAD_BYTES = 7900
MAX_READS = 50
"""How many reads may share one snapshot."""

_NOTE_COMMIT = (
    "INSERT INTO commits (owner, number) VALUES (?, ?) "
    "ON CONFLICT (owner) DO UPDATE SET number = excluded.number, time = now()"
)
_FORGET_COMMITS = (
    "DELETE FROM commits WHERE owner IN "
    "(SELECT owner FROM commits WHERE time < now() - interval '1 day' FOR UPDATE SKIP LOCKED)"
)


class _StartOver(Exception):
    """A bundled batch went wrong, and only one statement at a time can show whose fault it is."""


def _start_over() -> NoReturn:
    raise _StartOver


def _payloads(owner: str, items: Sequence[object]) -> Iterator[str]:
    """As few messages as hold the items, which keep their order."""
    payload = msgspec.json.encode((owner, items))
    if len(payload) > PAYLOAD_BYTES and len(items) > 1:
        yield from _payloads(owner, items[: len(items) // 2])
        yield from _payloads(owner, items[len(items) // 2 :])
    elif items and len(payload) <= PAYLOAD_BYTES:
        yield payload.decode()


class PostgresDatabase:
    shared = True
    rows = NO_ROWS

    def __init__(
        self, url: str, owner: str, notify: Callable[[list[Notice]], None], deltas: DeltaExchange
    ) -> None:
        self._url, self._owner, self._notify, self._deltas = url, owner, notify, deltas
        self._number = 0
        """Of the last attempt to commit."""
        self._reads: list[Change] = []
        self._reading: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await asyncio.to_thread(self._open)
            self._listener = await self._listen()
        except psycopg.Error as error:
            shown = self._url.partition("://")[2] in str(error)  # with any password
            cause = "the address is malformed" if shown else str(error)
            raise StoreError(f"cannot open PostgreSQL: {cause}") from None
        self._listening = asyncio.create_task(self._receive_notices())

    def _open(self) -> None:
        self._writer = Link(self._url, self._owner)
        with self._writer.raw.transaction():
            self._writer.execute("SELECT pg_advisory_xact_lock(?)", (lock_id("schema"),))
            schema.migrate(self._writer)
            self._writer.execute(_FORGET_COMMITS)
        self._reader = Link(self._url, self._owner)

    def stop_waiting(self) -> None:
        """Its waits for locks are short, and those for an outage end when it is closed."""

    def mark_alive(self) -> None:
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
            while self._reading:
                await asyncio.shield(self._reading)
            await asyncio.to_thread(connection.close)

    async def read(self, function: Callable[[Transaction], T]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._reads.append(Change("", function, future))
        if not self._reading:
            self._reading = asyncio.create_task(self._read_queued())
        return await future

    async def _read_queued(self) -> None:
        try:
            while reads := self._reads[:MAX_READS]:
                del self._reads[:MAX_READS]
                try:
                    await self._reader.run(partial(self._read, reads))
                except Exception as error:
                    for read in reads:
                        read.error = error
                resolve_futures(reads)
        finally:
            self._reading = None

    def _read(self, reads: list[Change]) -> None:
        reader = self._reader
        for read in reads:
            if reader.raw.pgconn.transaction_status == TransactionStatus.IDLE:
                reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            try:
                read.result, read.error = read.function(Transaction(reader)), None
            except psycopg.Error as error:
                if reader.raw.closed:
                    raise
                read.error = StoreError(f"PostgreSQL refused the work: {error}")
                reader.roll_back()
            except Exception as error:
                read.error = error
        reader.raw.commit()  # a rollback would drop the prepared statements

    async def scrub(self) -> None:
        """The server's files, and its logs of changes, are its administrator's to erase."""

        def vacuum() -> None:
            with connect(self._url, self._owner) as connection:
                connection.execute("VACUUM (SKIP_LOCKED) events, turns, blobs, sessions, passages")

        try:
            await asyncio.to_thread(vacuum)
        except psycopg.Error as error:
            raise StoreError(f"it is deleted, but its space is not free yet: {error}") from error

    async def commit(self, changes: list[Change]) -> Transaction:
        return await self._writer.run(partial(self._commit, changes, self._deltas.take(), []))

    def _commit(
        self, changes: list[Change], deltas: Sequence[object], tried: list[Transaction]
    ) -> Transaction:
        writer = self._writer
        if tried and self._was_committed(changes):  # only the acknowledgement was lost
            return tried[-1]
        for change in changes:
            change.broken = False
        try:
            self._begin(changes)
            bundler = Bundler(writer)
            tx = apply(bundler, changes, _start_over, psycopg.Error)
            if not bundler.failed:
                self._announce(tx, deltas)
                tried.append(tx)
                bundler.execute("COMMIT").send()
                return tx
        except Exception:
            if writer.raw.closed:
                raise
        writer.roll_back()
        for change in changes:
            change.broken = False
        try:
            self._begin(changes)
            writer.execute("SAVEPOINT batch")
            restart = partial(writer.execute, "ROLLBACK TO batch")
            tx = apply(writer, changes, restart, psycopg.OperationalError)
            self._announce(tx, deltas)
            tried.append(tx)
            if writer.execute("COMMIT").statusmessage != "COMMIT":
                raise StoreError("PostgreSQL refused a statement, so nothing was stored.")
            return tx
        finally:
            if not writer.raw.closed:
                writer.roll_back()

    def _begin(self, changes: list[Change]) -> None:
        locks = ",".join(map(str, sorted({lock_id(change.lock) for change in changes})))
        self._writer.raw.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT count(pg_advisory_xact_lock(id)) "
            f"FROM unnest('{{{locks}}}'::bigint[]) AS id".encode(),
            prepare=False,
        )

    def _announce(self, tx: Transaction, deltas: Sequence[object]) -> None:
        self._number += 1
        if tx.offers:
            from retinue.journal.job_queue import defer

            defer(self._writer.raw, tx.offers)
        if tx.writes:  # any other can simply be made again
            tx.connection.execute(_NOTE_COMMIT, (self._owner, self._number))
        news = {"retinue_deltas": deltas, "retinue": list(dict.fromkeys(tx.notices))}
        for channel, items in news.items():
            for payload in _payloads(self._owner, items):
                tx.connection.execute("SELECT pg_notify(?, ?)", (channel, payload))

    def _was_committed(self, changes: list[Change]) -> bool:
        self._begin(changes)  # the last attempt holds these locks until it has ended
        sql = "SELECT 1 FROM commits WHERE owner = ? AND number = ?"
        found = self._writer.execute(sql, (self._owner, self._number)).fetchone()
        self._writer.roll_back()
        return found is not None

    async def _listen(self) -> "psycopg.AsyncConnection[Any]":
        address = conninfo(self._url, self._owner)
        listener = await psycopg.AsyncConnection.connect(address, autocommit=True)
        await listener.execute("SELECT pg_advisory_lock(%s)", (lock_id(f"owner {self._owner}"),))
        await listener.execute(f"{SESSION_SETTINGS}; LISTEN retinue; LISTEN retinue_deltas")
        return listener

    async def _receive_notices(self) -> None:
        decode = msgspec.json.Decoder(tuple[str, list[Notice]]).decode
        decode_deltas = msgspec.json.Decoder(tuple[str, list[Following | Piece]]).decode
        while True:
            try:
                if self._listener.closed:
                    self._listener = await self._listen()
                    self._notify([RESYNC])
                async for message in self._listener.notifies():
                    if message.payload.startswith(self._owner, 2):
                        continue
                    if message.channel == "retinue":
                        self._notify(decode(message.payload)[1])
                    else:
                        for item in decode_deltas(message.payload)[1]:
                            self._deltas.receive(item)
            except psycopg.OperationalError:
                await self._listener.close()
                await asyncio.sleep(0.2)
