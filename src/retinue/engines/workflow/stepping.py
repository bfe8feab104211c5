"""A workflow's steps and its questions to people: replayed, or done and stored."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.events import Log, Raised, StepEnded
from retinue.core.interactions import Answer, Interaction
from retinue.core.values import to_json
from retinue.engines.workflow import values
from retinue.engines.workflow.replay import Replay, running_step
from retinue.engines.workflow.steps import AskedStep, StoredSteps
from retinue.errors import RetinueError
from retinue.host import asking
from retinue.host.repeating import before_repeating
from retinue.host.reusing import Interruption
from retinue.tree.crashes import Hangup

Perform = Callable[[], Awaitable[values.Stored]]

SLACK_SECONDS = 5
"""How much longer than before a function may take to cancel a step, before that step runs."""
_GIVEN_UP = Raised("asyncio:CancelledError", "its workflow cancelled the step.", {})
"""The error of a step that never ended. Its value is then the seconds that it was waited for."""


class Steps:
    def __init__(self, replay: Replay) -> None:
        self._replay, self._turn = replay, replay.turn
        self._all_steps = {e.key: e for e in replay.history if isinstance(e, StepEnded)}
        self._steps = StoredSteps(
            self._all_steps.values(),
            lambda step: step.key in replay.noted or step.key in replay.cancelled or not step.error,
        )
        self._performing: dict[str, asyncio.Task[Exception | None]] = {}

    def step(self, asked: AskedStep, perform: Perform) -> Coroutine[Any, Any, StepEnded]:
        """Run it unless what it gave is stored. What it raises is stored too."""
        position = self._replay.next_position()
        was_left_running = asked.key in self._replay.cancelled and asked.key not in self._all_steps
        stored = None if was_left_running else self._steps.claim(asked)
        if stored and stored.key in self._replay.noted:
            self._replay.catching_up.wanted(stored.key)
            return self._replay_step(stored, asked)
        key = asked.key
        if stored and stored.key in self._replay.cancelled:
            key, stored = stored.key, None if stored.error else stored
        else:
            while asked.given_key is None and key in self._all_steps:
                key = self._replay.next_key(key.rpartition(".")[0])
        step = stored or StepEnded(key, asked.name, inputs=asked.inputs, given=asked.given())
        return self._new_step(
            replace(step, position=position, late=False), asked, None if stored else perform
        )

    def ask(self, key: str, draft: Interaction) -> Coroutine[Any, Any, Answer]:
        """A person's answer is stored as a step's value is, so that nobody is asked twice."""
        position, stored = self._replay.next_position(), self._steps.unclaimed.pop(key, None)
        if key in self._replay.noted:
            self._replay.catching_up.wanted(key)
        step = stored or StepEnded(key, "ask", inputs={}, given=values.key_digest(to_json(draft)))
        return self._answer(replace(step, position=position), draft)

    async def _answer(self, step: StepEnded, draft: Interaction) -> Answer:
        with self._replay.entered(), self._turn.activity.blocked:
            if step.key in self._replay.noted:
                await self._replay.catching_up.hand_over(step.key)
            else:
                await self._replay.catching_up.until_caught_up(is_new=True)
                if step.value == "null":
                    await self._replay.after_kept_outcomes(step.key)
                    step = await self._taken(step, draft) or step
                if step.value == "null":
                    await self._replay.order.step_aside()
                    answer = await self._ask_person(step.key, draft)
                    step.value = to_json(replace(answer, by=""))  # which `Answered` holds
                with self._replay.counted(step.key):
                    await self._replay.note(step)
        return msgspec.json.decode(step.value, type=Answer)

    async def _ask_person(self, key: str, draft: Interaction) -> Answer:
        key = f"{self._turn.row.number} {key}"
        try:
            return await asking.ask(self._turn, key, draft)
        except asyncio.CancelledError:
            if not self._turn.goes_on_later:
                asking.withdraw(self._turn, key, "its workflow no longer asks.")
            raise

    async def _replay_step(self, step: StepEnded, asked: AskedStep) -> StepEnded:
        with self._replay.entered():
            await self._replay.catching_up.hand_over(step.key)
            await self._restore(step, asked)
        return _ending_of(step)

    async def _taken(self, step: StepEnded, asked: Interaction | None = None) -> StepEnded | None:
        """From an earlier tree. `asked` is given for a question to a person."""
        if not (reuse := self._turn.reuse):
            return None
        try:
            return await (reuse.question(step, asked) if asked else reuse.step(step))
        except Interruption as interruption:
            await self._replay.abort(interruption)

    async def _new_step(
        self, step: StepEnded, asked: AskedStep, perform: Perform | None
    ) -> StepEnded:
        """Without `perform`, an earlier attempt has finished it."""
        with self._replay.entered():
            await self._replay.catching_up.until_caught_up(is_new=True)
            if step.key in self._replay.cancelled:
                await self._until_cancelled_again(self._replay.cancelled[step.key])
            await self._replay.after_kept_outcomes(step.key)
            if self._replay.limit:
                await self._replay.halt(self._replay.limit)
            with self._replay.counted(step.key), self._noting_if_given_up(step, bool(perform)):
                while perform and (taken := await self._taken(step)):  # which may wait for a person
                    if taken.error == _GIVEN_UP:
                        assert self._turn.reuse
                        step.reused = taken.reused
                        await self._until_cancelled_again(
                            float(taken.value), self._turn.reuse.parted
                        )
                        step.reused = ""
                    else:
                        step, perform = taken, None
                await self._replay.order.step_aside()
                with self._turn.activity.working:
                    if perform:
                        return await self._run(step, asked, perform)
                    await self._replay.note(step)
                    await self._restore(step, asked)
                    return _ending_of(step)

    async def _until_cancelled_again(
        self, seconds: float, parted: "asyncio.Future[None] | None" = None
    ) -> None:
        """It returns if the function has gone another way, and so wants the step after all."""
        parted = parted or asyncio.get_running_loop().create_future()
        with self._turn.activity.blocked:
            await asyncio.wait([parted], timeout=seconds + SLACK_SECONDS)

    @contextmanager
    def _noting_if_given_up(self, step: StepEnded, is_new: bool) -> Iterator[None]:
        """Or else a replay, or a tree that reuses this one, would run it, and it might win."""
        replay, started = self._replay, time.monotonic()

        def end(*_: object) -> None:
            if is_new and step.key not in replay.recorded:
                replay.record(replace(step, error=_GIVEN_UP, value=to_json(seconds), late=True))

        try:
            yield
        except asyncio.CancelledError:
            if not replay.is_cut_off:
                seconds = round(time.monotonic() - started, 3)
                replay.note_cancelled(step.key, seconds)
                if performing := self._performing.get(step.key):
                    performing.add_done_callback(end)
                else:
                    end()
            raise
        finally:
            self._performing.pop(step.key, None)

    async def _run(self, step: StepEnded, asked: AskedStep, perform: Perform) -> StepEnded:
        await self._before_acting(step.name)
        performing = asyncio.create_task(self._perform(step, asked, perform))
        self._performing[step.key] = performing
        self._replay.performing.add(performing)
        performing.add_done_callback(self._replay.performing.discard)
        try:
            failure = await asyncio.shield(performing)
        except asyncio.CancelledError:
            step.late = True
            self._replay.order.drop(step.key)
            if asked.is_async and not self._replay.closed:  # a thread cannot be stopped
                performing.cancel()
            raise
        await self._replay.order.release(step.key)
        if failure:
            raise failure
        return step

    async def _perform(
        self, step: StepEnded, asked: AskedStep, perform: Perform
    ) -> Exception | None:
        """Run a step, fill in how it ended, and see that on disk. Returns what it raised."""
        failure = None
        running_step.set(step.name)
        try:
            with self._replay.enclosing(step.key, is_work=True):
                step.value, step.value_type = await perform()
        except Exception as error:
            failure, step.error = error, values.dump_error(error)
        if asked.given_key is None:
            step.changed = asked.live.changed_since(asked.inputs)
            step.restores = asked.live.dump(step.changed)
        step.busy_rounds = self._replay.order.take_busy_rounds()
        written = self._replay.record(values.concealed(step, self._turn.plan.redact))
        if not step.late:
            # A later call does not wait for the disk.
            self._replay.order.reserve(step.key)
        await asyncio.shield(written)
        return failure

    async def _restore(self, step: StepEnded, asked: AskedStep) -> None:
        try:
            self._steps.restore(step, asked)
        except RetinueError as error:
            await self._replay.abort(error)

    async def _before_acting(self, name: str) -> None:
        if self._replay.last_note:  # what the step acts on has to be on disk
            await asyncio.shield(self._replay.last_note)
        if self._turn.row.crashes:
            try:
                await before_repeating(self._turn, f'the step "{name}"')
            except Hangup as error:
                await self._replay.abort(error)

    def report_unused(self) -> None:
        if names := sorted({step.name for step in self._steps.unclaimed.values()}):
            text = f"Steps that an earlier attempt finished were not asked for again: {names}."
            self._turn.log(Log("warning", text))


def _ending_of(step: StepEnded) -> StepEnded:
    step = values.revealed(step)
    if step.error:
        raise values.load_error(step.error)
    return step
