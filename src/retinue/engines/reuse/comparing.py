"""Finding where two trees first part."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeVar

from retinue.core.events import Aside, Reply, StepEnded
from retinue.core.outcomes import Outcome
from retinue.core.recordings import Recording
from retinue.core.rerun_views import Parting
from retinue.engines.loop.sent_requests import models_tried
from retinue.engines.reuse.differences import diff, item_lines, request_lines
from retinue.engines.reuse.earlier import Earlier, OldSession, Work
from retinue.engines.reuse.meaning import Words, without_ids
from retinue.engines.reuse.recorder import StoredTree

T = TypeVar("T")
Kind = Literal["request", "reply", "step", "outcome", "session"]
_LATER = 2**62


class Tree(NamedTuple):
    stored: StoredTree
    recording: Recording


Pair = tuple[OldSession | None, OldSession | None]


def first_parting(a: Tree, b: Tree) -> Parting | None:
    """Of all the differences, the one that came first in `a`, since the rest may follow from it."""
    comparison = _Comparison(a, b)
    found = min(comparison.differences(), key=lambda each: each.seq, default=None)
    return comparison.describe(found) if found else None


class _Difference(NamedTuple):
    seq: int
    kind: Kind
    sessions: Pair
    work: tuple[Work | None, Work | None] = (None, None)


class _Comparison:
    def __init__(self, a: Tree, b: Tree) -> None:
        self._stored = a.stored
        every = (*a.stored.sessions.values(), *b.stored.sessions.values())
        self._unfinished = {session.id for session in every if session.has_work}
        self._trees = (Earlier(a.recording, settled=True), Earlier(b.recording, settled=True))

    def differences(self) -> Iterator[_Difference]:
        """The first of each pair of sessions."""
        pending: list[Pair] = [(self._trees[0].root, self._trees[1].root)]
        while pending:
            a, b = pair = pending.pop()
            if not a or not b:
                yield _Difference(self._seq(a, 0), "session", pair)
                continue
            if found := self._first_between(a, b):
                yield found
            is_whole = any(task.turns[0].program for task in (*a.tasks, *b.tasks))
            if not is_whole or (a.children and b.children):  # a reused program has none
                children = _paired_children(a, b)
                pending += (each for each in children if not self._may_yet_come(each, (a, b)))

    def _may_yet_come(self, pair: tuple[object, object], sessions: Pair) -> bool:
        """What an unfinished session lacks is no difference."""
        lacking = (session for each, session in zip(pair, sessions, strict=True) if not each)
        return any(session and session.id in self._unfinished for session in lacking)

    def _first_between(self, a: OldSession, b: OldSession) -> _Difference | None:
        for one, other in _paired_work(a, b):
            if self._may_yet_come((one, other), (a, b)):
                continue
            if kind := self._kind(one, other):
                seq = self._seq(a, one.place if one else _LATER)
                if (not one and _ended_early(a)) or (not other and _ended_early(b)):
                    return _Difference(seq, "outcome", (a, b))
                return _Difference(seq, kind, (a, b), (one, other))
        have_ended = not self._unfinished & {a.id, b.id}
        if have_ended and _outcome_lines(a) != _outcome_lines(b):
            return _Difference(self._seq(a, _LATER), "outcome", (a, b))
        return None

    def _kind(self, one: Work | None, other: Work | None) -> Kind | None:
        work = one or other
        assert work
        asked: Kind = "step" if isinstance(work.event, StepEnded) else "request"
        if not one or not other or (one.key, one.models) != (other.key, other.models):
            return asked
        if self._given(one, 0) == self._given(other, 1):
            return None
        return "step" if asked == "step" else "reply" if work.number else "outcome"

    def _seq(self, session: OldSession | None, place: int) -> int:
        """What only `b` has comes last, unless it is in a session that both have."""
        if not session:
            return _LATER
        if place == _LATER:
            return self._stored.entries[self._stored.turns[session.id][-1].id][-1].seq
        return list(self._stored.entries_of(session.id))[place].seq

    def describe(self, found: _Difference) -> Parting:
        texts = [self._lines(found, side) for side in (0, 1)]
        a, b = found.sessions
        session, work = a or b, found.work[0] or found.work[1]
        assert session
        return Parting(
            kind=found.kind,
            agent=session.recorded.target,
            a=a.id if a else None,
            b=b.id if b else None,
            step=work.number or None if work else None,
            diff=diff(texts[0], texts[1], ("a", "b")),
        )

    def _lines(self, found: _Difference, side: int) -> list[str]:
        session, work, tree = found.sessions[side], found.work[side], self._trees[side]
        if not session:
            return []
        if found.kind == "session":
            return ["task:", *(f"    {line}" for line in session.recorded.first_task.split("\n"))]
        if found.kind == "outcome":
            return _outcome_lines(session)
        if not work:
            return []
        if found.kind != "request":
            return self._given(work, side)
        if not work.number:
            return ["task:", session.recorded.first_task]
        sent = tree.request(work)
        if not sent.prompt:
            return list(item_lines(sent.items, Words(tree.is_id, None)))
        models = models_tried(sent.prompt, sent.reply)
        return request_lines(sent.prompt, models, sent.items, tree.is_id, None)

    def _given(self, work: Work, side: int) -> list[str]:
        """What came of it."""
        event = work.event
        if isinstance(event, StepEnded):
            ending = f"raises {event.error.message}" if event.error else f"returns {event.value}"
            inputs = (f"  {slot}: {digest}" for slot, digest in (event.inputs or {}).items())
            return [f"step {event.name}", *inputs, f"  {ending}"]
        if isinstance(event, Aside) and event.failure:
            return [f"failed: {event.error or event.failure}"]
        if isinstance(event, Aside | Reply):
            reply = event.reply if isinstance(event, Aside) else event
            return list(item_lines([reply], Words(self._trees[side].is_id, None, work.ids)))
        return _lines_of(work.turn.outcome)


def _paired_work(a: OldSession, b: OldSession) -> list[tuple[Work | None, Work | None]]:
    """In the order of `a`. Steps may end in any order, so they pair by what they are."""
    ones, others = ([each for task in s.tasks for each in task.work] for s in (a, b))
    if a.recorded.engine != "workflow":
        return list(zip_longest(ones, others))
    pairs = _matched(ones, others, lambda w: w.key, lambda w: getattr(w.event, "name", ""))
    return sorted(pairs, key=lambda pair: pair[0].place if pair[0] else _LATER)


def _paired_children(a: OldSession, b: OldSession) -> list[Pair]:
    """By the call that started each, then by its task, and then by its agent alone."""
    return _matched(
        a.children,
        b.children,
        lambda child: (child.recorded.target, child.recorded.turns[0].key),
        lambda child: (child.recorded.target, without_ids(child.recorded.first_task)),
        lambda child: child.recorded.target,
    )


def _matched(
    ones: list[T], others: list[T], *likenesses: Callable[[T], object]
) -> list[tuple[T | None, T | None]]:
    """Those that are alike in the first way, then of the rest in the next, and so on."""
    pairs: list[tuple[T | None, T | None]] = []
    for likeness in likenesses:
        waiting: dict[object, list[T]] = {}
        for other in reversed(others):
            waiting.setdefault(likeness(other), []).append(other)
        unpaired = []
        for one in ones:
            if alike := waiting.get(likeness(one)):
                pairs.append((one, alike.pop()))
            else:
                unpaired.append(one)
        left = {other for alike in waiting.values() for other in alike}
        ones, others = unpaired, [other for other in others if other in left]
    return [*pairs, *((one, None) for one in ones), *((None, other) for other in others)]


def _ended_early(session: OldSession) -> bool:
    outcome = session.tasks[-1].outcome if session.tasks else None
    return bool(outcome and outcome.kind != "result")


def _outcome_lines(session: OldSession) -> list[str]:
    return _lines_of(session.tasks[-1].outcome if session.tasks else None)


def _lines_of(outcome: Outcome | None) -> list[str]:
    if not outcome:
        return ["pending"]
    return without_ids(f"{outcome.kind} {outcome.error or ''}\n{outcome.output}").split("\n")
