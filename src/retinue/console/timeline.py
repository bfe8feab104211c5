"""Where a subtree's time went, and which of it decided when the whole ended.

Times are seconds on an axis that leaves out the gaps in which no turn was under way, or no
process ran the tree.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from retinue.core.records import SessionRow
from retinue.core.views import SessionView
from retinue.journal.transaction import Transaction
from retinue.tree import summaries
from retinue.tree.working_time import Clock, Span, downtime, joined, length, without

KINDS = {
    "model": "Model",
    "tool": "Tools",
    "person": "Waiting for a person",
    "lost": "Waiting for a lost worker",
    "waiting": "Waiting for children or a slot",
    "other": "Other work",
}
"""Where two overlap, the earlier one counts."""
SLACK_SECONDS = 0.005
"""Events are timed when they commit, which is a little after they happen."""


@dataclass
class Bar:
    view: SessionView
    spans: dict[str, list[Span]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    """By kind. In the end none overlaps another."""
    critical: list[Span] = field(default_factory=list)
    """When the whole was held up by this session itself."""
    on_path: bool = False

    def seconds(self, *kinds: str) -> float:
        return sum(length(self.spans[kind]) for kind in kinds or KINDS)

    @property
    def critical_seconds(self) -> float:
        return length(self.critical)


@dataclass
class Timeline:
    bars: list[Bar]
    seconds: float
    critical: dict[str, float]
    """How much of the critical path is of each kind."""
    downtime: float
    """How long no process ran it, which is on no bar."""

    @property
    def has_lost_worker(self) -> bool:
        return any(bar.spans["lost"] for bar in self.bars)


@dataclass
class Window:
    """The part of a timeline that is shown."""

    start: float
    end: float

    @classmethod
    def within(cls, seconds: float, start: float, end: float) -> "Window":
        """An `end` of 0 is the timeline's own."""
        end = end if start < end < seconds else seconds
        return cls(start if start < end else 0, end)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def shows(self, bar: Bar) -> bool:
        spans = (span for each in bar.spans.values() for span in each)
        return any(a < self.end and b > self.start for a, b in spans)

    def drawn(self, spans: list[Span]) -> str:
        """An SVG path in a box of 1000 by 1, where what would be too thin to see is widened."""
        scale = 1000 / (self.seconds or 1)
        inside = (
            (max(a - self.start, 0) * scale, min(b - self.start, self.seconds) * scale)
            for a, b in spans
            if a <= self.end and b >= self.start
        )
        visible = joined((a, max(b, a + 1)) for a, b in inside)
        return "".join(f"M{a:.1f} 0H{b:.1f}v1H{a:.1f}z" for a, b in visible)


_TIMED = {"reply": "model", "compacted": "model", "tool_result": "tool"}


def timeline(tx: Transaction, top: SessionRow) -> Timeline:
    bars = {view.id: Bar(view) for view in summaries.subtree(tx, top)}
    turns = [
        (id, created, started or ended or tx.now, ended or tx.now)
        for id, created, started, ended in tx.turns.times_in_tree(top.root)
        if id in bars
    ]
    active = joined((created, ended) for _, created, _, ended in turns)
    clock = Clock(active, downtime(tx, top))
    at = clock.at
    below: dict[str | None, list[tuple[float, float, str]]] = {}
    for id, *times in turns:
        created, started, ended = map(at, times)
        bars[id].spans["other"].append((created, ended))
        if started > created:
            bars[id].spans["waiting"].append((created, started))
        below.setdefault(bars[id].view.parent_id, []).append((ended, started, id))
    for id, kind, start, end in _spans(tx, top):
        if id in bars:
            bars[id].spans[kind].append((at(start), at(end)))
    for bar in bars.values():
        _separate(bar)
    for children in below.values():
        children.sort()
    seconds = clock.seconds
    _mark_critical(bars, below, top.id, seconds)
    critical = dict.fromkeys(KINDS, 0.0)
    for bar in bars.values():
        for kind, spans in bar.spans.items() if bar.critical else ():
            critical[kind] += length(spans) - length(without(spans, bar.critical))
    return Timeline(list(bars.values()), seconds, critical, length(active) - seconds)


def _spans(tx: Transaction, top: SessionRow) -> Iterator[tuple[str, str, float, float]]:
    waits: dict[str, float] = {}
    asks: dict[str, list[float]] = {}
    for id, time, type, timing in tx.history.timings(top.root):
        if type in _TIMED:
            yield id, _TIMED[type], time - timing.seconds, time
        elif type == "asked":
            asks.setdefault(id, []).append(time)
        elif type == "answered":
            yield id, "person", asks[id].pop(), time
        elif type == "resumed":
            if timing.alone or id != top.root:  # only a job apart has a process of its own
                yield id, "lost", timing.since, time
        elif timing.waiting:
            waits.setdefault(id, time)
        elif id in waits:
            yield id, "waiting", waits.pop(id), time
    yield from ((id, "waiting", since, tx.now) for id, since in waits.items())
    yield from ((id, "person", since[0], tx.now) for id, since in asks.items() if since)


def _separate(bar: Bar) -> None:
    taken: list[Span] = []
    for kind, spans in bar.spans.items():
        if spans:
            bar.spans[kind] = without(joined(spans), joined(taken))
            taken += spans


def _mark_critical(
    bars: dict[str, Bar],
    below: dict[str | None, list[tuple[float, float, str]]],
    top: str,
    seconds: float,
) -> None:
    """Walk back from the end, each time into the child that its idle parent waited for last."""
    pending = [(top, 0.0, seconds)]
    while pending:
        id, start, cursor = pending.pop()
        bar, children = bars[id], below.get(id, [])
        bar.on_path = True
        busy = joined(bar.spans["model"] + bar.spans["tool"]) if children else []
        for i in reversed(range(bisect_right(children, (cursor + SLACK_SECONDS,)))):
            ended, started, child = children[i]
            if ended <= start:
                break
            if ended <= cursor + SLACK_SECONDS and started < cursor and not _within(busy, ended):
                bar.critical.append((ended, cursor))
                pending.append((child, max(started, start), min(ended, cursor)))
                cursor = max(started, start)
        bar.critical.append((start, cursor))
    for bar in bars.values():
        bar.critical = joined(bar.critical)


def _within(spans: list[Span], time: float) -> bool:
    i = bisect_right(spans, (time - SLACK_SECONDS,)) - 1
    return i >= 0 and time < spans[i][1] - SLACK_SECONDS
