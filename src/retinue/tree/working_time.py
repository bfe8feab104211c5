"""How long work took, without the time in which no process ran its tree or no turn was open."""

from bisect import bisect_right
from collections.abc import Iterable

from retinue.core.events import Resumed
from retinue.core.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.tree.owners import is_suspended, top_of

Span = tuple[float, float]


class Clock:
    """It runs only while one of its spans is open and its tree has a process."""

    def __init__(self, spans: Iterable[Span], downtime: list[Span]) -> None:
        running = without(joined(spans), downtime)
        self._starts, self._passed = [start for start, _ in running], [0.0]
        for start, end in running:
            self._passed.append(self._passed[-1] + end - start)
        self.seconds = self._passed[-1]

    def at(self, time: float) -> float:
        """What it read at that moment."""
        i = bisect_right(self._starts, time) - 1
        return min(self._passed[i] + time - self._starts[i], self._passed[i + 1]) if i >= 0 else 0


def downtime(tx: Transaction, session: SessionRow) -> list[Span]:
    """When its tree, or its job apart, had work and no process.

    Each span starts at the last thing that was stored there.
    """
    top = top_of(tx, session)
    spans = [
        (entry.event.since, entry.time)
        for entry in tx.history.of_session(top.id, Resumed)
        if isinstance(entry.event, Resumed) and not entry.event.alone
    ]
    if is_suspended(tx, top) and not _waits_for_people(tx, top):
        spans.append((tx.history.last_activity(top), tx.now))
    return joined(spans)


def note_resumption(tx: Transaction, session: SessionRow, *, alone: bool = False) -> None:
    if not _waits_for_people(tx, session):
        since = tx.history.last_activity(session, alone=alone)
        tx.append(session.root, session.id, session.running, Resumed(since, alone))


def seconds_by_session(tx: Transaction, root: SessionRow) -> dict[str, float]:
    spans: dict[str, list[Span]] = {}
    for turn in tx.turns.times_in_tree(root.id):
        spans.setdefault(turn.session, []).append((turn.created, turn.ended or tx.now))
    below = tx.sessions.of_tree(root.id) if root.is_group else ()
    tops = {each.id: top_of(tx, each).id for each in below}
    down = {top: downtime(tx, tx.session(top)) for top in {root.id, *tops.values()}}
    return {id: _length_without(own, down[tops.get(id, root.id)]) for id, own in spans.items()}


def _length_without(spans: list[Span], holes: list[Span]) -> float:
    if len(spans) == 1 and not holes:  # nearly every session of a large tree
        start, end = spans[0]
        return max(end - start, 0)
    return length(without(joined(spans), holes))


def _waits_for_people(tx: Transaction, session: SessionRow) -> bool:
    """Then it loses no time for lack of a process."""
    return bool(session.asks) and not tx.sessions.can_move_by_itself(session.root)


def length(spans: list[Span]) -> float:
    return sum(end - start for start, end in spans)


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with no overlaps."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = (found[-1][0], max(end, found[-1][1]))
        elif end > start:
            found.append((start, end))
    return found


def without(spans: list[Span], holes: list[Span]) -> list[Span]:
    """Both are in order, with no overlaps."""
    left, i = [], 0
    for start, end in spans:
        while i < len(holes) and holes[i][0] < end:
            if holes[i][0] > start:
                left.append((start, holes[i][0]))
            start = max(start, holes[i][1])
            if holes[i][1] > end:
                break
            i += 1
        if start < end:
            left.append((start, end))
    return left
