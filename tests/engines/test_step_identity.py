"""A replay never gives one step another's value, and never repeats a finished one."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from support.programs import retinue
from support.provider import KEY
from support.trees import Gate

from retinue import Agent, Limits, TurnFailed, workflow
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel

billed = []


@pytest.fixture(autouse=True)
def nobody_billed():
    billed.clear()


class Customer:
    def __init__(self, name):
        self.name, self.is_billed = name, False

    def bill(self):
        billed.append(self.name)
        self.is_billed = True
        return self.name

    __call__ = bill


def bill(customer):
    return customer.bill()


def closure(customer):
    def bill():
        return customer.bill()

    return bill


WAYS = {
    "method": lambda ctx, c: ctx.step(c.bill),
    "lambda": lambda ctx, c: ctx.step(lambda: c.bill()),
    "default": lambda ctx, c: ctx.step(lambda who=c: who.bill()),
    "argument": lambda ctx, c: ctx.step(bill, c),
    "partial": lambda ctx, c: ctx.step(partial(bill, customer=c)),
    "closure": lambda ctx, c: ctx.step(closure(c)),
    "object": lambda ctx, c: ctx.step(c),
    "key": lambda ctx, c: ctx.step(c.bill, key=c.name),
}


async def failure(run):
    with pytest.raises(TurnFailed) as caught:
        await run
    return caught.value.result


async def interrupt(flow, gate):
    running = asyncio.create_task(flow.run("go", id="run"))
    await gate.reached.wait()
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.parametrize("reloaded", [False, True])
@pytest.mark.parametrize("way", WAYS)
async def test_a_retry_bills_only_the_customer_who_was_left_out(way, reloaded):
    failing, customers = {"bob"}, [Customer(name) for name in ("ann", "bob", "cat")]

    @workflow
    async def flow(ctx, task):
        present = [Customer(c.name) for c in customers] if reloaded else customers
        names = [await WAYS[way](ctx, c) for c in present if c.name not in failing]
        assert not failing
        return " ".join(names)

    await failure(flow.run("go", id="run"))
    failing.clear()
    assert (await flow.run("go", id="run", retry=True)).output == "ann bob cat"
    assert billed == ["ann", "cat", "bob"]


async def test_lambdas_are_told_apart_by_their_code():
    attempts = []

    @workflow
    async def flow(ctx, task):
        attempts.append(1)
        first = await ctx.step(lambda: "first") if len(attempts) > 1 else ""
        second = await ctx.step(lambda: "second")
        assert first
        return f"{first} {second}"

    await failure(flow.run("go", id="run"))
    assert (await flow.run("go", id="run", retry=True)).output == "first second"


async def test_an_object_that_cannot_be_told_from_another_is_refused_before_the_step_runs():
    @dataclass
    class Deps:
        lock: object

    @workflow
    async def flow(ctx, task):
        lock = ctx.deps.lock if task == "deps" else threading.Lock()
        try:
            await ctx.step(
                lambda: billed.append(lock.locked()), key=task if task == "key" else None
            )
        except Exception:
            return "swallowed"

    assert "key=" in (await failure(flow.run("local"))).error and not billed
    for task in ("deps", "key"):
        await flow.run(task, deps=Deps(threading.Lock()))
    assert billed == [False, False]


async def test_a_step_whose_state_was_changed_elsewhere_is_not_guessed_at():
    outbox, keys = [], [None]

    @workflow
    async def flow(ctx, task):
        await ctx.step(outbox.append, "mail", key=keys[0])
        assert keys[0]

    await failure(flow.run("go", id="run"))
    outbox.append("other")
    error = (await failure(flow.run("go", id="run", retry=True))).error
    keys[0] = error.partition('key="')[2].partition('"')[0]
    await flow.run("go", id="run", retry=True)
    assert outbox == ["mail", "other"]


async def test_agents_that_share_a_name_and_a_task_need_keys():
    @workflow
    async def flow(ctx, task):
        for name in ("ann", "bob"):
            await ctx.run(Agent("writer", model=ScriptedModel(["Hi"]), system_prompt=name), task)

    assert "key=" in (await failure(flow.run("Write the letter"))).error


async def test_a_branch_may_take_any_time_over_its_own_work(monkeypatch):
    monkeypatch.setattr("retinue.engines.workflow.catching_up.NOTICE_SECONDS", 0.01)
    gate, own_work = Gate(), asyncio.Event()
    model = ScriptedModel(lambda request: request.items[0].text)
    agent, last = Agent("agent", model=model), Agent("last", model=ScriptedModel([gate, "done"]))

    @workflow
    async def flow(ctx, task):
        async def slow():
            await own_work.wait()
            return await ctx.run(agent, "slow")

        async def quick():
            await ctx.run(agent, "one")
            return await ctx.run(last, "two")

        return await asyncio.gather(slow(), quick())

    own_work.set()
    await interrupt(flow, gate)
    own_work.clear()
    async for event in flow.stream("go", id="run"):
        if event.type == "log":
            assert '"agent"' in event.event.text
            own_work.set()
    assert event.result.output == '["slow","done"]' and len(model.requests) == 2


async def test_calls_may_come_back_in_another_order():
    gate, names = Gate(), ["a", "b", "c"]
    model = ScriptedModel(lambda request: request.items[0].text)
    agent, last = Agent("agent", model=model), Agent("last", model=ScriptedModel([gate, "done"]))

    @workflow
    async def flow(ctx, task):
        assert [await ctx.run(agent, name) for name in names] == names
        return await ctx.run(last, task)

    await interrupt(flow, gate)
    names.reverse()
    assert (await flow.run("go", id="run")).output == "done" and len(model.requests) == 3


async def test_a_changed_task_of_the_function_starts_nothing_and_ends_at_the_step_limit():
    gate, amounts = Gate(), [1]
    last = Agent("last", model=ScriptedModel([gate, "done"]))

    @workflow(limits=Limits(step_seconds=1))
    async def flow(ctx, task):
        async def strand():
            await ctx.step(bill, Customer(f"ann {amounts[0]}"))
            return await ctx.run(last, task)

        return await asyncio.create_task(strand())

    await interrupt(flow, gate)
    amounts[0] = 2
    result = await failure(flow.run("go", id="run"))
    assert result.outcome == "limit-reached" and billed == ["ann 1"]


async def test_a_call_that_timed_out_last_times_out_again():
    gate, slow = Gate(), Agent("slow", model=ScriptedModel([Gate()]))

    @workflow
    async def flow(ctx, task):
        try:
            return await asyncio.wait_for(ctx.run(slow, task), 0.2)
        except TimeoutError:
            return await gate(None)

    await interrupt(flow, gate)
    gate.open.set()
    assert (await flow.run("go", id="run")).output == "through"


async def test_a_batch_says_what_failed_and_a_retry_continues_it(runtime):
    down = {"a", "b", "c"}
    model = ScriptedModel(lambda r: ModelError("down") if r.items[0].text in down else "ok")
    agent = Agent("agent", model=model)

    @workflow
    async def flow(ctx, task) -> list[str]:
        return [r.output for r in await ctx.map(agent, list("abc")) if r.outcome == "result"]

    assert "each of 3 calls to agent failed" in (await failure(flow.run("go", id="run"))).error
    down.remove("a")
    result = await flow.run("go", id="run", retry=True)
    assert (result.output, result.failed_calls) == (["ok"], 2)
    assert "2 of its calls failed" in retinue("result", "run").stderr
    down.clear()
    result = await flow.run("go", id="run", retry=True)
    assert (result.output, result.failed_calls, len(model.requests)) == (["ok"] * 3, 0, 8)


async def test_a_secret_in_a_step_is_not_stored_in_clear_and_a_replay_still_gets_it(provider, home):
    gate, seen = Gate(), []
    last = Agent("last", model=ScriptedModel([gate, "done"]))

    def refuse():
        raise ValueError(f"bad key {KEY}")

    @workflow
    async def flow(ctx, task):
        seen.append(await ctx.step(lambda: {"key": KEY}))
        try:
            await ctx.step(refuse)
        except ValueError as error:
            seen.append(str(error))
        return await ctx.run(last, task)

    await interrupt(flow, gate)
    await flow.run("go", id="run")
    assert seen == [{"key": KEY}, f"bad key {KEY}"] * 2
    with closing(sqlite3.connect(Path(home, "retinue.db"))) as store:
        assert KEY not in "\n".join(store.iterdump())


async def test_a_persistent_agent_continues_its_conversation(runtime):
    model = ScriptedModel(lambda request: str(len(request.items)))
    agent = Agent("agent", model=model, lifecycle="persistent")

    @workflow
    async def flow(ctx, task):
        return [await ctx.run(agent, each) for each in "ab"]

    assert (await flow.run("go")).output == '["1","3"]'
    for thing in (agent, flow):
        with pytest.raises(AttributeError, match="cannot be changed"):
            thing.system_prompt = "Other"
    with pytest.raises(AttributeError):
        agent.delegates.append(flow)


@pytest.mark.parametrize("kind", ["queue", "flag", "count"])
async def test_what_a_skipped_step_changed_is_changed_again(kind):
    failing = {"cat"}

    @workflow
    async def flow(ctx, task):
        names, done = ["ann", "bob", "cat"], 0
        customers = list(map(Customer, names))

        def bill_first():
            billed.append(names.pop(0))

        def bill_next():
            nonlocal done
            billed.append(("ann", "bob", "cat")[done])
            done += 1

        for customer in customers:
            assert customer.name not in failing
            await ctx.step({"queue": bill_first, "flag": customer.bill, "count": bill_next}[kind])
        for customer in customers if kind == "flag" else ():
            assert customer.is_billed

    await failure(flow.run("go", id="run"))
    failing.clear()
    await flow.run("go", id="run", retry=True)
    assert billed == ["ann", "bob", "cat"]


async def test_a_change_that_cannot_be_made_again_is_refused():
    @workflow
    async def flow(ctx, task):
        queue = [Customer("ann"), Customer("bob")]
        await ctx.step(lambda: queue.pop(0).bill())
        raise ValueError("stop")

    await failure(flow.run("go", id="run"))
    assert "cannot make that change" in (await failure(flow.run("go", id="run", retry=True))).error
    assert billed == ["ann"]


async def test_steps_that_outlast_a_failure_are_not_repeated():
    class Card:
        declined = threading.Event()

        def charge(self, name):
            declined = self.declined
            if name == "bob" and not declined.is_set():
                threading.Timer(0.1, declined.set).start()
                raise ValueError("declined")
            declined.wait()
            billed.append(name)

    @workflow
    async def flow(ctx, task):
        await asyncio.gather(*(ctx.step(ctx.deps.charge, name) for name in ("ann", "bob", "cat")))

    await failure(flow.run("go", id="run", deps=Card()))
    await flow.run("go", id="run", retry=True, deps=Card())
    assert sorted(billed) == ["ann", "bob", "cat"]
