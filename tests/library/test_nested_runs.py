import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import eventually, retinue
from support.provider import never
from support.scripts import scripted
from support.trees import Gate, assert_sound, relay, said

from retinue import (
    Agent,
    Blocked,
    Limits,
    Middleware,
    NeedsInput,
    RunContext,
    Runtime,
    ToolContext,
    TurnFailed,
    tool,
    workflow,
)
from retinue.testing import ScriptedModel, call


async def test_it_spends_the_trees_budget_and_shows_as_a_child(runtime):
    inner = Agent("inner", model=ScriptedModel(lambda _: "Costly.", usd=0.25))

    async def spend() -> str:
        for _ in range(16):
            await inner.run("Again.")
        return "Spent."

    with pytest.raises(TurnFailed, match="usd limit") as failure:
        await scripted("outer", call("spend"), tools=[spend]).run("Go.", limits=Limits(usd=0.5))
    result = failure.value.result
    assert result.usage.usd == 0.5
    assert [view.id for view in await runtime.sessions()] == [result.session_id]
    assert {view.agent for view in await runtime.session(result.session_id).children()} == {"inner"}
    await assert_sound(runtime.session(result.session_id))


def whose(ctx: ToolContext) -> str:
    return f"{ctx.user} {ctx.deps}"


async def test_every_way_of_running_nests_with_the_trees_user_and_deps():
    inner = scripted("inner", call("whose"), tools=[whose])

    def blocking() -> str:
        return inner.run_sync("Go.").output

    def own_loop() -> str:
        async def last():
            return [event async for event in inner.stream("Go.", deps="own")][-1].output

        return asyncio.run(last())

    async def continued() -> str:
        async with Runtime() as other:
            first = await other.run(inner, "Go.")
            return str((await other.run(inner, "More.", session=first.session_id)).turn)

    async def as_another() -> str:
        return (await inner.run("Go.", user="bo")).output

    tools = [blocking, own_loop, continued, as_another]
    model = ScriptedModel(relay(*(call(each.__name__) for each in tools)))
    result = await Agent("outer", model=model, tools=tools).run("Go.", user="ada", deps="tree")
    assert result.output.startswith(
        "ada tree | ada own | 2 | a run inside a tool or a workflow is its tree's user's"
    )
    assert "Report from" not in said(model.requests[-1])
    async with Runtime() as runtime:
        assert len(await runtime.sessions()) == 1
        assert len(await runtime.session(result.session_id).children()) == 3


async def test_stopping_the_tree_or_giving_up_on_the_run_stops_it(runtime):
    gate = Gate()
    inner = Agent("inner", model=ScriptedModel(gate))

    async def wait() -> str:
        return (await inner.run("Go.")).output

    async def give_up() -> str:
        running = asyncio.create_task(wait())
        await gate.reached.wait()
        running.cancel()
        return "Gave up."

    for function in (wait, give_up):
        gate.reached.clear()
        session = await runtime.start(
            scripted("outer", call(function.__name__), tools=[function]), "Go."
        )
        await gate.reached.wait()
        if function is wait:
            await session.stop()
        else:
            assert (await session.wait()).output == "Gave up."
        assert [child.outcome for child in await session.children()] == ["abandoned"]


async def test_its_approvals_reach_the_root_off_the_tools_clock_and_middleware_reaches_it(runtime):
    class NoBo(Middleware):
        async def on_input(self, ctx, text):
            if "bo" in text:
                raise Blocked("Not bo.")

    inner = scripted("inner", call("whose"), tools=[whose], confirm_before=["whose"])

    async def ask(task: str) -> str:
        return (await inner.run(task)).output

    calls = (call("ask", task="ada"), call("ask", task="bo"))
    outer = scripted(
        "outer", *calls, tools=[ask], middleware=[NoBo()], limits=Limits(step_seconds=1)
    )
    with pytest.raises(NeedsInput) as waiting:
        await outer.run("Go.", user="ada")
    (asked,) = waiting.value.interactions
    assert (asked.path, asked.turn) == (("outer", "inner"), 1)
    await asyncio.sleep(1.1)
    await runtime.respond(asked, True)
    output = (await runtime.session(asked.root_id).wait()).output
    assert output.startswith("ada None | ") and "Not bo." in output


