"""The sessions and turns that a process used lately, so that it need not read them back."""

from retinue.core.records import SessionRow, TurnRow

MOST_ROWS = 10_000
LONGEST_TEXT = 2_000
"""A turn with more is kept only while it runs, when its text is in memory anyway."""


class RowCache:
    """Rows as they are committed. It is emptied whenever another process commits.

    Nothing changes these objects: a transaction works on copies.
    """

    def __init__(self) -> None:
        self.sessions: dict[str, SessionRow] = {}
        self.turns: dict[str, TurnRow] = {}

    def clear(self) -> None:
        self.sessions.clear()
        self.turns.clear()

    def add(self, other: "RowCache") -> None:
        if len(self.sessions) + len(self.turns) > MOST_ROWS:
            self.clear()
        self.sessions |= other.sessions
        for id, turn in other.turns.items():
            if turn.state == "running" or _is_small(turn):
                self.turns[id] = turn
            else:
                self.turns.pop(id, None)


NO_ROWS = RowCache()
"""For a transaction that cannot tell whether another process has committed."""


def _is_small(turn: TurnRow) -> bool:
    size = len(turn.spec.task) + (len(turn.outcome.output) if turn.outcome else 0)
    return size <= LONGEST_TEXT and not turn.spec.attachments
