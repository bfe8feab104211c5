"""Running a function whose calls and steps are journalled, so that it can be run again.

Each outcome is noted in the turn's history as it is handed to the function. After a crash the
function starts over: noted outcomes come back in that order, calls in flight reattach, and
nothing new starts until all of them were asked for. A retry is a new turn with its own notes.
It reuses what earlier attempts finished, and leaves the function free to take another path.
"""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from retinue.core.events import CallCancelled, CallEnded, Event, StepEnded, TurnStarted
from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.core.values import storable
from retinue.engines.workflow.order import Order
from retinue.engines.workflow.values import Stored, dump_error, load_error
from retinue.errors import DefinitionError, MissingCode, Refused, RetinueError, StoreError
from retinue.host.turn import Superseded, Turn
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle
from retinue.tree.budgets import LimitReached
from retinue.tree.repeats import turn_key
from retinue.tree.requests import Start

TICK_SECONDS = 0.25
PATIENCE_SECONDS = 2
"""How long a replay waits for the function to ask for the next thing in its journal."""

Ended = CallEnded | StepEnded
_step: ContextVar[str | None] = ContextVar("step", default=None)


class Replay:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.attempt = turn.row.number - turn.row.chain + 1
        starts = [i for i, event in enumerate(turn.events) if isinstance(event, TurnStarted)]
        self.history = turn.events[starts[-min(self.attempt, len(starts))] :]
        """The events of this attempt and of those that it retries."""
        self.is_busy: Callable[[], bool] = lambda: False
        """Whether the function waits for something of its own, and so may still make a call."""
        own_events = turn.events[turn.start :]
        self._noted = {event.key: event for event in own_events if isinstance(event, Ended)}
        self._cancelled = [event for event in own_events if isinstance(event, CallCancelled)]
        self._earlier_steps = {e.key: e for e in self.history if isinstance(e, StepEnded)}
        self._expected = {key: entry.name for key, entry in self._noted.items()}
        """What the journal holds and the function has not asked for yet."""
        self._order = Order(self._noted)
        self._unreleased = len(self._noted)
        self._caught_up = asyncio.Event()
        self._occurrences = Counter[str]()
        self._inside: set[asyncio.Task[Any] | None] = set()
        self._live = 0
        self._work: list[str] = []
        self._last_note: Awaitable[None] | None = None
        self._limit: LimitReached | None = None
        self._over: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._owner, self._closed = asyncio.current_task(), False

    def key(self, *parts: str) -> str:
        """Names a call by what it is and by how often that was asked before."""
        digest = hashlib.blake2b(storable("\0".join(parts)).encode(), digest_size=10).hexdigest()
        self._occurrences[digest] += 1
        return f"{digest}.{self._occurrences[digest]}"

    async def drive(self, function: Callable[[], Coroutine[Any, Any, str]]) -> Outcome:
        if self.turn.row.epoch:
            await self.turn.read(self._find_calls_in_flight)
        self._check_progress()
        main = asyncio.create_task(function())
        watch = [] if self._caught_up.is_set() else [asyncio.create_task(self._watch())]
        try:
            ends: list[asyncio.Future[Any]] = [main, self._over]
            await asyncio.wait(ends, return_when="FIRST_COMPLETED")
            returned = main.done()
        finally:
            self._closed = True
            if tasks := [task for task in {main, *watch, *self._inside} if task and task.cancel()]:
                await asyncio.wait(tasks)
        error = main.exception() if not main.cancelled() else RetinueError("it cancelled itself.")
        if not returned:
            error = self._over.result()
        elif not error and self._expected:
            error = self._mismatch()
        if not error:
            return Outcome("result", storable(main.result()), then="finish")
        if isinstance(error, Superseded | StoreError | MissingCode):
            raise error
        kind = "" if isinstance(error, RetinueError) else f"{type(error).__name__}: "
        return Outcome(
            "limit-reached" if isinstance(error, LimitReached) else "failed",
            "\n\n".join(self._work),
            storable(f"{kind}{error}") + _place(error),
        )

    async def call(self, request: Start, before: Sequence[Event] = ()) -> TurnRow:
        """Start, and return the ended turn. `before` is stored ahead of the child's start."""
        key, name = request.key or "", request.target
        request.blocking = True
        with self._entered(), self.turn.activity.blocked:
            noted = self._recall(key, name)
            if not isinstance(noted, CallEnded):
                return await self._make(request, before)
            if noted.error:
                await self._replay(key)
                raise load_error(noted.error)
            child = await self.turn.read(lambda tx: tx.turn(noted.turn or ""))
            await self._replay(key)
            self._keep(name, outcome_of(child))
            return child

    async def step(
        self, key: str, name: str, function: Callable[[], Awaitable[Stored]]
    ) -> StepEnded:
        """Run `function` unless what it gave is stored. What it raises is stored too."""
        with self._entered():
            ended = self._recall(key, name)
            if isinstance(ended, StepEnded):
                await self._replay(key)
                if ended.error:
                    raise load_error(ended.error)
                return ended
            await self._caught_up.wait()
            if self._limit:
                await self._halt(self._limit)
            with self._counted(), self.turn.activity.working:
                if self._last_note:  # what the step acts on has to be on disk
                    await asyncio.shield(self._last_note)
                try:
                    earlier = self._earlier_steps.get(key)
                    if earlier and not earlier.error:
                        ended = StepEnded(key, name, earlier.value, earlier.value_type)
                    else:
                        ended = StepEnded(key, name, *await _as_step(name, function))
                except Exception as error:
                    await self._note(StepEnded(key, name, error=dump_error(error)))
                    raise
                await self._note(ended)
            return ended

    async def _make(self, request: Start, before: Sequence[Event]) -> TurnRow:
        key, name, turn = request.key or "", request.target, self.turn
        stored_key, started = turn_key(request, turn.row, ""), time.monotonic()
        try:
            if self._expected.pop(stored_key or "", None):
                self._check_progress()
            else:
                await self._caught_up.wait()
                if (limit := await self._spent()) and not await self._has_result(stored_key):
                    await self._halt(limit)
            with self._counted():
                if before:
                    turn.record(*before)
                child = await turn.dispatch(request)
                outcome = child.outcome = await turn.collect(child)
                await self._caught_up.wait()
                self._keep(name, outcome)
                if outcome.kind != "limit-reached" or not (limit := await self._spent()):
                    await self._note(CallEnded(key, name, child.id, outcome.kind), child.id)
                    return child
            await self._halt(limit)
        except (Superseded, StoreError, MissingCode) as error:
            self._end(error)
            await _for_ever()
        except (Refused, DefinitionError) as error:
            await self._note(CallEnded(key, name, error=dump_error(error)))
            raise
        except asyncio.CancelledError:
            if not self._closed and self._owner and not self._owner.cancelling():
                turn.record(CallCancelled(key, time.monotonic() - started))
                turn.write(lambda tx: _stop(tx, stored_key))
            raise

    def _keep(self, name: str, outcome: Outcome) -> None:
        if outcome.output:
            self._work.append(f"[{name}]\n{outcome.output}")

    async def _note(self, ended: Ended, *consumes: str) -> None:
        """It does not wait for the disk: any later write of the turn comes after this one."""
        self._last_note = self.turn.record(ended, consumes=consumes)
        if len(self._inside) > 1 or self._order.is_busy:
            self._order.keys.append(ended.key)
            await self._order.release(ended.key)

    def _recall(self, key: str, name: str) -> Ended | None:
        entry = self._noted.get(key)
        if entry and entry.name == name:
            del self._expected[key]
            return entry
        return None

    async def _replay(self, key: str) -> None:
        try:
            await self._order.release(key)
        finally:
            self._unreleased -= 1
            self._check_progress()

    def _check_progress(self) -> None:
        if not self._expected and not self._unreleased:
            self._caught_up.set()

    def _find_calls_in_flight(self, tx: Transaction) -> None:
        noted = {entry.turn for entry in self._noted.values() if isinstance(entry, CallEnded)}
        for child in tx.turns.dispatched_by(self.turn.row.id):
            if child.key and child.spec.blocking and child.id not in noted:
                self._expected[child.key] = tx.session(child.session).target

    async def _watch(self) -> None:
        """End the turn if the function stands still short of the end of its journal."""
        timeouts = max((entry.seconds for entry in self._cancelled), default=0)
        progress, still = None, 0.0
        while self._expected:
            await asyncio.sleep(TICK_SECONDS)
            before, progress = progress, (len(self._expected), self._unreleased)
            stuck = progress == before and self._inside and not self.is_busy()
            still = still + TICK_SECONDS if stuck else 0
            if still > PATIENCE_SECONDS + timeouts and self._expected:
                self._end(self._mismatch())

    def _mismatch(self) -> RetinueError:
        return RetinueError(
            f'the code of "{self.turn.target.name}" no longer matches its journal, which holds a '
            f'call to "{next(iter(self._expected.values()))}" that it did not make again. If you '
            "changed the code, retry the run. If not, move time and randomness into ctx.step."
        )

    async def _spent(self) -> LimitReached | None:
        try:
            await self.turn.check_budget()
        except LimitReached as limit:
            return limit
        return None

    async def _has_result(self, key: str | None) -> bool:
        child = await self.turn.read(lambda tx: tx.turns.with_key(key or ""))
        return bool(child and child.outcome and child.outcome.kind == "result")

    async def _halt(self, limit: LimitReached) -> NoReturn:
        """Raising would let the function catch the limit. The turn ends once no call is live."""
        self._limit = limit
        if not self._live:
            self._end(limit)
        await _for_ever()

    def _end(self, error: Exception) -> None:
        if not self._over.done():
            self._over.set_result(error)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        if self._closed:
            raise asyncio.CancelledError
        if name := _step.get():  # a replay skips the step, and so would miss the call
            raise RetinueError(f'the step "{name}" uses ctx. Call it directly, not as a step.')
        self._inside.add(task := asyncio.current_task())
        try:
            yield
        finally:
            self._inside.discard(task)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._live += 1
        try:
            yield
        finally:
            self._live -= 1
            if self._limit and not self._live:
                self._end(self._limit)


def outcome_of(child: TurnRow) -> Outcome:
    assert child.outcome
    return child.outcome


async def _as_step(name: str, function: Callable[[], Awaitable[Stored]]) -> Stored:
    token = _step.set(name)
    try:
        return await function()
    finally:
        _step.reset(token)


def _stop(tx: Transaction, key: str | None) -> None:
    if child := tx.turns.with_key(key or ""):
        if child.state != "done":
            abandoned = Outcome("abandoned", error="its workflow cancelled the call.")
            lifecycle.end_turn(tx, child, abandoned, tell=False)
        tx.inbox.consume(child.parent or "", child.id)


def _place(error: BaseException) -> str:
    """Where in the user's code an unexpected exception arose."""
    trace, place = error.__traceback__, ""
    while trace and not isinstance(error, RetinueError):
        if not trace.tb_frame.f_globals.get("__name__", "").startswith(("retinue.", "asyncio.")):
            place = f" ({trace.tb_frame.f_code.co_qualname}, line {trace.tb_lineno})"
        trace = trace.tb_next
    return place


async def _for_ever() -> NoReturn:
    await asyncio.Event().wait()
    raise AssertionError
