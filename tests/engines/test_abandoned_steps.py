"""A step that its workflow stopped waiting for does not come back to win."""

import asyncio
import threading

import pytest
from support.trees import Gate

from retinue import Agent, Runtime, TurnFailed, workflow
from retinue.engines.workflow import stepping
from retinue.testing import Recording, ScriptedModel


class Supplier:
    """It is too slow for the first to ask, and answers everyone else at once."""

    def __init__(self):
        self.asked, self.billed = 0, []
        self.reached, self.released = asyncio.Event(), threading.Event()
        self._loop = asyncio.get_running_loop()

    async def in_task(self):
        self.asked += 1
        if self.asked == 1:
            self.reached.set()
            await asyncio.Event().wait()
        return "quote"

    def in_thread(self):
        self.asked += 1
        if self.asked == 1:
            self._loop.call_soon_threadsafe(self.reached.set)
            self.released.wait(60)
        return "quote"

    def bill(self, winner):
        self.billed.append(winner)


@pytest.fixture
async def supplier():
    yield (supplier := Supplier())
    supplier.released.set()


async def in_time(ctx, kind):
    """The first timer starts only once the step has."""
    task = asyncio.create_task(ctx.step(getattr(ctx.deps, kind)))
    await ctx.deps.reached.wait()
    try:
        return await asyncio.wait_for(task, 0.2)
    except TimeoutError:
        return "fallback"


async def resumed(decide, supplier):
    """What `decide` gave before and after a crash."""
    gate, decisions = Gate(), []
    last = Agent("last", model=ScriptedModel([gate, "Done."]))

    async def act():
        if len(decisions) == 1:
            await last.run("Act")

    @workflow
    async def flow(ctx, task):
        decisions.append(await decide(ctx))
        await ctx.step(act, key="act")

    running = asyncio.create_task(flow.run("Go", id="run", deps=supplier))
    await gate.reached.wait()
    running.cancel()
    await asyncio.wait([running])
    await flow.run("Go", id="run", deps=supplier)
    return decisions


@pytest.mark.parametrize("kind", ["in_task", "in_thread"])
async def test_a_step_that_timed_out_does_so_in_a_replay(kind, supplier, database):
    assert await resumed(lambda ctx: in_time(ctx, kind), supplier) == ["fallback"] * 2
    assert supplier.asked == 1


@pytest.mark.parametrize("kind", ["in_task", "in_thread"])
async def test_a_try_that_timed_out_does_not_get_the_value_of_the_next(kind, supplier):
    async def decide(ctx):
        first = await in_time(ctx, kind)
        await ctx.step(str, first)
        return first, await ctx.step(getattr(ctx.deps, kind))

    assert await resumed(decide, supplier) == [("fallback", "quote")] * 2
    assert supplier.asked == 2


async def test_a_step_that_is_no_longer_cancelled_runs(supplier, monkeypatch):
    monkeypatch.setattr(stepping, "SLACK_SECONDS", 0)

    async def decide(ctx):
        return await (ctx.step(ctx.deps.in_task) if supplier.asked else in_time(ctx, "in_task"))

    assert await resumed(decide, supplier) == ["fallback", "quote"]


async def test_a_retry_runs_a_step_that_timed_out(supplier):
    @workflow
    async def flow(ctx, task):
        assert await in_time(ctx, "in_task") == "quote"

    with pytest.raises(TurnFailed):
        await flow.run("Go", id="run", deps=supplier)
    await flow.run("Go", id="run", deps=supplier, retry=True)
    assert supplier.asked == 2


@pytest.mark.parametrize("kind", ["in_task", "in_thread"])
@pytest.mark.parametrize("ending", ["timed out", "cancelled", "left"])
async def test_a_loser_does_not_run_in_a_rerun(kind, ending, supplier, tmp_path):
    async def race(ctx):
        loser = asyncio.create_task(ctx.step(getattr(ctx.deps, kind)))
        await ctx.step(ctx.deps.reached.wait, key="winner")
        won = "quote" if loser.done() else "fallback"
        if ending == "cancelled":
            loser.cancel()
        return won

    @workflow
    async def flow(ctx, task):
        won = await (in_time(ctx, kind) if ending == "timed out" else race(ctx))
        await ctx.step(ctx.deps.bill, won, key=f"bill {won}")
        return won

    async def rerun(earlier):
        result = await flow.run("Go", deps=supplier, reuse=earlier)
        assert (result.output, supplier.asked) == ("fallback", 1)
        return result.session_id

    async with Runtime() as runtime:
        first = await rerun(None)
        await runtime.session(first).record(tmp_path / "race.yaml")
        await rerun(Recording(tmp_path / "race.yaml"))
        assert supplier.billed == ["fallback"]
        await rerun(await rerun(first))


async def test_a_thread_that_lost_and_ended_later_leaves_a_rerun_its_order(supplier):
    async def after_the_thread():
        await released.wait()
        await asyncio.sleep(0.1)

    async def race(ctx, ends):
        loser = asyncio.create_task(ctx.step(supplier.in_thread, key="loser"))
        await ctx.step(supplier.reached.wait, key="winner")
        loser.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        await ctx.step(str, "bill")
        ends.append("race")
        supplier.released.set()
        released.set()

    async def other(ctx, ends):
        await ctx.step(after_the_thread, key="other")
        ends.append("other")

    @workflow
    async def flow(ctx, task) -> list[str]:
        ends = []
        await asyncio.gather(race(ctx, ends), other(ctx, ends))
        return ends

    released = asyncio.Event()
    first = await flow.run("Go")
    again = await flow.run("Go", reuse=first.session_id)
    assert first.output == again.output == ["race", "other"]


async def test_a_nested_workflow_that_was_cancelled_does_not_win_a_rerun(supplier):
    @workflow
    async def inner(ctx, task):
        return await ctx.step(ctx.deps.in_task)

    @workflow
    async def flow(ctx, task):
        call = asyncio.create_task(ctx.run(inner, task))
        await ctx.deps.reached.wait()
        try:
            return await asyncio.wait_for(call, 0.3)
        except TimeoutError:
            return "fallback"

    first = await flow.run("Go", deps=supplier)
    again = await flow.run("Go", deps=supplier, reuse=first.session_id)
    assert (first.output, again.output, supplier.asked) == ("fallback", "fallback", 1)


@pytest.mark.parametrize(("has_timeout", "winner"), [(True, "fallback"), (False, "quote")])
async def test_a_thread_that_ended_too_late_wins_only_a_rerun_that_waits(
    has_timeout, winner, supplier
):
    async def let_it_end():
        supplier.released.set()
        await asyncio.sleep(0.1)

    @workflow
    async def flow(ctx, task):
        if supplier.asked and not has_timeout:
            return await ctx.step(ctx.deps.in_thread)
        won = await in_time(ctx, "in_thread")
        await ctx.step(let_it_end, key="end")
        return won

    first = await flow.run("Go", deps=supplier)
    again = await flow.run("Go", deps=supplier, reuse=first.session_id, timeout=30)
    assert (first.output, again.output, supplier.asked) == ("fallback", winner, 1)
