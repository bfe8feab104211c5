"""Users' own workflows: calls, steps, batches, and replay after a crash or a limit."""

import asyncio
import signal
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.programs import retinue_json
from support.trees import Gate, assert_sound, relay, said

from retinue import Agent, DefinitionError, Limits, Runtime, TurnFailed, tool, workflow
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel, call


class Score(BaseModel):
    points: int


def echo(request):
    return request.items[0].text.upper()


def tasks_of(model):
    return [request.items[0].text for request in model.requests]


async def failure(run):
    with pytest.raises(TurnFailed) as caught:
        await run
    return caught.value.result


async def interrupt(flow, *gates, **options):
    """Suspend a run once its gates are reached, which leaves the journal as a crash would."""
    running = asyncio.create_task(flow.run("go", id="run", **options))
    for gate in gates:
        await asyncio.wait_for(gate.reached.wait(), 60)
    running.cancel()
    await asyncio.wait([running])


async def test_calls_and_steps_give_typed_values(runtime):
    judge = Agent("judge", model=ScriptedModel(['{"points": 3}']), output_type=Score)

    @workflow
    async def double(ctx, task) -> Score:
        return Score(points=2 * (await ctx.run(judge, task)).points)

    @workflow
    async def outer(ctx, task) -> list[int]:
        assert isinstance(await ctx.step(uuid.uuid4), uuid.UUID)
        assert (ctx.user, ctx.deps) == ("ann", "pool")
        return [(await ctx.run(double, task)).points, await ctx.step(len, task)]

    result = await outer.run("four", user="ann", deps="pool")
    assert (result.output, result.usage.requests) == ([6, 4], 1)
    await assert_sound(runtime.session(result.session_id))


async def test_a_resumed_workflow_brings_the_code_of_children_in_flight(database):
    gate, effects = Gate(), []

    def build(reply):
        def lookup() -> str:
            """Look."""
            effects.append("lookup")
            return "found"

        leaf = Agent(
            "leaf",
            model=ScriptedModel([call("lookup"), gate] if reply is gate else [reply]),
            tools=[lookup],
        )
        lead = Agent(
            "lead", model=ScriptedModel(relay(call("spawn_leaf", task="x"))), delegates=[leaf]
        )

        @workflow
        async def inner(ctx, task):
            return await ctx.run(lead, task)

        @workflow(limits=Limits(fanout=1))
        async def flow(ctx, task):
            await ctx.step(effects.append, "step", key="first")
            queued = Agent("queued", model=ScriptedModel(echo))
            return await asyncio.gather(ctx.run(inner, task), ctx.run(queued, "later"))

        return flow

    await interrupt(build(gate), gate)
    assert (await build("resumed").run("go", id="run")).output == '["resumed","LATER"]'
    assert effects == ["step", "lookup"]


async def test_outcomes_are_replayed_in_the_order_that_they_came(database):
    gate, arrived = Gate(), {name: asyncio.Event() for name in "abc"}
    before = {"a": "c", "b": "a"}

    async def reply(request):
        if (name := request.items[0].text) in before:
            await arrived[before[name]].wait()
        return name

    racer = Agent("racer", model=(model := ScriptedModel(reply)))
    last = Agent("last", model=ScriptedModel([gate, echo]))

    @workflow
    async def race(ctx, task):
        order, pending = "", {asyncio.create_task(ctx.run(racer, name)) for name in "abc"}
        while pending:
            (done,), pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
            order += done.result()
            arrived[order[-1]].set()
        return await ctx.run(last, order)

    await interrupt(race, gate)
    assert (await race.run("go", id="run")).output == "CAB"
    assert len(model.requests) == 3


async def test_a_replay_repeats_errors_and_timeouts_and_bears_with_sleep():
    gate, slow_gate, ran, naps = Gate(), Gate(), [], [0, 1]
    agent = Agent("agent", model=ScriptedModel([echo, gate, echo]))
    slow = Agent("slow", model=ScriptedModel([slow_gate]))

    def broken():
        ran.append(1)
        raise ValueError("no")

    @workflow
    async def flow(ctx, task):
        async def napping():
            await asyncio.sleep(naps.pop(0))
            return await ctx.run(agent, "nap")

        async def erring():
            with pytest.raises(ValueError, match="no"):
                await ctx.step(broken)
            with pytest.raises(Exception, match="no agent"):
                await ctx.run("nobody", task)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ctx.run(slow, task), 0.3)

        await asyncio.gather(napping(), erring())
        return await ctx.run(agent, task)

    await interrupt(flow, gate)
    async with Runtime() as runtime:
        outcomes = {view.agent: view.outcome for view in await runtime.session("run").children()}
    assert outcomes["slow"] == "abandoned"
    assert (await flow.run("go", id="run")).output == "GO"
    assert ran == [1]


