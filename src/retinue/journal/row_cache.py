"""The sessions and turns that a process used lately, so that it need not read them back."""

from typing import NoReturn

import msgspec

from retinue.core.records import SessionRow, TurnRow

MOST_ROWS = 10_000
LONGEST_TEXT = 2_000
"""A turn with more is kept only while it runs, when its text is in memory anyway."""


class RowCache(msgspec.Struct):
    """Rows as they are committed. It is emptied whenever another process commits.

    Nothing changes these objects: a transaction works on copies.
    """

    sessions: dict[str, SessionRow] = {}
    turns: dict[str, TurnRow] = {}
    openings: dict[str, list[str]] = {}
    """By session, from when it is made until its first turn loads: the body of every event."""

    def clear(self) -> None:
        self.sessions.clear()
        self.turns.clear()
        self.openings.clear()

    def add(self, other: "RowCache") -> None:
        if len(self.sessions) + len(self.turns) > MOST_ROWS:
            self.clear()
        self.sessions |= other.sessions
        for id, turn in other.turns.items():
            if turn.state == "running" or _is_small(turn):
                self.turns[id] = turn
            else:
                self.turns.pop(id, None)
        for id, bodies in other.openings.items():
            if sum(map(len, bodies)) <= LONGEST_TEXT:
                self.openings[id] = bodies
            else:
                self.openings.pop(id, None)


NO_ROWS = RowCache()
"""For a transaction that cannot tell whether another process has committed."""


class NotCached(BaseException):
    """A read needs the database after all."""


class NoDatabase:
    """The connection of a read that is to use nothing but the cache."""

    dialect = "none"

    def execute(self, *_: object) -> NoReturn:
        raise NotCached

    executemany = is_alive = other_users = execute


def _is_small(turn: TurnRow) -> bool:
    size = len(turn.spec.task) + (len(turn.outcome.output) if turn.outcome else 0)
    return size <= LONGEST_TEXT and not turn.spec.attachments
