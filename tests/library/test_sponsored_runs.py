"""Runs that middleware, prompt functions, validators and conditions begin."""

import asyncio
from pathlib import Path

import pytest
from support.programs import eventually, retinue, spawn
from support.provider import KEY, never
from support.trees import Gate, relay

from retinue import (
    Agent,
    Blocked,
    BudgetDefinition,
    Limits,
    Middleware,
    Runtime,
    ToolContext,
    TurnFailed,
    tool,
)
from retinue.errors import NotFound
from retinue.testing import ScriptedModel, call

PLACES = ["on_input", "around_model", "around_tool", "on_output", "prompt", "validator", "confirm"]


def asking_in(place, ask, **fields):
    """An agent whose code calls `ask` in that place. Its own replies are free."""

    async def hook(*arguments):
        await ask()
        return await arguments[-1](arguments[-2]) if place.startswith("around") else None

    def look() -> str:
        return "Seen."

    if place == "prompt":
        fields["system_prompt"] = [hook]
    elif place == "validator":
        fields["output_validator"] = hook
    elif place == "confirm":
        look = tool(confirm=hook)(look)
    else:
        fields["middleware"] = [type("Guard", (Middleware,), {place: hook})()]
    return Agent("desk", model=ScriptedModel(relay(call("look"))), tools=[look], **fields)


def checker_at(usd):
    model = ScriptedModel(lambda _: "Fine.", usd=usd)
    return Agent("checker", model=model), model


@pytest.mark.parametrize("place", PLACES)
async def test_their_cost_is_the_turns_and_stops_at_its_limit(place, runtime):
    checker, model = checker_at(1)
    desk = asking_in(place, lambda: checker.run("Check."))
    result = await desk.run("Go.")
    assert result.usage.usd == len(model.requests) > 0
    assert (await runtime.usage()).total.usd == len(model.requests)

    async def many():
        for _ in range(10):
            await checker.run("Check.")

    model.requests.clear()
    with pytest.raises(TurnFailed, match="usd limit") as failure:
        await asking_in(place, many).run("Go.", limits=Limits(usd=3))
    assert (failure.value.result.outcome, len(model.requests)) == ("limit-reached", 3)


async def test_what_screening_spent_leaves_less_for_each_turn_of_a_chat():
    checker, _ = checker_at(1)

    class Guard(Middleware):
        async def on_input(self, ctx, text):
            await checker.run(text)

    def look() -> str:
        return "Seen."

    model = ScriptedModel(lambda _: call("look"), usd=1)
    desk = Agent("desk", model=model, tools=[look], middleware=[Guard()], limits=Limits(usd=3))
    session = None
    for turns in (1, 2):
        with pytest.raises(TurnFailed, match="usd limit") as failure:
            await desk.run("Go.", session=session)
        session = failure.value.result.session_id
        assert (failure.value.result.usage.usd, len(model.requests)) == (3, 2 * turns)


async def test_runs_at_once_and_from_a_thread_share_the_limit():
    checker, model = checker_at(1)

    async def at_once():
        runs = (asyncio.to_thread(checker.run_sync, "Check.") for _ in range(12))
        await asyncio.gather(*runs, return_exceptions=True)

    with pytest.raises(TurnFailed, match="usd limit"):
        await asking_in("prompt", at_once).run("Go.", limits=Limits(usd=3))
    assert len(model.requests) == 3


async def test_they_count_toward_the_users_budget():
    checker, model = checker_at(1)
    desk = asking_in("on_input", lambda: checker.run("Check."))
    budget = BudgetDefinition(name="each", per="user", period="day", usd=1.5)
    async with Runtime(definitions=[desk, budget]):
        await desk.run("Go.", user="ada")
        await desk.run("Go.", user="bob")
        with pytest.raises(TurnFailed, match='budget "each"'):
            for _ in range(3):
                await desk.run("Go.", user="ada")
    assert len(model.requests) <= 3


async def test_they_have_the_turns_user_deps_and_mode():
    seen = []

    @tool(read_only=True)
    def read(ctx: ToolContext) -> str:
        seen.append((ctx.user, ctx.deps))
        return "Read."

    def write() -> str:
        return "Written."

    model = ScriptedModel(relay(call("read"), call("write")))
    checker = Agent("checker", model=model, tools=[read, write])
    desk = asking_in("on_input", lambda: checker.run("Check."))
    await desk.run("Go.", user="ada", deps=7, permission_mode="read-only")
    assert seen == [("ada", 7)]
    assert "read-only" in model.requests[-1].items[-1].text


async def test_the_user_cannot_read_them_and_they_are_erased_with_the_chat_or_the_user(runtime):
    checker, _ = checker_at(0)
    checks = []

    class Guard(Middleware):
        async def on_output(self, ctx, output):
            checks.append((await checker.run(output)).session_id)
            raise Blocked("No.")

    desk = Agent("desk", model=ScriptedModel(lambda _: "swordfish"), middleware=[Guard()])
    for id in ("one", "two"):
        with pytest.raises(TurnFailed):
            await desk.run("Password?", user="ada", id=id)
    assert [each.target for each in await runtime.sessions(user="ada")] == ["desk", "desk"]
    for id in (checks[0], checks[0][:8]):
        with pytest.raises(NotFound):
            await runtime.session(id, user="ada").messages()
    await runtime.session("one").delete()
    assert len(await runtime.sessions()) == 2
    await runtime.forget(user="ada")
    assert not await runtime.sessions()


async def test_they_stop_with_the_turn(runtime):
    gate = Gate("Fine.")
    checker = Agent("checker", model=ScriptedModel([gate]))
    session = await runtime.start(asking_in("prompt", lambda: checker.run("Check.")), "Go.")
    await gate.reached.wait()
    await session.stop()
    check = next(each for each in await runtime.sessions() if each.target == "checker")
    assert (await runtime.session(check.id).wait()).outcome == "abandoned"


@pytest.mark.parametrize("place", PLACES)
async def test_they_use_the_keys_of_the_turns_caller(place, provider):
    provider.script["m"], checker = "Fine.", Agent("checker", model="openai:m")
    tenants, guards = {"OPENAI_API_KEY": "sk-tenant"}, {"OPENAI_API_KEY": "sk-guard"}
    for outer, inner, used in (
        (tenants, None, "sk-tenant"),
        (tenants, guards, "sk-guard"),
        (None, None, KEY),
    ):
        provider.requests.clear()
        desk = asking_in(place, lambda inner=inner: checker.run("Check.", keys=inner))
        await desk.run("Go.", keys=outer)
        assert {seen.headers["Authorization"] for seen in provider.requests} == {f"Bearer {used}"}


GUARDED = """
from retinue import Agent, Middleware

class Guard(Middleware):
    async def {place}(self, ctx, text):
        await Agent("checker", model="openai:check").run(text)

desk = Agent("desk", model="openai:m", middleware=[Guard()])
"""


@pytest.mark.parametrize(
    ("place", "then"), [("on_input", "run"), ("on_output", "run"), ("on_output", "stop")]
)
def test_one_that_a_kill_cut_off_does_not_stay_running(provider, place, then):
    Path("guarded.py").write_text(GUARDED.format(place=place))
    provider.script.update(m="Hello.", check=never)
    run = ("run", "guarded.py:desk", "Go.", "--id", "once")
    process = spawn(*run)
    eventually(lambda: any(seen.model == "check" for seen in provider.requests))
    process.kill()
    process.wait()
    provider.script["check"] = "Fine."
    retinue(*(run if then == "run" else ("stop", "once")))
    listed = retinue("list").stdout
    assert "checker" in listed and "RUNNING" not in listed
