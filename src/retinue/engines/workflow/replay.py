"""Running a function whose calls and steps are journalled, so that it can be run again.

Each outcome is noted in the turn's history as it is handed to the function. After a crash the
function starts over: noted outcomes come back in that order, calls in flight reattach, and
nothing new starts until all of them were asked for. A retry is a new turn with its own notes.
It reuses what earlier attempts finished, and leaves the function free to take another path.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from retinue.core.events import CallCancelled, CallEnded, Event, Log, StepEnded, TurnStarted
from retinue.core.failures import summary_of, traceback_of
from retinue.core.interactions import Answer, Interaction
from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.core.values import storable, to_json
from retinue.engines.workflow import values
from retinue.engines.workflow.catching_up import CatchingUp
from retinue.engines.workflow.earlier_order import EarlierOrder
from retinue.engines.workflow.steps import AskedStep, StoredSteps
from retinue.errors import DefinitionError, MissingCode, Refused, RetinueError, StoreError
from retinue.host.reusing import Interruption
from retinue.host.turn import Superseded, Turn
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle
from retinue.tree.budgets import LimitReached
from retinue.tree.crashes import Hangup
from retinue.tree.repeats import turn_key
from retinue.tree.requests import Start

Ended = CallEnded | StepEnded
Perform = Callable[[], Awaitable[values.Stored]]
_step: ContextVar[str | None] = ContextVar("step", default=None)


class Replay:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.attempt = turn.row.number - turn.row.chain + 1
        starts = [i for i, event in enumerate(turn.events) if isinstance(event, TurnStarted)]
        self.history = turn.events[starts[-min(self.attempt, len(starts))] :]
        """The events of this attempt and of those that it retries."""
        own_events = turn.events[turn.start :]
        self._noted = {e.key: e for e in own_events if isinstance(e, Ended) and not _is_late(e)}
        self._cancelled = {e.key: e.seconds for e in own_events if isinstance(e, CallCancelled)}
        self._all_steps = {e.key: e for e in self.history if isinstance(e, StepEnded)}
        self._steps = StoredSteps(
            self._all_steps.values(), lambda step: step.key in self._noted or not step.error
        )
        self._journal = CatchingUp(turn, self._noted, self.end)
        self.order = self._journal.order
        self._earlier = EarlierOrder(turn.reuse) if turn.reuse else None
        self._occurrences = Counter[str]()
        self._inside: set[asyncio.Task[Any] | None] = set()
        self._live = self._failed_calls = self._asked_by_main = 0
        self._work: list[str] = []
        self._last_note: Awaitable[None] | None = None
        self._performing: set[asyncio.Task[Any]] = set()
        self._limit: LimitReached | None = None
        self._over: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._owner, self._closed = asyncio.current_task(), False
        self._main: asyncio.Task[str] | None = None

    def key(self, *parts: str) -> str:
        """Names a call by what it is and by how often that was asked before."""
        return self._next_key(values.key_digest(*parts))

    def _next_key(self, digest: str) -> str:
        self._occurrences[digest] += 1
        return f"{digest}.{self._occurrences[digest]}"

    async def drive(self, function: Callable[[], Coroutine[Any, Any, str]]) -> Outcome:
        if self.turn.row.epoch:
            await self.turn.read(self._find_calls_in_flight)
        watch = self._journal.begin(max(self._cancelled.values(), default=0))
        main = self._main = asyncio.create_task(function())
        try:
            ends: list[asyncio.Future[Any]] = [main, self._over]
            await asyncio.wait(ends, return_when="FIRST_COMPLETED")
            returned = main.done() and not self._over.done()
            self._closed = True
            await _cancel(main, watch, *self._inside)
            if self._performing and (not returned or main.cancelled() or main.exception()):
                # They have their effects anyway, and a retry must know that they had.
                await asyncio.wait(self._performing, timeout=self.turn.step_seconds)
        finally:
            self._closed = True
            await _cancel(main, watch, *self._inside, *self._performing)
        error = main.exception() if not main.cancelled() else RetinueError("it cancelled itself.")
        error = (error or self._journal.mismatch()) if returned else self._over.result()
        if not error:
            self._report_unused_steps()
            return Outcome(
                "result", storable(main.result()), then="finish", failed_calls=self._failed_calls
            )
        if isinstance(error, Superseded | StoreError | MissingCode | Hangup | Interruption):
            raise error
        cause = storable(str(error))
        if not isinstance(error, RetinueError):
            self.turn.log(Log("error", f"The workflow raised.\n{traceback_of(error)}"))
            cause = summary_of(error) + values.place_of(error)
        work = "\n\n".join(self._work)
        return Outcome(
            "limit-reached" if isinstance(error, LimitReached) else "failed", work, cause
        )

    def end(self, error: BaseException) -> None:
        """End the turn with an error that the function cannot catch."""
        if not self._over.done():
            self._over.set_result(error)

    def expect(self, request: Start) -> None:
        """Note that the function wants a call, which it may await later."""
        request.position = self._next_position()
        key = request.key or ""
        self._journal.wanted(key if key in self._noted else self._stored_key(request))

    async def call(self, request: Start, before: Sequence[Event] = ()) -> TurnRow:
        """Start, and return the ended turn. `before` is stored ahead of the child's start."""
        key, name = request.key or "", request.target
        request.blocking = True
        with self._entered(), self.turn.activity.blocked:
            noted = self._noted.get(key)
            if not isinstance(noted, CallEnded) or noted.name != name:
                return await self._make(request, before)
            if noted.error:
                await self._journal.hand_over(key)
                self._failed_calls += 1
                raise values.load_error(noted.error)
            child = await self.turn.read(lambda tx: tx.turn(noted.turn or ""))
            await self._journal.hand_over(key)
            self._keep(name, outcome_of(child))
            return child

    def step(self, asked: AskedStep, perform: Perform) -> Coroutine[Any, Any, StepEnded]:
        """Run it unless what it gave is stored. What it raises is stored too."""
        position = self._next_position()
        stored = self._steps.claim(asked)
        if stored and stored.key in self._noted:
            self._journal.wanted(stored.key)
            return self._replay_step(stored, asked)
        key = asked.key
        while asked.given_key is None and key in self._all_steps:
            key = self._next_key(key.rpartition(".")[0])
        step = stored or StepEnded(key, asked.name, inputs=asked.inputs, given=asked.given())
        return self._new_step(
            replace(step, position=position, late=False), asked, None if stored else perform
        )

    def ask(self, key: str, draft: Interaction) -> Coroutine[Any, Any, Answer]:
        """A person's answer is stored as a step's value is, so that nobody is asked twice."""
        position, stored = self._next_position(), self._steps.unclaimed.pop(key, None)
        if key in self._noted:
            self._journal.wanted(key)
        return self._answer(
            replace(stored or StepEnded(key, "ask", inputs={}), position=position), draft
        )

    async def _answer(self, step: StepEnded, draft: Interaction) -> Answer:
        with self._entered(), self.turn.activity.blocked:
            if step.key in self._noted:
                await self._journal.hand_over(step.key)
            else:
                await self._journal.until_caught_up(is_new=True)
                if step.value == "null":
                    step.value = to_json(await self._ask_person(step.key, draft))
                await self._note(step)
        return msgspec.json.decode(step.value, type=Answer)

    async def _ask_person(self, key: str, draft: Interaction) -> Answer:
        key = f"{self.turn.row.number} {key}"
        try:
            return await self.turn.ask(key, draft)
        except asyncio.CancelledError:
            if not self.turn.goes_on_later:
                self.turn.withdraw(key, "its workflow no longer asks.")
            raise

    async def _replay_step(self, step: StepEnded, asked: AskedStep) -> StepEnded:
        with self._entered():
            await self._journal.hand_over(step.key)
            await self._restore(step, asked)
        return _ending_of(step)

    async def _taken(self, step: StepEnded) -> StepEnded | None:
        """From an earlier tree."""
        try:
            return await self.turn.reuse.step(step) if self.turn.reuse else None
        except Interruption as interruption:
            self.end(interruption)
            await _for_ever()

    async def _new_step(
        self, step: StepEnded, asked: AskedStep, perform: Perform | None
    ) -> StepEnded:
        """Without `perform`, an earlier attempt has finished it."""
        with self._entered():
            await self._journal.until_caught_up(is_new=True)
            if self._limit:
                await self._halt(self._limit)
            with self._counted(step.key), self.turn.activity.working:
                if perform and (taken := await self._taken(step)):
                    step, perform = taken, None
                if not perform:
                    await self._note(step)
                    await self._restore(step, asked)
                    return _ending_of(step)
                await self._before_acting(step.name)
                performing = asyncio.create_task(self._perform(step, asked, perform))
                self._performing.add(performing)
                performing.add_done_callback(self._performing.discard)
                try:
                    failure = await asyncio.shield(performing)
                except asyncio.CancelledError:
                    step.late = True
                    self.order.drop_reservation(step.key)
                    if asked.is_async and not self._closed:  # a thread cannot be stopped
                        performing.cancel()
                    raise
                await self._in_order(step)
            if failure:
                raise failure
            return step

    async def _perform(
        self, step: StepEnded, asked: AskedStep, perform: Perform
    ) -> Exception | None:
        """Run a step, fill in how it ended, and see that on disk. Returns what it raised."""
        failure = None
        _step.set(step.name)
        try:
            step.value, step.value_type = await perform()
        except Exception as error:
            failure, step.error = error, values.dump_error(error)
        if asked.given_key is None:
            step.changed = asked.live.changed_since(asked.inputs)
            step.restores = asked.live.dump(step.changed)
        written = self.turn.record(values.concealed(step, self.turn.plan.redact))
        if len(self._inside) > 1 and not step.late:  # a later call does not wait for the disk
            self.order.reserve(step.key)
        await asyncio.shield(written)
        return failure

    async def _restore(self, step: StepEnded, asked: AskedStep) -> None:
        try:
            self._steps.restore(step, asked)
        except RetinueError as error:
            self.end(error)
            await _for_ever()

    async def _before_acting(self, name: str) -> None:
        if self._last_note:  # what the step acts on has to be on disk
            await asyncio.shield(self._last_note)
        if self.turn.row.crashes:
            try:
                await self.turn.before_repeating(f'the step "{name}"')
            except Hangup as error:
                self.end(error)
                await _for_ever()

    async def _make(self, request: Start, before: Sequence[Event]) -> TurnRow:
        key, name, turn = request.key or "", request.target, self.turn
        stored_key, started = self._stored_key(request), time.monotonic()
        ended = CallEnded(key, name, position=request.position)
        try:
            if not self._journal.reattach(stored_key):
                await self._journal.until_caught_up(is_new=True)
                if (limit := await self._spent()) and not await self._has_result(stored_key):
                    await self._halt(limit)
            elif key in self._cancelled:
                await self._journal.until_cancelled_again(name)
            with self._counted(key):
                if before:
                    turn.record(*before)
                child = await turn.dispatch(request)
                outcome = child.outcome = await turn.collect(child)
                await self._journal.until_caught_up(is_new=False)
                self._keep(name, outcome)
                if outcome.kind != "limit-reached" or not (limit := await self._spent(outcome)):
                    await self._note(replace(ended, turn=child.id, outcome=outcome.kind), child.id)
                    return child
            await self._halt(limit)
        except (Superseded, StoreError, MissingCode) as error:
            self.end(error)
            await _for_ever()
        except (Refused, DefinitionError) as error:
            self._failed_calls += 1
            await self._note(replace(ended, error=values.dump_error(error)))
            raise
        except asyncio.CancelledError:
            if not self._closed and self._owner and not self._owner.cancelling():
                turn.record(CallCancelled(key, time.monotonic() - started))
                turn.write(lambda tx: _stop(tx, stored_key))
            raise

    def _stored_key(self, request: Start) -> str:
        return turn_key(request, self.turn.row, "") or ""

    def _next_position(self) -> int:
        """What the function asks for itself, rather than in a task, comes in a fixed order."""
        _require_no_step()
        if asyncio.current_task() is not self._main:
            return 0
        self._asked_by_main += 1
        self._journal.position = self._asked_by_main
        return self._asked_by_main

    def _keep(self, name: str, outcome: Outcome) -> None:
        self._failed_calls += outcome.failed_calls if outcome.kind == "result" else 1
        if outcome.output:
            self._work.append(f"[{name}]\n{outcome.output}")

    async def _note(self, ended: Ended, *consumes: str) -> None:
        """It does not wait for the disk: any later write of the turn comes after this one."""
        if self._earlier:
            await self._earlier.wait(ended.key)
        self._last_note = self.turn.record(ended, consumes=consumes)
        await self._in_order(ended)

    async def _in_order(self, ended: Ended) -> None:
        if len(self._inside) > 1 or self.order.is_busy:
            await self.order.release(ended.key)

    def _find_calls_in_flight(self, tx: Transaction) -> None:
        noted = {entry.turn for entry in self._noted.values() if isinstance(entry, CallEnded)}
        for child in tx.turns.dispatched_by(self.turn.row.id):
            if child.key and child.spec.blocking and child.id not in noted:
                name = tx.session(child.session).target
                self._journal.add_in_flight(child.key, name, child.spec.position)

    def _report_unused_steps(self) -> None:
        if names := sorted({step.name for step in self._steps.unclaimed.values()}):
            text = f"Steps that an earlier attempt finished were not asked for again: {names}."
            self.turn.log(Log("warning", text))

    async def _spent(self, child: Outcome | None = None) -> LimitReached | None:
        """A budget of this turn's that had no room for a child's request counts as spent."""
        if child and any(each.meter == child.meter for each in self.turn.spending.budgets()):
            return LimitReached(child.error or "", meter=child.meter)
        try:
            await self.turn.check_budget()
        except LimitReached as limit:
            return limit
        return None

    async def _has_result(self, key: str) -> bool:
        child = await self.turn.read(lambda tx: tx.turns.with_key(key))
        return bool(child and child.outcome and child.outcome.kind == "result")

    async def _halt(self, limit: LimitReached) -> NoReturn:
        """Raising would let the function catch the limit. The turn ends once no call is live."""
        self._limit = limit
        if not self._live:
            self.end(limit)
        await _for_ever()

    @contextmanager
    def _entered(self) -> Iterator[None]:
        if self._closed or self._over.done():
            raise asyncio.CancelledError
        _require_no_step()
        self._inside.add(task := asyncio.current_task())
        try:
            yield
        finally:
            self._inside.discard(task)

    @contextmanager
    def _counted(self, key: str) -> Iterator[None]:
        self._live += 1
        try:
            with self._earlier.under_way(key) if self._earlier else nullcontext():
                yield
        finally:
            self._live -= 1
            if self._limit and not self._live:
                self.end(self._limit)


def outcome_of(child: TurnRow) -> Outcome:
    assert child.outcome
    return child.outcome


def _ending_of(step: StepEnded) -> StepEnded:
    step = values.revealed(step)
    if step.error:
        raise values.load_error(step.error)
    return step


def _is_late(ended: Ended) -> bool:
    return isinstance(ended, StepEnded) and ended.late


def _require_no_step() -> None:
    if name := _step.get():  # a replay skips the step, and so would miss the call
        raise RetinueError(f'the step "{name}" uses ctx. Call it directly, not as a step.')


def _stop(tx: Transaction, key: str) -> None:
    if child := tx.turns.with_key(key):
        if child.state != "done":
            abandoned = Outcome("abandoned", error="its workflow cancelled the call.")
            lifecycle.end_turn(tx, child, abandoned, tell=False)
        tx.inbox.consume(child.parent or "", child.id)


async def _cancel(*tasks: "asyncio.Task[Any] | None") -> None:
    if cancelled := [task for task in set(tasks) if task and task.cancel()]:
        await asyncio.wait(cancelled)


async def _for_ever() -> NoReturn:
    await asyncio.Event().wait()
    raise AssertionError