@pytest.mark.parametrize("changed", [["other", "two"], ["one", "other"], ["one"]])
async def test_changed_code_fails_clearly_and_a_retry_goes_on(changed):
    gate, tasks = Gate(), ["one", "two"]
    agent = Agent("agent", model=(model := ScriptedModel([echo, gate, echo, echo])))

    @workflow
    async def flow(ctx, task):
        return " ".join([await ctx.run(agent, each) for each in tasks])

    await interrupt(flow, gate)
    tasks[:] = changed
    result = await failure(flow.run("go", id="run"))
    assert result.outcome == "failed" and "no longer matches its journal" in result.error
    assert tasks_of(model) == ["one", "two"]
    assert (await flow.run("go", id="run", retry=True)).output == " ".join(changed).upper()
    assert tasks_of(model).count("one") == 1


async def test_a_key_identifies_a_call_whose_task_varies():
    gate = Gate()
    agent = Agent("agent", model=(model := ScriptedModel(["first", gate, "second"])))

    @workflow
    async def flow(ctx, task):
        return [await ctx.run(agent, str(uuid.uuid4()), key=key) for key in "ab"]

    await interrupt(flow, gate)
    assert (await flow.run("go", id="run")).output == '["first","second"]'
    assert len(set(tasks_of(model))) == 2


async def test_a_batch_is_bounded_and_outlives_a_failure(runtime):
    live = Counter()

    async def reply(request):
        live.update(now=1)
        live["most"] = max(live["most"], live["now"])
        await asyncio.sleep(0.005)
        live.update(now=-1)
        return ModelError("down") if request.items[0].text == "b" else echo(request)

    agent = Agent("agent", model=ScriptedModel(reply))

    @workflow(limits=Limits(sessions=2))
    async def flow(ctx, task) -> list[tuple[str, str, int]]:
        results = await ctx.map(agent, ["a", "b", "", "a", *"cdef"], concurrency=2)
        return [(each.outcome, each.output, each.usage.requests) for each in results[:4]]

    assert (await flow.run("go")).output == [
        ("result", "A", 1),
        ("api-error", "", 0),
        ("failed", "", 0),
        ("result", "A", 1),
    ]
    assert live["most"] <= 2


async def test_a_spent_budget_ends_a_batch_and_a_higher_one_continues_it(runtime):
    agent = Agent("agent", model=(model := ScriptedModel(echo, usd=1)))
    items = [f"item {number}" for number in range(30)]

    @workflow
    async def flow(ctx, task):
        try:
            return " ".join(each.output for each in await ctx.map(agent, items, concurrency=3))
        except Exception:
            return "swallowed"

    result = await failure(flow.run("go", id="run", limits=Limits(usd=10)))
    assert result.outcome == "limit-reached" and "ITEM 9" in result.output
    assert len(await runtime.session("run").children()) <= 13
    result = await flow.run("go", id="run", retry=True, limits=Limits(usd=30))
    assert result.output == " ".join(items).upper()
    assert sorted(tasks_of(model)) == sorted(items) and result.usage.usd == 30
    await assert_sound(runtime.session("run"))


async def test_a_retry_continues_failed_stopped_and_queued_calls(runtime):
    gate = Gate()

    async def fail(request):
        await gate.reached.wait()
        return ModelError("down")

    flaky = Agent("flaky", model=ScriptedModel([fail, echo]))
    slow = Agent(
        "slow", model=(model := ScriptedModel(lambda r: echo(r) if gate.open.is_set() else gate(r)))
    )

    @workflow(limits=Limits(fanout=2))
    async def flow(ctx, task):
        calls = [ctx.run(flaky, "a"), *(ctx.run(slow, each) for each in "bcd")]
        return "".join(await asyncio.gather(*calls))

    assert "flaky failed (api-error): down" in (await failure(flow.run("go", id="run"))).error
    gate.open.set()
    assert (await flow.run("go", id="run", retry=True)).output == "ABCD"
    assert "d" in [said(request) for request in model.requests]
    assert len(await runtime.session("run").children()) == 4


async def test_a_crash_during_a_retry_does_not_try_a_failure_once_more():
    gate, steps = Gate(), []
    flaky = Agent("flaky", model=(model := ScriptedModel(lambda _: ModelError("down"))))
    last = Agent("last", model=ScriptedModel([ModelError("down"), gate, "done"]))

    @workflow
    async def flow(ctx, task):
        await ctx.step(steps.append, 1)
        with pytest.raises(TurnFailed):
            await ctx.map(flaky, ["a"])
        return await ctx.run(last, task)

    await failure(flow.run("go", id="run"))
    await interrupt(flow, gate, retry=True)
    assert (await flow.run("go", id="run")).output == "done"
    assert (len(model.requests), steps) == (2, [1])


