"""Running SQL in one transaction, as a unit of work over its sessions, turns and events."""

import re
import time
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress
from operator import ne
from typing import Any, Protocol

import msgspec
from msgspec.structs import astuple
from msgspec.structs import replace as copy

from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, Spec, TurnRow
from retinue.core.values import searchable, to_json
from retinue.journal.row_cache import NO_ROWS, RowCache

Row = SessionRow | TurnRow

_ROW_TABLES = ("sessions", "turns")
_AS_JSON = (Spec, Outcome)
_decode_spec = msgspec.json.Decoder(Spec).decode
decode_outcome = msgspec.json.Decoder(Outcome).decode


def marks(count: int) -> str:
    return ", ".join("?" * count)


def _insert(table: str, columns: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(len(columns))})"


_INSERT_SESSION = _insert("sessions", SessionRow.__struct_fields__)
_INSERT_TURN = _insert("turns", (*TurnRow.__struct_fields__, "search"))
_INSERT_EVENT = _insert("events", ("root", "session", "turn", "type", "time", "level", "body"))
_EVENTS_AT_ONCE = 16
_INSERT_EVENTS = [_INSERT_EVENT + f", ({marks(7)})" * more for more in range(_EVENTS_AT_ONCE)]
_SELECT_SESSIONS = f"SELECT {', '.join(SessionRow.__struct_fields__)} FROM sessions WHERE "
_SELECT_TURNS = f"SELECT {', '.join(TurnRow.__struct_fields__)} FROM turns WHERE "


class Connection(Protocol):
    @property
    def dialect(self) -> str: ...

    def execute(self, sql: str, values: Sequence[Any], /) -> Any:
        """Return a cursor."""

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def is_alive(self, owner: str) -> bool:
        """Whether the process that called itself `owner` still has the store open."""

    def other_users(self) -> list[str]:
        """Describes each other process that is known to work on the store."""


