"""Token deltas between processes, on PostgreSQL. They are sent only for trees that are followed.

A process that follows a tree says so, and again every few seconds. Its first word also fetches the
replies under way from their start, since a follower can use a reply's deltas only from there.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import groupby

import msgspec

from retinue.core.events import Delta, Entry
from retinue.journal.statements import Notice

GATHER_SECONDS = 0.02
RENEW_SECONDS = 4
PIECE_CHARACTERS = 1000
"""JSON takes up to 6 bytes for each, and a notification holds under 8,000."""


class Following(msgspec.Struct, tag=True, array_like=True):
    root: str
    is_new: bool


class Piece(msgspec.Struct, tag=True, array_like=True):
    root: str
    session: str
    turn: int
    delta: Delta


class DeltaExchange:
    def __init__(self, flush: Callable[[], object], deliver: Callable[[str, Entry], None]) -> None:
        """`flush` causes a commit, which sends what `take` returns."""
        self._flush, self._deliver = flush, deliver
        self._ours: set[str] = set()
        self._theirs: dict[str, float] = {}
        """When each tree that another process follows stops counting as followed."""
        self._under_way: dict[str, list[Piece]] = {}
        """By session."""
        self._words: list[Following] = []
        self._pieces: list[Piece] = []
        self._timer: asyncio.TimerHandle | None = None
        self._renewal: asyncio.TimerHandle | None = None

    def follow(self, root: str) -> None:
        self._ours.add(root)
        self._words.append(Following(root, True))
        self._send(0)
        if not self._renewal:
            self._renewal = asyncio.get_running_loop().call_later(RENEW_SECONDS, self._renew)

    def unfollow(self, root: str) -> None:
        self._ours.discard(root)

    def publish(self, root: str, entry: Entry) -> None:
        assert isinstance(entry.event, Delta)
        piece = Piece(root, entry.session_id, entry.turn, entry.event)
        self._under_way.setdefault(piece.session, []).append(piece)
        if root in self._theirs:
            self._pieces.append(piece)
            self._send(GATHER_SECONDS)

    def noticed(self, notices: list[Notice]) -> None:
        for notice in notices if self._under_way else ():
            if notice.type in ("reply", "turn_ended"):
                self._under_way.pop(notice.session, None)

    def receive(self, item: Following | Piece) -> None:
        if isinstance(item, Piece):
            self._deliver(item.root, Entry(0, item.session, item.turn, time.time(), item.delta))
            return
        now, known = time.monotonic(), self._theirs.pop(item.root, None)
        self._theirs[item.root] = now + 3 * RENEW_SECONDS
        while self._theirs[oldest := next(iter(self._theirs))] < now:
            del self._theirs[oldest]
        if item.is_new or not known:
            for pieces in self._under_way.values():
                if pieces[0].root == item.root:
                    self._pieces += pieces
                    self._send(0)

    def take(self) -> list[Following | Piece]:
        if self._timer:
            self._timer.cancel()
        taken: list[Following | Piece] = [*self._words, *_joined(self._pieces)]
        self._timer, self._words, self._pieces = None, [], []
        return taken

    def close(self) -> None:
        for timer in filter(None, (self._timer, self._renewal)):
            timer.cancel()

    def _send(self, delay: float) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay, self._flush)

    def _renew(self) -> None:
        self._renewal = None
        if self._ours:
            self._words += [Following(root, False) for root in self._ours]
            self._send(0)
            self._renewal = asyncio.get_running_loop().call_later(RENEW_SECONDS, self._renew)


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    """Each run of consecutive deltas as one, cut to the size that can be sent."""
    for _, own in groupby(sorted(pieces, key=lambda p: p.session), lambda p: p.session):
        runs: list[list[Piece]] = []
        for piece in own:
            if runs and _continues(runs[-1][-1].delta, piece.delta):
                runs[-1].append(piece)
            else:
                runs.append([piece])
        for run in runs:
            first, text = run[0], "".join(piece.delta.text for piece in run)
            for start in range(0, len(text) or 1, PIECE_CHARACTERS):
                part, offset = text[start : start + PIECE_CHARACTERS], first.delta.offset + start
                delta = Delta(first.delta.reply_id, part, first.delta.kind, offset)
                yield Piece(first.root, first.session, first.turn, delta)


def _continues(last: Delta, delta: Delta) -> bool:
    expected = (last.reply_id, last.kind, last.offset + len(last.text))
    return (delta.reply_id, delta.kind, delta.offset) == expected