async def test_start_begins_a_tree_of_its_own(runtime):
    @tool
    async def apart() -> str:
        return (
            await (await runtime.start(Agent("other", model=ScriptedModel(["Hi."])), "Go.")).wait()
        ).output

    assert (await scripted("outer", call("apart"), tools=[apart]).run("Go.")).output == "Hi."
    assert len(await runtime.sessions()) == 2


async def test_a_guard_that_runs_an_agent_does_not_guard_that_run():
    checker, checked = scripted("checker", "Fine."), []

    class Guard(Middleware):
        async def on_input(self, ctx, text):
            checked.append((ctx.agent, (await checker.run(text)).output))

    async def ask() -> str:
        return (await scripted("inner", "Hi.").run("Go.")).output

    outer = scripted("outer", call("ask"), tools=[ask], middleware=[Guard()])
    assert (await outer.run("Go.")).output == "Hi."
    assert checked == [("outer", "Fine."), ("inner", "Fine.")]


async def test_a_tool_may_take_a_run_context_which_the_model_cannot_fill():
    def typed(ctx: RunContext[int]) -> str:
        return f"{ctx.user} {ctx.deps} {ctx.depth}"

    def quoted(ctx: "RunContext[int]") -> str:
        return ctx.agent

    model = ScriptedModel(relay(call("typed"), call("quoted")))
    result = await Agent("a", model=model, tools=[typed, quoted]).run("Go.", user="ada", deps=3)
    assert result.output == "ada 3 0 | a"
    assert [each.parameters["properties"] for each in model.requests[0].tools] == [{}, {}]


async def test_a_workflow_and_its_steps_spend_the_trees_budget(runtime):
    inner = Agent("inner", model=ScriptedModel(lambda _: "Costly.", usd=0.25))

    def blocking() -> str:
        return inner.run_sync("Again.").output

    @workflow(limits=Limits(usd=1))
    async def spend(ctx, task):
        for _ in range(8):
            await inner.run("Again.")
            await ctx.step(blocking)

    with pytest.raises(TurnFailed, match="usd limit") as failure:
        await spend.run("Go.")
    assert failure.value.result.usage.usd == 1
    assert len(await runtime.sessions()) == 1


async def test_a_resumed_workflow_finds_the_runs_of_its_own_code_again(database):
    model = ScriptedModel(relay(call("whose")))
    inner = Agent("inner", model=model, tools=[whose], confirm_before=["whose"])

    async def ask() -> str:
        return (await inner.run("Go.")).output

    @workflow
    async def flow(ctx, task) -> list[str]:
        return [await ask(), await ctx.step(ask), await ctx.step(ask), await ctx.run(inner, "Go.")]

    for _ in range(4):
        with pytest.raises(NeedsInput) as waiting:
            await flow.run("Go.", id="x", deps=1)
        async with Runtime() as runtime:
            await runtime.respond(waiting.value.interactions[0], True)
    assert (await flow.run("Go.", id="x", deps=1)).output == ["None 1"] * 4
    assert len(model.requests) == 8
    async with Runtime() as runtime:
        assert (await runtime.session("x").info()).state == "FINISHED"


PROGRAM = """
from retinue import Agent, tool

def look() -> str:
    return "Looked."

def make():
    def local() -> str: ...
    return local

inner = Agent("inner", model="openai:inner", tools=[look{more}])

@tool(idempotent={idempotent})
async def ask() -> str:
    return "Asked: " + (await inner.run("Go.")).output

outer = Agent("outer", model="openai:outer", tools=[ask])
"""


@pytest.mark.parametrize(
    ("idempotent", "more", "ending", "requests"),
    [
        (True, ", make()", "Asked: Found.", 3),
        (False, "", "which gave:]\nFound.", 3),
        (False, ", make()", "repeat it.", 2),
    ],
)
def test_after_a_crash_it_goes_on_where_it_was(provider, idempotent, more, ending, requests):
    Path("program.py").write_text(PROGRAM.format(idempotent=idempotent, more=more))
    provider.script = {
        "outer": [call("ask"), lambda seen: seen.results[0]],
        "inner": [call("look"), never, "Found."],
    }
    argv = [sys.executable, "-m", "retinue", "run", "program.py:outer", "Go.", "--id", "x"]
    process = subprocess.Popen(argv, stderr=subprocess.DEVNULL)
    eventually(lambda: len(provider.requests) == 3)
    process.kill()
    process.wait()
    assert retinue("resume", "x").stdout.endswith(f"{ending}\n")
    assert sum(seen.model == "inner" for seen in provider.requests) == requests