class Notice(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Says that an event was committed, by this process or another."""

    root: str
    session: str
    turn: int
    type: str


RESYNC = Notice("", "", 0, "resync")
"""Says that notices may have been missed."""


class Statements:
    """Sessions and turns are loaded once, so every function in a change sees the same objects.

    Changes to them, new events and what is left for `later` are written together at the end, or
    sooner if a statement names their table. So no other statement may change a session or a turn.
    """

    def __init__(self, connection: Connection, cache: RowCache = NO_ROWS) -> None:
        self.connection = connection
        self.on_postgres = connection.dialect == "postgres"
        self.now = time.time()
        self.writes = 0
        self.notices: list[Notice] = []
        self.offers: list[tuple[str, str]] = []
        """The queue and the ticket of each job to add, on PostgreSQL."""
        self.flush_failed = False
        self.known: dict[Hashable, Any] = {}
        """Answers that a commit needs for each of many children. Their queries keep them true."""
        self._cache = cache
        self._stored = RowCache()
        """What the database has of the rows that were read from it or written to it."""
        self._removed_rows = False
        self._sessions: dict[str, SessionRow] = {}
        self._turns: dict[str, TurnRow] = {}
        self._new: set[str] = set()
        self._unwritten: dict[str, dict[Hashable, Any]] = {}
        """By table, changed rows. By statement, the values to run it with."""

    def execute(self, sql: str, *values: Any) -> Any:
        """Run a statement that writes."""
        self.writes += 1
        return self._run(sql, values)

    def later(self, sql: str) -> dict[Hashable, Any]:
        """The values that a write to one table is yet to run with, under keys of one's choice."""
        self.writes += 1
        return self._unwritten.get(sql) or self._unwritten.setdefault(sql, {})

    def all(self, sql: str, *values: Any) -> list[Any]:
        rows: list[Any] = self._run(sql, values).fetchall()
        return rows

    def one(self, sql: str, *values: Any) -> Any:
        rows = self._run(sql, values).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, *values: Any) -> Any:
        rows = self._run(sql, values).fetchall()
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._run(sql, values).fetchall()]

    def find_session(self, id: str) -> SessionRow | None:
        if session := self._sessions.get(id):
            return session
        if cached := self._cache.sessions.get(id):
            session = self._sessions[id] = copy(cached)
            return session
        return next(iter(self.session_rows("id = ?", id)), None)

    def find_turn(self, id: str) -> TurnRow | None:
        if turn := self._turns.get(id):
            return turn
        if cached := self._cache.turns.get(id):
            turn = self._turns[id] = copy(cached)
            return turn
        return next(iter(self.turn_rows("id = ?", id)), None)

    def session_rows(self, where: str, *values: Any) -> list[SessionRow]:
        rows, loaded = self.all(_SELECT_SESSIONS + where, *values), self._sessions
        for row in rows:
            if row[0] not in loaded:
                loaded[row[0]], self._stored.sessions[row[0]] = SessionRow(*row), SessionRow(*row)
        return [loaded[row[0]] for row in rows]

    def turn_rows(self, where: str, *values: Any) -> list[TurnRow]:
        rows, loaded = self.all(_SELECT_TURNS + where, *values), self._turns
        for row in rows:
            if row[0] not in loaded:
                stored = self._stored.turns[row[0]] = _turn(row)
                loaded[row[0]] = copy(stored)
        return [loaded[row[0]] for row in rows]

    def insert(self, row: Row) -> None:
        if isinstance(row, SessionRow):
            self._sessions[row.id], self._stored.openings[row.id] = row, []
        else:
            self._turns[row.id] = row
        self._new.add(row.id)
        self.update(row)

    def update(self, row: Row, **changes: Any) -> None:
        """`row` must be this transaction's. Fields that were set on it directly are stored too."""
        is_session = type(row) is SessionRow
        loaded = self._sessions if is_session else self._turns
        assert loaded.get(row.id) is row, "the row was read by another transaction"
        for name in changes:
            setattr(row, name, changes[name])
        self.later("sessions" if is_session else "turns")[row.id] = row

    def insert_event(
        self, notice: Notice, level: int | None, body: str, copied_time: float | None = None
    ) -> None:
        """A copy keeps its time, and is no news."""
        events = self._unwritten.get(_INSERT_EVENT) or self.later(_INSERT_EVENT)
        self.writes += 1
        events[len(events)] = (*astuple(notice), copied_time or self.now, level, body)
        if not copied_time:
            self.notices.append(notice)
        session, openings = notice.session, self._stored.openings
        if session in openings:
            openings[session].append(body)
        elif (earlier := self._cache.openings.get(session)) is not None:
            openings[session] = [*earlier, body]

    def take_opening(self, session: str) -> list[str] | None:
        """The bodies of all its events, if this process has just written them. Only for a read."""
        return self._cache.openings.pop(session, None)

    def forget_rows(self) -> None:
        """Call it after deleting any."""
        self._sessions, self._turns, self.known = {}, {}, {}
        self._cache, self._stored, self._removed_rows = NO_ROWS, RowCache(), True

    def flush(self, statements: Iterable[str] | None = None) -> None:
        failed_before, self.flush_failed = self.flush_failed, True
        for sql in list(self._unwritten) if statements is None else statements:
            values = self._unwritten.pop(sql).values()
            if sql in _ROW_TABLES:
                for row in values:
                    self._write(row)
            elif sql is _INSERT_EVENT:
                self._insert_events(list(values))
            else:
                self.connection.executemany(sql, values)
        self.flush_failed = failed_before

    def share_rows(self, cache: RowCache) -> None:
        """Call it once all that this transaction changed is committed."""
        if self._removed_rows:
            cache.clear()
        if (stored := self._stored).sessions or stored.turns or stored.openings:
            cache.add(stored)

    def _run(self, sql: str, values: Sequence[Any]) -> Any:
        if self._unwritten and (first := _ahead_of(sql, *self._unwritten)):
            self.flush(first)
        return self.connection.execute(sql, values)

    def _insert_events(self, events: list[tuple[Any, ...]]) -> None:
        """A statement costs more than a row does."""
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            group = events[start : start + _EVENTS_AT_ONCE]
            self.connection.execute(_INSERT_EVENTS[len(group) - 1], list(chain(*group)))

    def _write(self, row: Row) -> None:
        id, values = row.id, astuple(row)
        before: Row | None
        if type(row) is SessionRow:
            before = self._stored.sessions.get(id) or self._cache.sessions.get(id)
            self._stored.sessions[id] = copy(row)
        else:
            assert isinstance(row, TurnRow)
            before = self._stored.turns.get(id) or self._cache.turns.get(id)
            self._stored.turns[id] = copy(row)
        if id in self._new:
            self._new.remove(id)
            self.connection.execute(*_insertion(row, values))
        elif before and row != before:
            differs = tuple(map(ne, values, astuple(before)))
            new = [to_json(v) if type(v) in _AS_JSON else v for v in compress(values, differs)]
            self.connection.execute(_update(type(row), differs), (*new, id))


class Queries(msgspec.Struct, gc=False):
    """The base of a group of named queries."""

    _tx: Statements


@lru_cache(4000)
def _ahead_of(sql: str, *unwritten: str) -> list[str]:
    """Those that write to a table that the statement names."""
    named = _tables_in(sql)
    return [each for each in unwritten if each in named or named & _tables_in(each)]


def _tables_in(sql: str) -> set[str]:
    return set(re.findall(r"\b(?:FROM|JOIN|INTO|UPDATE) (\w+)", sql)) - {"SET"}


@lru_cache(2000)
def _update(kind: type[Row], differs: tuple[bool, ...]) -> str:
    table = "sessions" if kind is SessionRow else "turns"
    columns = ", ".join(f"{name} = ?" for name in compress(kind.__struct_fields__, differs))
    return f"UPDATE {table} SET {columns} WHERE id = ?"


def _insertion(row: Row, values: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """A root's task is kept once more, in the form that a search compares."""
    if isinstance(row, SessionRow):
        return _INSERT_SESSION, values
    search = None if row.parent else searchable(row.spec.task)
    outcome = row.outcome and to_json(row.outcome)
    return _INSERT_TURN, (*values[:-2], to_json(row.spec), outcome, search)


def _turn(row: Sequence[Any]) -> TurnRow:
    fields = dict(zip(TurnRow.__struct_fields__, row, strict=True))
    fields["spec"] = _decode_spec(row[-2])
    fields["outcome"] = row[-1] and decode_outcome(row[-1])
    return TurnRow(**fields)
