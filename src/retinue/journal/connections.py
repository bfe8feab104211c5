"""Connections to PostgreSQL, which outlast outages and save round trips."""

import asyncio
import hashlib
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from retinue.errors import StoreError

T = TypeVar("T")

OUTAGE_SECONDS = 300
"""How long work pauses for an unreachable database before it is suspended."""
MAX_UNSENT = 500
SESSION_SETTINGS = (
    "SET idle_in_transaction_session_timeout = '8s'; SET tcp_keepalives_idle = 5; "
    "SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"
)
"""A process that freezes, or whose machine vanishes, must not keep its locks."""

_CLIENT = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 2}
_CLIENT |= {"keepalives_count": 3, "tcp_user_timeout": 20_000}


def conninfo(url: str, owner: str) -> str:
    given = conninfo_to_dict(f"postgresql://{url.partition('://')[2]}")
    return make_conninfo("", **_CLIENT | given | {"application_name": f"retinue {owner}"})


def connect(url: str, owner: str) -> "psycopg.Connection[Any]":
    connection = psycopg.connect(conninfo(url, owner), autocommit=True)
    connection.execute(SESSION_SETTINGS)
    return connection


def lock_id(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


@cache
def _translate(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


class Link:
    """A connection with a thread of its own, which reconnects for as long as an outage lasts."""

    dialect = "postgres"

    def __init__(self, url: str, owner: str) -> None:
        self._connect = partial(connect, url, owner)
        self._thread = ThreadPoolExecutor(1, "retinue-postgres")
        self.raw = self._connect()
        self.closing = False
        self.prepared: dict[str, bytes] = {}
        """The names of the statements that `Bundler` has prepared."""

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(_translate(sql), values)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for values in rows:
            self.execute(sql, values)

    def is_alive(self, owner: str) -> bool:
        sql = "SELECT pg_try_advisory_xact_lock_shared(?)"
        return not self.execute(sql, (lock_id(f"owner {owner}"),)).fetchone()[0]

    def other_users(self) -> list[str]:
        sql = (
            "SELECT DISTINCT substr(application_name, 9), "
            "coalesce(host(client_addr), 'this machine') "
            "FROM pg_stat_activity WHERE datname = current_database() "
            "AND application_name LIKE 'retinue %'"
        )
        found = self.execute(sql, ()).fetchall()
        return [f"a process on {place}" for owner, place in found if self.is_alive(owner)]

    def roll_back(self) -> None:
        """psycopg then drops every prepared statement."""
        self.prepared = {}
        self.raw.rollback()

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    def _run(self, work: Callable[[], T]) -> T:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                if self.raw.closed:
                    self.raw, self.prepared = self._connect(), {}
                return work()
            except psycopg.Error as error:
                if not self.raw.closed or self.closing or time.monotonic() > deadline:
                    raise StoreError(f"PostgreSQL refused the work: {error}") from error
                time.sleep(0.2)

    def close(self) -> None:
        self._thread.shutdown()
        self.raw.close()


class Bundler:
    """Holds statements back until a result is read, and then sends them as one message.

    A tree's lock is held across every round trip, so their number limits how fast a tree goes.
    Pipeline mode would save as many, but the server cannot time out a client that freezes in it.
    An error may surface at a later statement, so after `failed` the transaction is of no use.
    """

    dialect = "postgres"
    _numbers = itertools.count()

    def __init__(self, link: Link) -> None:
        self._link, self.is_alive, self.other_users = link, link.is_alive, link.other_users
        self._unsent: list[tuple[str, Sequence[Any]]] = []
        self._literal = Transformer(link.raw).as_literal
        self.failed = False

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> "Bundler":
        """The result stands for a cursor, until the next statement."""
        if len(self._unsent) >= MAX_UNSENT:
            self.send()
        self._unsent.append((sql, values))
        return self

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for values in rows:
            self.execute(sql, values)

    def fetchall(self) -> Any:
        return self._cursor().fetchall()

    def fetchone(self) -> Any:
        return self._cursor().fetchone()

    @property
    def rowcount(self) -> Any:
        return self._cursor().rowcount

    def send(self) -> None:
        if statements := self._unsent:
            failed, self.failed, self._unsent = self.failed, True, []
            text = b";\n".join(self._text(sql, values) for sql, values in statements)
            self._link.raw.execute(text, prepare=False)
            self.failed = failed

    def _cursor(self) -> Any:
        last = self._unsent.pop()
        self.send()
        failed, self.failed = self.failed, True
        cursor = self._link.execute(*last)
        self.failed = failed
        return cursor

    def _text(self, sql: str, values: Sequence[Any]) -> bytes:
        if not values:
            return sql.encode()
        prepared, preamble = self._link.prepared, b""
        if sql not in prepared:
            first, *rest = sql.split("?")
            body = first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))
            prepared[sql] = b"retinue_%d" % next(self._numbers)
            preamble = b"PREPARE %b AS %b;\n" % (prepared[sql], body.encode())
        arguments = b",".join(map(self._literal, values))
        return b"%bEXECUTE %b(%b)" % (preamble, prepared[sql], arguments)
