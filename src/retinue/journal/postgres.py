"""The journal on PostgreSQL.

A batch locks each tree that it changes until it commits. So within one tree sequence numbers are
in commit order, and a stream's cursor cannot pass an event that commits late.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.batch import Change, apply
from retinue.journal.deltas import DeltaExchange, Following, Piece
from retinue.journal.transaction import Notice, Transaction

T = TypeVar("T")

OUTAGE_SECONDS = 300
"""How long work pauses for an unreachable database before it is suspended."""
RESYNC = Notice("", "", 0, "resync")
"""Says that notices may have been missed."""
PAYLOAD_BYTES = 7900

_CLIENT = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 2}
_CLIENT |= {"keepalives_count": 3, "tcp_user_timeout": 20_000}
_SESSION = (
    "SET idle_in_transaction_session_timeout = '8s'; SET tcp_keepalives_idle = 5; "
    "SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"
)
"""A process that freezes, or whose machine vanishes, must not keep its locks."""


def _conninfo(url: str, owner: str) -> str:
    given = conninfo_to_dict(f"postgresql://{url.partition('://')[2]}")
    return make_conninfo("", **_CLIENT | given | {"application_name": f"retinue {owner}"})


def connect(url: str, owner: str) -> "psycopg.Connection[Any]":
    connection = psycopg.connect(_conninfo(url, owner), autocommit=True)
    connection.execute(_SESSION)
    return connection


def _payloads(owner: str, items: Sequence[object]) -> Iterator[str]:
    """As few messages as hold the items, which keep their order."""
    payload = msgspec.json.encode((owner, items))
    if len(payload) > PAYLOAD_BYTES and len(items) > 1:
        yield from _payloads(owner, items[: len(items) // 2])
        yield from _payloads(owner, items[len(items) // 2 :])
    elif items and len(payload) <= PAYLOAD_BYTES:
        yield payload.decode()


def _lock_id(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


@cache
def _translate(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


class _Connection:
    """A connection with a thread of its own, which reconnects for as long as an outage lasts."""

    dialect = "postgres"

    def __init__(self, url: str, owner: str) -> None:
        self._connect = partial(connect, url, owner)
        self._thread = ThreadPoolExecutor(1, "retinue-postgres")
        self.raw = self._connect()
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
                    self.raw = self._connect()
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

    def __init__(
        self, url: str, owner: str, notify: Callable[[list[Notice]], None], deltas: DeltaExchange
    ) -> None:
        self._url, self._owner, self._notify, self._deltas = url, owner, notify, deltas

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
        self._writer = _Connection(self._url, self._owner)
        with self._writer.raw.transaction():
            self._writer.execute("SELECT pg_advisory_xact_lock(?)", (_lock_id("schema"),))
            schema.migrate(self._writer)
        self._reader = _Connection(self._url, self._owner)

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
        return await self._writer.run(partial(self._commit, changes, self._deltas.take(), []))

    def _commit(
        self, changes: list[Change], deltas: Sequence[object], tried: list[tuple[str, Transaction]]
    ) -> Transaction:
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
            news = {"retinue_deltas": deltas, "retinue": list(dict.fromkeys(tx.notices))}
            for channel, items in news.items():
                for payload in _payloads(self._owner, items):
                    writer.execute("SELECT pg_notify(?, ?)", (channel, payload))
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
        conninfo = _conninfo(self._url, self._owner)
        listener = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        await listener.execute("SELECT pg_advisory_lock(%s)", (_lock_id(f"owner {self._owner}"),))
        await listener.execute(f"{_SESSION}; LISTEN retinue; LISTEN retinue_deltas")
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
