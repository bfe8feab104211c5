"""Waiting for a run or following it, and what becomes of it when its caller leaves early."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec

from retinue.core.records import turn_id
from retinue.core.results import NeedsInput, RunResult, TurnFailed
from retinue.core.views import EventView
from retinue.engines.output_types import adapter
from retinue.errors import RetinueError
from retinue.host import delegating
from retinue.host.caller_values import CallerValues
from retinue.host.host import Host
from retinue.host.stream import EarlyDeltas
from retinue.host.waiter import OnInteraction
from retinue.library.events import (
    EventReader,
    Finished,
    HandedOff,
    PartialReader,
    StreamEvent,
    TextDelta,
    TreeEvent,
    WholeText,
)
from retinue.library.session import Session
from retinue.tools import nesting
from retinue.tools.nesting import RunningCall


class Run(msgspec.Struct):
    starting: "asyncio.Task[Session]"
    values: CallerValues
    on_interaction: OnInteraction | None
    timeout: float | None
    call: RunningCall | None
    """The tool whose code began it."""
    ends_with_caller: bool = False
    """Nothing would resume it, since the code that began it begins another when it runs again."""


class Runs:
    """Those of one host that someone waits for."""

    def __init__(self, _: object) -> None:
        self._attended = Counter[str]()
        """By session: how many calls of `run` or `stream` wait for it."""
        self._left: set[asyncio.Task[RunResult]] = set()

    async def result(self, host: Host, run: Run, *, lasts: bool) -> RunResult:
        try:
            return await self._wait(host, run)
        except BaseException as error:
            if _leaves_it_unfinished(error, lasts):
                await self._suspend_unless_attended(host, run)
            raise

    async def events(
        self, host: Host, run: Run, *, lasts: bool
    ) -> AsyncGenerator[StreamEvent, None]:
        outlives_caller, early = lasts and not run.ends_with_caller, EarlyDeltas(host.journal)
        run.values.on_dispatch = early.begin
        attending = self._attending(host, run, lasts, outlives_caller)
        async with aclosing(early), attending as (session, waiting):
            views = session.follow_turn(waiting, early)
            row = partial = None
            async with aclosing(_whole(views)) as events:
                async for event in events:
                    if not row:
                        row = await session.row()
                        holder = None if row.holders is None else event.agent
                        partial = await _partial_reader(session, holder)
                    yield event
                    if event.session_id != session.id:
                        continue
                    if isinstance(event, HandedOff) and row.engine == "loop":
                        partial = await _partial_reader(session, event.target)
                    elif partial and isinstance(event, TextDelta) and (new := partial.read(event)):
                        yield new
            row = row or await session.row()
            result = await waiting
        yield Finished("result", row.id, result.agent or row.agent, row.depth, result=result)

    async def close(self) -> None:
        if waiting := [task for task in self._left if task.cancel()]:
            await asyncio.wait(waiting)

    @asynccontextmanager
    async def _attending(
        self, host: Host, run: Run, lasts: bool, outlives_caller: bool
    ) -> AsyncIterator[tuple[Session, "asyncio.Task[RunResult]"]]:
        """Leaving before the end suspends the tree, unless it `outlives_caller`.

        `lasts` says whether the host stays open afterwards.
        """
        waiting = asyncio.create_task(self._wait(host, run))
        waiting.add_done_callback(lambda task: task.cancelled() or task.exception())
        suspend = False
        try:
            yield await asyncio.shield(run.starting), waiting
        except BaseException as error:
            suspend = _leaves_it_unfinished(error, lasts) and not outlives_caller
            raise
        finally:
            if outlives_caller and not run.call and not waiting.done():
                self._left.add(waiting)  # so that its on_interaction goes on answering
                waiting.add_done_callback(self._left.discard)
            elif waiting.cancel():
                await asyncio.wait([waiting])
            if suspend:
                await self._suspend_unless_attended(host, run)

    async def _wait(self, host: Host, run: Run) -> RunResult:
        session = await asyncio.shield(run.starting)
        self._attended[session.id] += 1
        try:
            if run.call and await _is_child(session, run.call):
                result = await _wait_inside(session, run, run.call)
            else:
                result = await session.wait(
                    run.timeout, on_interaction=run.on_interaction, quiet=True
                )
        finally:
            self._attended[session.id] -= 1
            if not self._attended[session.id]:
                del self._attended[session.id]
        if result.outcome == "result":
            return result
        if result.interactions:
            await host.release_idle_deps(result.interactions[0].root_id)
            raise NeedsInput(result)
        raise TurnFailed(result)

    async def _suspend_unless_attended(self, host: Host, run: Run) -> None:
        with suppress(RetinueError, TypeError):
            session = await run.starting
            if run.call and await _is_child(session, run.call):
                return
            row = await session.row()
            if self._attended[row.id] or self._attended[row.root]:
                return
            await (session.stop() if run.ends_with_caller else host.suspend(row.root))


def _leaves_it_unfinished(error: BaseException, lasts: bool) -> bool:
    """A host that lasts goes on with a run that is only pending."""
    if isinstance(error, TurnFailed):
        return error.result.outcome == "pending" and not lasts
    return True


async def _whole(views: AsyncGenerator[EventView, None]) -> AsyncGenerator[TreeEvent, None]:
    reader, text = EventReader(), WholeText()
    async with aclosing(views):
        async for view in views:
            for event in text.with_missed(reader.read(view)):
                yield event


async def _is_child(session: Session, call: RunningCall) -> bool:
    """It is not if it continues a session of another tree."""
    return (await session.row()).root == call.context.turn.row.root


async def _wait_inside(session: Session, run: Run, call: RunningCall) -> RunResult:
    """What the child asks of people shows at the root, so the tool simply waits."""
    turn, child = call.context.turn, turn_id(session.id, session.turn or 0)
    try:
        with call.context.off_the_clock(), turn.activity.blocked:
            if run.on_interaction or run.timeout is not None:
                handler = run.on_interaction
                return await session.wait(run.timeout, on_interaction=handler, attended=True)
            await delegating.collect(turn, await turn.read(lambda tx: tx.turn(child)))
    except asyncio.CancelledError:
        if not turn.goes_on_later:
            nesting.give_up(turn, child)
        raise
    return await session.result(session.turn)


async def _partial_reader(session: Session, agent: str | None) -> PartialReader | None:
    type = await session.output_type(session.turn or 0, agent)
    return None if type in (None, str) else PartialReader(adapter(type))
