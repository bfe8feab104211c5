"""How far a session has come along an old one, and what happened there next."""

import asyncio
from bisect import bisect_right
from collections.abc import Awaitable
from typing import Any

from retinue.core.events import Message
from retinue.core.outcomes import Outcome
from retinue.core.recordings import RecordedTurn
from retinue.core.records import Spec
from retinue.engines.loop.sent_requests import reply_of_request
from retinue.engines.reuse.earlier import OldSession, OldTask, Work
from retinue.engines.reuse.taking import Taking, taken_by
from retinue.host.reusing import Interruption
from retinue.host.turn import Turn

SLACK_SECONDS = 5


class Ends(Interruption):
    """The turn ends here, with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Track:
    @classmethod
    async def of(cls, turn: Turn, taking: Taking) -> "Track":
        ordinal = 0
        if turn.row.number > 1:
            turns = await turn.read(lambda tx: tx.turns.of_session(turn.session))
            ordinal = sum(has_task(each.spec) for each in turns[1 : turn.row.number])
        return cls(turn, taking, await taking.counterpart(turn), ordinal)

    def __init__(
        self, turn: Turn, taking: Taking, counterpart: OldSession | None, ordinal: int
    ) -> None:
        """`ordinal` says how many tasks the session had before this one."""
        self.turn, self.taking, self.counterpart = turn, taking, counterpart
        self.ordinal = ordinal
        self.session = counterpart
        """None once a request was not the old session's."""
        self._place = -1
        if last := next(filter(reply_of_request, reversed(turn.events)), None):
            self.follow(taking.earlier.work.get(taken_by(last)))

    def follow(self, work: Work | None) -> None:
        self.session, self._place = (work.task.session, work.place) if work else (None, -1)

    @property
    def task(self) -> OldTask | None:
        tasks = self.session.tasks if self.session else []
        return tasks[self.ordinal] if self.ordinal < len(tasks) else None

    @property
    def next(self) -> Work | None:
        """The request that came next for the same task."""
        work = self.task.work if self.task else []
        position = bisect_right(work, self._place, key=lambda each: each.place)
        return work[position] if position < len(work) else None

    @property
    def is_settled(self) -> bool:
        return bool(self.task and self.taking.earlier.is_settled(self.task.turns[-1]))

    def mail(self, *, later: bool = False) -> list[Message]:
        """What the old session was told before its next request, or with `later`, after that."""
        task, following = self.task, self.next
        if not task:
            return []
        start, end = max(self._place, task.start), following.place if following else task.end
        if later:
            start, end = end, task.end
        first = task.turns[0]
        opening = task.start + 1 + first.opening if first.cause != "mail" else -1
        events = enumerate(task.session.events[start:end], start)
        said = ((place, event) for place, event in events if isinstance(event, Message))
        return [each for place, each in said if place > opening or each.source == "child"]

    def left_unread(self) -> list[Message]:
        """What people sent to the old turn, and it ended without reading."""
        tasks = self.session.tasks if self.session and self.is_settled else []
        if self.ordinal + 1 >= len(tasks):
            return []
        following = tasks[self.ordinal + 1].turns[0]
        before = following.events[: following.opening]
        return [each for each in before if isinstance(each, Message) and each.source == "user"]

    async def end_as_before(self) -> None:
        """Raise `Ends` if the old turn ended here without a result, and this one must."""
        task = self.task
        if not task or self.next or not task.outcome or task.outcome.kind == "result":
            return
        if task.turns[-1].stopped_by_parent:
            await self.wait_for_parent(task.turns[-1], asyncio.Event().wait())
        parent = self.turn.session.parent
        if self.is_settled and not (parent and self.taking.parted(parent).done()):
            raise Ends(task.outcome)

    async def wait_for_parent(self, old: RecordedTurn, deed: Awaitable[Any]) -> None:
        """Reused work takes no time, so a child could outrun the parent that is to stop or steer
        it. It waits for that as long as it once worked, unless the parent has gone another way."""
        waiting, parted = asyncio.ensure_future(deed), self.taking.parted(self.turn.session.parent)
        seconds = min(old.seconds + SLACK_SECONDS, self.turn.step_seconds)
        try:
            with self.turn.activity.blocked:
                await asyncio.wait(
                    [waiting, parted], timeout=seconds, return_when="FIRST_COMPLETED"
                )
        finally:
            waiting.cancel()


def has_task(spec: Spec) -> bool:
    """Or else mail woke the session."""
    return bool(spec.task or spec.attachments)
