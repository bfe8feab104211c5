"""A race in a workflow ends in a replay as it did when it ran."""

import asyncio
from functools import partial

import pytest
import uvloop
from support.trees import Gate

from retinue import Agent, TurnFailed, workflow
from retinue.testing import ScriptedModel, call


async def in_task(awaitable):
    return await asyncio.create_task(awaitable)


async def in_gather(awaitable):
    return await asyncio.gather(awaitable)


async def in_wait(awaitable):
    await asyncio.wait([asyncio.create_task(awaitable)])


async def in_wait_for(awaitable):
    return await asyncio.wait_for(asyncio.create_task(awaitable), 600)


async def in_group(awaitable):
    async with asyncio.TaskGroup() as group:
        group.create_task(awaitable)


async def in_queue(awaitable):
    queue, task = asyncio.Queue(), asyncio.create_task(awaitable)
    task.add_done_callback(queue.put_nowait)
    await queue.get()


def nested(layers, awaitable):
    kinds = [in_task, in_gather, in_wait, in_wait_for, in_group, in_queue]
    for layer in range(layers):
        awaitable = kinds[layer % len(kinds)](awaitable)
    return awaitable


async def in_bare_futures(layers, awaitable):
    """No task stands between the outcome and this one."""
    future = asyncio.ensure_future(awaitable)
    for _ in range(layers):
        future = asyncio.gather(future)
    await future


async def after_rounds(rounds, awaitable):
    await awaitable
    for _ in range(rounds):
        await asyncio.sleep(0)


def clear_win(wrap):
    """The loser ends only once the race is decided, and nothing is asked of `ctx` in between."""
    decided = asyncio.Event()

    async def race(ctx):
        deep = wrap(ctx.step(str, "deep"))
        won, tasks = await first_of(deep=deep, flat=ctx.step(decided.wait, key="flat"))
        decided.set()
        await asyncio.wait(tasks)
        return won

    return race


DEPTHS = {
    "50 layers": partial(nested, 50),
    "500 layers": partial(nested, 500),
    "bare futures": partial(in_bare_futures, 500),
    "30,000 rounds": partial(after_rounds, 30_000),
}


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


async def run_and_retry(race):
    winners = []

    @workflow
    async def flow(ctx, task):
        winners.append(await race(ctx))
        assert len(winners) > 1

    with pytest.raises(TurnFailed):
        await flow.run("Go", id="run")
    await flow.run("Go", id="run", retry=True)
    return winners


@pytest.mark.parametrize("again", [run_and_replay, run_and_retry])
@pytest.mark.parametrize("depth", DEPTHS)
async def test_a_winner_wins_again_at_any_depth(depth, again, database):
    assert await again(clear_win(DEPTHS[depth])) == [["deep"], ["deep"]]


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_deep_winner_wins_again_on_a_loop_that_is_never_idle(new_loop):
    rounds = 0

    async def spin():
        nonlocal rounds
        while True:
            await asyncio.sleep(0)
            rounds += 1

    async def race(ctx):
        began = rounds
        return await clear_win(DEPTHS["500 layers"])(ctx), rounds - began

    async def main():
        spinning = asyncio.create_task(spin())
        (live, _), (replayed, rounds_taken) = await run_and_replay(race)
        spinning.cancel()
        assert live == replayed == ["deep"]
        assert rounds_taken < 5_000, "it waited for work that is not its own"

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


@pytest.mark.parametrize("again", [run_and_replay, run_and_retry])
async def test_a_function_that_polls_for_an_outcome_gets_it(again):
    async def race(ctx):
        task = asyncio.create_task(ctx.step(str, "polled"))
        while not task.done():
            await asyncio.sleep(0)
        return task.result()

    assert await again(race) == ["polled", "polled"]


async def test_a_branch_that_sleeps_in_a_step_wins_again():
    decided = asyncio.Event()

    async def race(ctx):
        async def napping():
            await ctx.step(str, "first")
            await ctx.step(asyncio.sleep, 0.05)

        won, tasks = await first_of(napping=napping(), flat=ctx.step(decided.wait, key="flat"))
        decided.set()
        await asyncio.wait(tasks)
        return won

    assert await run_and_replay(race) == [["napping"], ["napping"]]


@pytest.mark.parametrize("layers", [0, 200])
async def test_a_loser_that_ended_and_was_cancelled_does_not_hold_up_a_replay(layers, database):
    both = asyncio.Barrier(2)

    async def reply(request):
        await both.wait()
        return "Done."

    worker = Agent("worker", model=ScriptedModel(reply))

    async def race(ctx):
        won, tasks = await first_of(**{n: nested(layers, ctx.run(worker, n)) for n in "ab"})
        for task in tasks:
            task.cancel()
        return won

    live, replayed = await run_and_replay(race)
    assert live == replayed and len(live) == 1


@pytest.mark.parametrize("layers", [0, 200])
async def test_a_loser_that_a_retry_runs_anew_does_not_overtake_the_winner(layers, database):
    worker = Agent("worker", model=ScriptedModel(["Done."]))
    naps = [600, 0]

    async def nap():
        await asyncio.sleep(naps.pop(0))

    async def race(ctx):
        loser = ctx.step(nap, key="nap")
        won, tasks = await first_of(flat=loser, deep=nested(layers, ctx.run(worker, "a")))
        for task in tasks:
            task.cancel()
        return won

    assert await run_and_retry(race) == [["deep"], ["deep"]]


@pytest.mark.parametrize("layers", [0, 12, 500])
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


@pytest.mark.parametrize("layers", [0, 200])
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
