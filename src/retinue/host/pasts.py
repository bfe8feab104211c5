"""What chats have said so far, kept between their turns so that each reads only what is new."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import msgspec

from retinue.core.events import Event, Message, ToolResult
from retinue.core.records import SessionRow
from retinue.journal.transaction import Transaction

KEPT_BYTES = 16 * 2**20
"""Of stored events and their attachments. Decoded and encoded, they take about three times that."""
SMALLEST_BYTES = 8_000
"""A shorter history is quicker to read again than to keep."""


class Past(msgspec.Struct):
    """A session's stored events since its last compaction, as a turn found them."""

    identity: tuple[float, int]
    """A compaction changes it, and so does erasing the session and using its id again."""
    events: list[Event] = []
    last_seq: int = 0
    size: int = 0
    built: dict[Hashable, Any] = {}
    """What the engine made of these events, or of the first of them in an earlier turn."""

    @classmethod
    def read(cls, tx: Transaction, session: SessionRow, earlier: "Past | None") -> "Past":
        identity = (session.created, session.history_start)
        if opening := tx.history.opening(session):  # which `Pasts` does not keep
            return cls(identity, opening)
        if not earlier or earlier.identity != identity:
            earlier = cls(identity)
        new, last_seq, size = tx.history.checkpoint(session, after=earlier.last_seq)
        for event in new:
            if isinstance(event, Message | ToolResult) and event.attachments:
                size += sum(each.size for each in event.attachments)
        return cls(identity, earlier.events + new, last_seq, earlier.size + size, earlier.built)


class Pasts:
    """Those of the sessions that had a turn most recently."""

    def __init__(self) -> None:
        self._by_session: OrderedDict[str, Past] = OrderedDict()
        self._size = 0

    def take(self, session: str) -> Past | None:
        past = self._by_session.pop(session, None)
        self._size -= past.size if past else 0
        return past

    def keep(self, session: SessionRow, past: Past) -> None:
        """Only the model loop's, since the other engines may change their events."""
        if session.turns == 1 or session.engine != "loop":
            return
        self.take(session.id)
        if SMALLEST_BYTES <= past.size <= KEPT_BYTES:
            self._by_session[session.id] = past
            self._size += past.size
            while self._size > KEPT_BYTES:
                self.take(next(iter(self._by_session)))

    def clear(self) -> None:
        self._by_session.clear()
        self._size = 0
