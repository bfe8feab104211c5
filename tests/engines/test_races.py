"""A race in a workflow ends in a replay as it did when it ran."""

import asyncio

import pytest
from support.trees import Gate

from retinue import Agent, TurnFailed, workflow
from retinue.testing import ScriptedModel, call


async def nested(layers, awaitable):
    return await (asyncio.gather(nested(layers - 1, awaitable)) if layers else awaitable)


async def first_of(**runners):
    tasks = {asyncio.create_task(runner): name for name, runner in runners.items()}
    done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    return sorted(tasks[task] for task in done), tasks


async def run_and_replay(race):
    """What `race` gave in each."""
    gate, winners = Gate(), []
    last = Agent("last", model=ScriptedModel([gate, "Done."]))

    @workflow
    async def flow(ctx, task):
        winners.append(await race(ctx))
        return await ctx.run(last, "End")

    running = asyncio.create_task(flow.run("Go", id="run"))
    await gate.reached.wait()
    running.cancel()
    await asyncio.wait([running])
    await flow.run("Go", id="run")
    return winners


@pytest.mark.parametrize("layers", [0, 4, 12])
async def test_of_two_that_end_together_the_first_wins_however_deep_it_is(layers, database):
    both = asyncio.Barrier(2)

    async def race(ctx):
        deep = nested(layers, ctx.step(meet, True, key="deep"))
        won, tasks = await first_of(deep=deep, flat=ctx.step(meet, False, key="flat"))
        await asyncio.wait(tasks)
        return won

    async def meet(is_first):
        await both.wait()
        if not is_first:
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    assert await run_and_replay(race) == [["deep"], ["deep"]]


@pytest.mark.parametrize("layers", [0, 8])
async def test_a_batch_that_won_wins_again(layers, database):
    decided = asyncio.Event()
    worker = Agent("worker", model=ScriptedModel(lambda _: "Done."))

    async def race(ctx):
        batch = nested(layers, ctx.map(worker, ["a", "b", "c"]))
        won, tasks = await first_of(batch=batch, step=ctx.step(decided.wait, key="late"))
        decided.set()
        await asyncio.wait(tasks)
        return won

    assert await run_and_replay(race) == [["batch"], ["batch"]]


@pytest.mark.parametrize("rounds", [2, 8, 32])
async def test_a_step_and_a_call_that_end_together_keep_their_order(rounds, database):
    """A step's outcome waits for the disk, and a call's does not."""
    replied = asyncio.Event()
    worker = Agent("worker", model=ScriptedModel(lambda _: replied.set() or "Done."))

    async def follow():
        await replied.wait()
        for _ in range(rounds):
            await asyncio.sleep(0)

    async def race(ctx):
        won, tasks = await first_of(call=ctx.run(worker, "a"), step=ctx.step(follow, key="follow"))
        await asyncio.wait(tasks)
        return won

    live, replayed = await run_and_replay(race)
    assert live == replayed


@pytest.mark.parametrize("slow", ["step", "call"])
@pytest.mark.parametrize("quick", ["step", "call"])
async def test_a_retry_keeps_the_winner_and_does_not_act_for_the_loser(slow, quick, database):
    decided, billed, faults = asyncio.Event(), [], [OSError("down")] * 2

    async def work(which: str) -> str:
        """Work."""
        if which == "slow":
            await decided.wait()
        return which

    def finish():
        if faults:
            raise faults.pop()

    def begin(ctx, kind, name):
        if kind == "step":
            return ctx.step(work, name, key=name)
        model = ScriptedModel([call("work", which=name), name])
        return ctx.run(Agent(name, model=model, tools=[work]), "Go")

    @workflow
    async def flow(ctx, task):
        await ctx.step(str, "before")
        won, tasks = await first_of(slow=begin(ctx, slow, "slow"), quick=begin(ctx, quick, "quick"))
        await ctx.step(billed.append, won, key=f"bill {won}")
        decided.set()
        await asyncio.wait(tasks)
        await ctx.step(finish, key="finish")
        return won

    for retry in (False, True):
        with pytest.raises(TurnFailed, match="down"):
            await flow.run("Go", id="run", retry=retry)
    assert (await flow.run("Go", id="run", retry=True)).output == '["quick"]'
    assert billed == [["quick"]]
