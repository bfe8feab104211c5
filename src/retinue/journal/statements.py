"""Running SQL in one transaction, and the session and turn rows that it has loaded."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, Spec, TurnRow

SESSION_COLUMNS = ", ".join(SessionRow.__struct_fields__)
TURN_COLUMNS = ", ".join(TurnRow.__struct_fields__)

_decode_spec = msgspec.json.Decoder(Spec).decode
decode_outcome = msgspec.json.Decoder(Outcome).decode


class Connection(Protocol):
    @property
    def dialect(self) -> str: ...

    def execute(self, sql: str, values: Sequence[Any], /) -> Any:
        """Return a cursor."""

    def is_alive(self, owner: str) -> bool:
        """Whether the process that called itself `owner` still has the store open."""

    def other_users(self) -> list[str]:
        """Describes each other process that is known to work on the store."""


class Notice(NamedTuple):
    """Says that an event was committed, by this process or another."""

    root: str
    session: str
    turn: int
    type: str


RESYNC = Notice("", "", 0, "resync")
"""Says that notices may have been missed."""


class Statements:
    """Sessions and turns are loaded once, so every function in a change sees the same objects."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.on_postgres = connection.dialect == "postgres"
        self.now = time.time()
        self.writes = 0
        self.notices: list[Notice] = []
        self.loaded_sessions: dict[str, SessionRow] = {}
        self.loaded_turns: dict[str, TurnRow] = {}
        self.loaded_epochs: dict[str, int | None] = {}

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

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.all(sql, *values)]

    def session_rows(self, where: str, *values: Any) -> list[SessionRow]:
        rows = self.all(f"SELECT {SESSION_COLUMNS} FROM sessions WHERE {where}", *values)
        return [self.loaded_sessions.setdefault(row[0], SessionRow(*row)) for row in rows]

    def turn_rows(self, where: str, *values: Any) -> list[TurnRow]:
        rows = self.all(f"SELECT {TURN_COLUMNS} FROM turns WHERE {where}", *values)
        loaded = self.loaded_turns
        return [loaded.get(row[0]) or loaded.setdefault(row[0], _turn(row)) for row in rows]


class Queries:
    """The base of a group of named queries."""

    __slots__ = ("_tx",)

    def __init__(self, tx: Statements) -> None:
        self._tx = tx


def marks(count: int) -> str:
    return ", ".join("?" * count)


def _turn(row: Sequence[Any]) -> TurnRow:
    fields = dict(zip(TurnRow.__struct_fields__, row, strict=True))
    fields["spec"] = _decode_spec(row[-2])
    fields["outcome"] = row[-1] and decode_outcome(row[-1])
    return TurnRow(**fields)
