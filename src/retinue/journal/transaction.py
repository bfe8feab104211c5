"""One database transaction. SQL is written once, with `?` marks, for both databases."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

from msgspec.structs import astuple

from retinue.errors import NotFound
from retinue.journal.events import Entry, Event, Outcome, Value, decode_event, to_json
from retinue.journal.records import (
    SESSION_COLUMNS,
    TURN_COLUMNS,
    SessionRow,
    TurnRow,
    decode_outcome,
    read_turn,
    turn_id,
)


class Connection(Protocol):
    @property
    def dialect(self) -> str: ...

    def execute(self, sql: str, values: Sequence[Any], /) -> Any:
        """Return a cursor."""

    def is_alive(self, owner: str) -> bool:
        """Whether the process that called itself `owner` still has the store open."""


class Notice(NamedTuple):
    """Says that an event was committed, by this process or another."""

    root: str
    session: str
    turn: int
    type: str


class Transaction:
    """Sessions and turns are loaded once, so every function in a change sees the same objects."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.now = time.time()
        self.writes = 0
        self.notices: list[Notice] = []
        self.on_commit: list[Callable[[], object]] = []
        """Run on the event loop, before anyone is notified."""
        self._sessions: dict[str, SessionRow] = {}
        self._turns: dict[str, TurnRow] = {}
        self._epochs: dict[str, int | None] = {}

    def execute(self, sql: str, *values: Any) -> Any:
        """Run a statement that writes."""
        self.writes += 1
        return self.connection.execute(sql, values)

    def all(self, sql: str, *values: Any) -> list[Any]:
        rows: list[Any] = self.connection.execute(sql, values).fetchall()
        return rows

    def one(self, sql: str, *values: Any) -> Any:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    def sessions(self, where: str, *values: Any) -> list[SessionRow]:
        rows = self.all(f"SELECT {SESSION_COLUMNS} FROM sessions WHERE {where}", *values)
        return [self._sessions.setdefault(row[0], SessionRow(*row)) for row in rows]

    def find_session(self, id: str) -> SessionRow | None:
        return self._sessions.get(id) or next(iter(self.sessions("id = ?", id)), None)

    def session(self, id: str) -> SessionRow:
        if session := self.find_session(id):
            return session
        raise NotFound(f'no session "{id}".')

    def turns(self, where: str, *values: Any) -> list[TurnRow]:
        rows = self.all(f"SELECT {TURN_COLUMNS} FROM turns WHERE {where}", *values)
        known = self._turns
        return [known.get(row[0]) or known.setdefault(row[0], read_turn(row)) for row in rows]

    def turn(self, id: str) -> TurnRow:
        if turn := self._turns.get(id) or next(iter(self.turns("id = ?", id)), None):
            return turn
        session, _, number = id.rpartition(".")
        raise NotFound(f"session {session} has no turn {number}.")

    def epoch(self, id: str) -> int | None:
        """Of a running turn, else None."""
        if turn := self._turns.get(id):
            return turn.epoch if turn.state == "running" else None
        if id not in self._epochs:
            self._epochs.update(self.all(f"{_EPOCHS} = ?", id))
        return self._epochs.get(id)

    def read_epochs(self, ids: list[str]) -> None:
        """On PostgreSQL, in one round trip."""
        if ids:
            self._epochs.update(self.all(f"{_EPOCHS} = ANY(?)", ids))

    def outcome(self, turn: str) -> Outcome | None:
        body = self.value("SELECT outcome FROM turns WHERE id = ?", turn)
        return decode_outcome(body) if body else None

    def last_turn(self, session: SessionRow) -> TurnRow:
        return self.turn(turn_id(session.id, session.turns))

    def insert(self, row: SessionRow | TurnRow) -> None:
        values = astuple(row)
        if isinstance(row, SessionRow):
            self._sessions[row.id] = row
            self.execute(_INSERT_SESSION, *values)
        else:
            self._turns[row.id] = row
            self.execute(_INSERT_TURN, *values[:-2], to_json(row.spec), None)

    def update(self, row: SessionRow | TurnRow, **changes: Any) -> None:
        values = []
        for name, value in changes.items():
            setattr(row, name, value)
            values.append(to_json(value) if isinstance(value, Value) else value)
        table = "sessions" if isinstance(row, SessionRow) else "turns"
        self.execute(_update(table, tuple(changes)), *values, row.id)

    def append(self, root: str, session: str, turn: int, event: Event) -> None:
        type = event.type
        self.execute(_INSERT_EVENT, root, session, turn, self.now, type, to_json(event))
        self.notices.append(Notice(root, session, turn, type))

    def entries(self, where: str, *values: Any) -> list[Entry]:
        rows = self.all(f"SELECT seq, session, turn, time, body FROM events WHERE {where}", *values)
        return [Entry(row[0], row[1], row[2], row[3], decode_event(row[4])) for row in rows]


def _insert(table: str, columns: str) -> str:
    return f"INSERT INTO {table} ({columns}) VALUES ({'?, ' * columns.count(',')}?)"


@cache
def _update(table: str, columns: tuple[str, ...]) -> str:
    return f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?"


_EPOCHS = "SELECT id, CASE state WHEN 'running' THEN epoch END FROM turns WHERE id"
_INSERT_EVENT = _insert("events", "root, session, turn, time, type, body")
_INSERT_SESSION = _insert("sessions", SESSION_COLUMNS)
_INSERT_TURN = _insert("turns", TURN_COLUMNS)
