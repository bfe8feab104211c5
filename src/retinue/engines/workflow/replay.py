"""Running a function whose calls and steps are journalled, so that it can be run again.

Each outcome is noted in the turn's history as it is handed to the function. After a crash the
function starts over: noted outcomes come back in that order, calls in flight reattach, and
nothing new starts until all of them were asked for. A retry is a new turn with its own notes.
It reuses what earlier attempts finished, in the order that they did, and leaves the function free
to take another path.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn

from retinue.core.events import CallCancelled, CallEnded, Event, Log, StepEnded, TurnStarted
from retinue.core.failures import summary_of, traceback_of
from retinue.core.outcomes import Outcome
from retinue.core.values import storable
from retinue.engines.workflow import values
from retinue.engines.workflow.catching_up import CatchingUp
from retinue.engines.workflow.earlier_order import EarlierOrder, kept_ranks
from retinue.engines.workflow.order import Order
from retinue.errors import MissingCode, RetinueError, StoreError
from retinue.host.reusing import Interruption
from retinue.host.turn import Superseded, Turn
from retinue.journal.transaction import Transaction
from retinue.tools import nesting
from retinue.tools.tool import ToolContext
from retinue.tree.budgets import LimitReached
from retinue.tree.crashes import Hangup

Ended = CallEnded | StepEnded
running_step: ContextVar[str | None] = ContextVar("step", default=None)


class Replay:
    """One run of the function, and what its calls and its steps share."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.attempt = turn.row.number - turn.row.chain + 1
        starts = [i for i, event in enumerate(turn.events) if isinstance(event, TurnStarted)]
        self.history = turn.events[starts[-min(self.attempt, len(starts))] :]
        """The events of this attempt and of those that it retries."""
        own_events = turn.events[turn.start :]
        self.noted = _handed_over(own_events)
        self.cancelled = {e.key: e.seconds for e in own_events if isinstance(e, CallCancelled)}
        self.order = Order(self.noted, _busy_rounds(self.history))
        self.catching_up = CatchingUp(turn, self.noted, self.order, self.end)
        self.kept = kept_ranks(self.history) if self.attempt > 1 else {}
        self._earlier: EarlierOrder | None = None
        if self.kept:
            never = asyncio.get_running_loop().create_future()
            self._earlier = EarlierOrder(self.kept, self.order, never)
        elif turn.reuse:
            self._earlier = EarlierOrder(turn.reuse.ranks, self.order, turn.reuse.parted)
        self._is_strategy = turn.target.engine == "orchestration"
        """Unlike users' code, a strategy runs no race, so a lone call of its needs no pacing."""
        self._occurrences = Counter[str]()
        self.inside: set[asyncio.Task[Any] | None] = set()
        self._live = self.failed_calls = self._asked_by_main = 0
        self._work: list[str] = []
        self.last_note: Awaitable[None] | None = None
        self.performing: set[asyncio.Task[Any]] = set()
        self.limit: LimitReached | None = None
        self._over: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.owner, self.closed = asyncio.current_task(), False
        self._main: asyncio.Task[str] | None = None
        self.recorded: set[str] = set()
        """The keys of the outcomes that this run has stored."""

    @property
    def is_cut_off(self) -> bool:
        """Whether what is cancelled now goes with the turn, and not by the function's own doing."""
        main = self._main
        if main and main.done() and not main.cancelled() and not main.exception():
            return self._over.done()
        return self.closed or not self.owner or bool(self.owner.cancelling())

    def key(self, *parts: str) -> str:
        """Names a call by what it is and by how often that was asked before."""
        return self.next_key(values.key_digest(*parts))

    def next_key(self, digest: str) -> str:
        self._occurrences[digest] += 1
        return f"{digest}.{self._occurrences[digest]}"

    async def drive(self, function: Callable[[], Coroutine[Any, Any, str]]) -> Outcome:
        if self.turn.row.epoch:
            await self.turn.read(self._find_calls_in_flight)
        watch = self.catching_up.begin(max(self.cancelled.values(), default=0))
        with nullcontext() if self._is_strategy else self.order.starting():
            main = self._main = asyncio.create_task(function())
        try:
            ends: list[asyncio.Future[Any]] = [main, self._over]
            await asyncio.wait(ends, return_when="FIRST_COMPLETED")
            returned = main.done() and not self._over.done()
            self.closed = True
            await _cancel(main, watch, *self.inside)
            if self.performing and (not returned or main.cancelled() or main.exception()):
                # They have their effects anyway, and a retry must know that they had.
                await asyncio.wait(self.performing, timeout=self.turn.step_seconds)
        finally:
            self.closed = True
            self.order.close()
            await _cancel(main, watch, *self.inside, *self.performing)
        error = main.exception() if not main.cancelled() else RetinueError("it cancelled itself.")
        error = (error or self.catching_up.mismatch()) if returned else self._over.result()
        if not error:
            return Outcome(
                "result", storable(main.result()), then="finish", failed_calls=self.failed_calls
            )
        if isinstance(error, Superseded | StoreError | MissingCode | Hangup | Interruption):
            raise error
        cause = storable(str(error))
        if not isinstance(error, RetinueError):
            self.turn.log(Log("error", f"The workflow raised.\n{traceback_of(error)}"))
            cause = summary_of(error) + values.place_of(error)
        work = "\n\n".join(self._work)
        if isinstance(error, LimitReached):  # a caller that shares the budget must end too
            return Outcome("limit-reached", work, cause, meter=error.meter)
        return Outcome("failed", work, cause)

    def end(self, error: BaseException) -> None:
        """End the turn with an error that the function cannot catch."""
        if not self._over.done():
            self._over.set_result(error)

    async def abort(self, error: BaseException) -> NoReturn:
        """The same, for a call or step that cannot go on."""
        self.end(error)
        await _for_ever()

    @contextmanager
    def enclosing(self, name: str, *, is_work: bool) -> Iterator[None]:
        """An `agent.run` inside it is a child, which a resumed turn finds again under this name."""
        call_id = f"{self.turn.row.number} {name}"
        try:
            with nesting.RunningCall(ToolContext(self.turn, call_id, None, is_work=is_work)):
                yield
        finally:
            nesting.conclude_unreported(self.turn, call_id)

    def next_position(self) -> int:
        """What the function asks for itself, rather than in a task, comes in a fixed order."""
        _require_no_step()
        if asyncio.current_task() is not self._main:
            return 0
        self._asked_by_main += 1
        self.catching_up.position = self._asked_by_main
        return self._asked_by_main

    def keep(self, name: str, outcome: Outcome) -> None:
        self.failed_calls += outcome.failed_calls if outcome.kind == "result" else 1
        if outcome.output:
            self._work.append(f"[{name}]\n{outcome.output}")

    async def note(self, ended: Ended, *consumes: str) -> None:
        """It does not wait for the disk: any later write of the turn comes after this one."""
        if self._earlier:
            await self._earlier.wait(ended.key)
        ended.busy_rounds = self.order.take_busy_rounds()
        self.last_note = self.record(ended, *consumes)
        has_no_rival = self._is_strategy and len(self.inside) == 1 and self.order.is_idle
        if not has_no_rival:
            await self.order.release(ended.key)

    def record(self, ended: Ended, *consumes: str) -> Awaitable[None]:
        self.recorded.add(ended.key)
        return self.turn.record(ended, consumes=consumes)

    def note_cancelled(self, key: str, seconds: float) -> None:
        """The function may act on a timeout, so a replay has to have the same one."""
        self.last_note = self.turn.record(CallCancelled(key, seconds))

    async def after_kept_outcomes(self, key: str) -> None:
        """What a retry does anew waits for those, so that it cannot win a race that it had lost."""
        if self._earlier and self.kept and key not in self.kept:
            await self._earlier.wait_for_all()

    def _find_calls_in_flight(self, tx: Transaction) -> None:
        noted = {entry.turn for entry in self.noted.values() if isinstance(entry, CallEnded)}
        for child in tx.turns.dispatched_by(self.turn.row.id):
            is_call = child.spec.blocking and not child.spec.nested
            if is_call and child.key and child.id not in noted:
                name = tx.session(child.session).target
                self.catching_up.add_in_flight(child.key, name, child.spec.position)

    async def halt(self, limit: LimitReached) -> NoReturn:
        """Raising would let the function catch the limit. The turn ends once no call is live."""
        self.limit = limit
        if not self._live:
            self.end(limit)
        await _for_ever()

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self.closed or self._over.done():
            raise asyncio.CancelledError
        _require_no_step()
        self.inside.add(task := asyncio.current_task())
        try:
            yield
        finally:
            self.inside.discard(task)

    @contextmanager
    def counted(self, key: str) -> Iterator[None]:
        self._live += 1
        try:
            with self._earlier.under_way(key) if self._earlier else nullcontext():
                yield
        finally:
            self._live -= 1
            if self.limit and not self._live:
                self.end(self.limit)


def _busy_rounds(history: Iterable[Event]) -> dict[str, int]:
    outcomes = (event for event in history if isinstance(event, Ended))
    return {key: rounds for each in outcomes for key, rounds in each.busy_rounds.items()}


def _handed_over(events: Iterable[Event]) -> dict[str, Ended]:
    """Without what the function stopped waiting for, whether before it ended or just after."""
    outcomes: dict[str, Ended] = {}
    for event in events:
        if isinstance(event, CallCancelled):
            outcomes.pop(event.key, None)
        elif isinstance(event, CallEnded) or (isinstance(event, StepEnded) and not event.late):
            outcomes[event.key] = event
    return outcomes


def _require_no_step() -> None:
    if name := running_step.get():  # a replay skips the step, and so would miss the call
        raise RetinueError(f'the step "{name}" uses ctx. Call it directly, not as a step.')


async def _cancel(*tasks: "asyncio.Task[Any] | None") -> None:
    if cancelled := [task for task in set(tasks) if task and task.cancel()]:
        await asyncio.wait(cancelled)


async def _for_ever() -> NoReturn:
    await asyncio.Event().wait()
    raise AssertionError