async def test_an_approval_is_answered_after_a_restart():
    sent = []

    def build():
        @tool(confirm=True)
        def send() -> str:
            """Send."""
            sent.append(1)
            return "sent"

        @workflow
        async def flow(ctx, task):
            sender = Agent("sender", model=ScriptedModel(relay(call("send"))), tools=[send])
            return await ctx.run(sender, task)

        return flow

    (interaction,) = (await failure(build().run("go", id="run"))).interactions
    assert interaction.path == ("flow", "sender")
    async with Runtime(definitions=[build()]) as runtime:
        await runtime.respond(interaction, True)
        assert (await runtime.session("run").wait(60, attended=True)).output == "sent"
    assert sent == [1]


async def test_mistakes_are_named():
    with pytest.raises(DefinitionError, match="async def"):
        workflow(lambda ctx, task: "")

    @workflow
    async def flow(ctx, task):
        return await ctx.step(object) if task == "step" else {}[task]

    @workflow
    async def nested(ctx, task):
        return await ctx.step(ctx.run, "a", task)

    assert "Call it directly" in (await failure(nested.run("go"))).error
    assert "JSON cannot hold" in (await failure(flow.run("step"))).error
    assert "KeyError: 'x' (test_mistakes" in (await failure(flow.run("x"))).error


PROGRAM = """
import asyncio
from retinue import Agent, Orchestration, workflow

def log(text):
    with open("steps.log", "a") as file:
        print(text, file=file)

@workflow
async def flow(ctx, task):
    first, second = (Agent(name, model="openai-chat:m") for name in ("first", "second"))
    line = Orchestration("line", strategy="sequential", participants=[first, second])

    async def strand(name):
        await ctx.step(log, name)
        return [each.output for each in await ctx.map(line, [name + n for n in "1234"], concurrency=2)]

    return " ".join(sum(await asyncio.gather(strand("a"), strand("b")), []))

if __name__ == "__main__":
    print(flow.run_sync("go", id="run").output)
"""


async def test_a_killed_workflow_repeats_no_finished_call(provider, database):
    Path("program.py").write_text(PROGRAM)

    def reply(seen):
        if len(provider.requests) in (6, 15):
            process.kill()
        return seen.task.split()[-1] + "+" * ("[first]" in seen.task)

    provider.script, finished, kills = {"m": reply}, set(), 0
    while True:
        asked = len(provider.requests)
        process = subprocess.Popen(
            [sys.executable, "program.py"], stdout=subprocess.PIPE, text=True
        )
        output, _ = await asyncio.to_thread(process.communicate)
        assert not finished & {seen.task for seen in provider.requests[asked:]}
        async with Runtime() as runtime:
            events = [event async for event in runtime.session("run").events(live=False)]
        replied = {event.session_id for event in events if event.type == "reply"}
        finished = {e.text for e in events if e.type == "message" and e.session_id in replied}
        if process.returncode != -signal.SIGKILL:
            break
        kills += 1
    assert kills and output == "a1+ a2+ a3+ a4+ b1+ b2+ b3+ b4+\n"
    assert sorted(Path("steps.log").read_text().split()) == ["a", "b"]
    assert Counter(event.type for event in events)["handoff"] == 16
    async with Runtime() as runtime:
        await assert_sound(runtime.session("run"))


def test_a_file_names_a_workflow_and_the_agents_that_it_calls(provider):
    Path("flows.py").write_text(
        "async def twice(ctx, task):\n    return await ctx.run('a', task) * 2\n"
    )
    Path("flow.yaml").write_text(
        "agents: [{name: a, model: 'openai:m'}]\nworkflows: [{name: twice, function: 'flows:twice'}]"
    )
    provider.script = {"m": ["ho"]}
    assert retinue_json("run", "flow.yaml", "go")["output"] == "hoho"


class Declined(Exception):
    is_final = False

    def __init__(self, code, key):
        super().__init__(code, "declined")
        self.is_final, self.key, self.connection = True, key, object()


async def test_a_replayed_exception_leads_to_the_branch_that_it_first_did(monkeypatch, home):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-0123456789")
    passes = []

    def charge():
        raise Declined(402, key)

    @workflow
    async def flow(ctx, task):
        passes.append(found := [])
        try:
            await ctx.step(charge, key="charge")
        except Declined as error:
            found += [error.args, error.is_final, str(error)]
        try:
            await ctx.step(Path("missing").read_text, key="read")
        except OSError as error:
            found += [error.errno, error.filename, str(error)]
        await ctx.confirm("Go on?")

    with pytest.raises(TurnFailed):
        await flow.run("Go", id="once")
    await flow.run("Go", id="once", on_interaction=lambda _: True)
    assert len(passes) == 2 and passes[0] == passes[1] and passes[0][3] == 2
    assert not any(key.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
