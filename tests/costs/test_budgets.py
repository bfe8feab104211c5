import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import Events, chunk, messages_events, never
from support.server import ok, team
from support.trees import Gate, assert_sound, relay, said, steps
from support.workers import Workers

from retinue import (
    Agent,
    BudgetDefinition,
    DefinitionError,
    Limits,
    ModelDefinition,
    Orchestration,
    Runtime,
    TextDelta,
    TurnFailed,
    workflow,
)
from retinue.core.records import Recurring
from retinue.testing import ScriptedModel, call
from retinue.tree import periods


async def capped(awaitable):
    with pytest.raises(TurnFailed) as failure:
        await awaitable
    assert failure.value.result.outcome == "limit-reached"
    return failure.value.result


def writes(tokens):
    """A model that writes this much, or as much as it is allowed."""

    async def reply(seen):
        await asyncio.sleep(0.02)
        written = min(tokens, seen.body.get("max_completion_tokens", tokens))
        usage = {"prompt_tokens": len(str(seen.body)) // 4, "completion_tokens": written}
        finish = "stop" if written == tokens else "length"
        return Events([chunk({"content": "words"}), chunk(finish=finish, usage=usage)])

    return reply


def daily(per="user", **caps):
    return BudgetDefinition(name="daily", per=per, period="day", **caps)


@pytest.mark.parametrize(
    ("children", "prompt", "output"), [(16, 3000, 10), (200, 3000, 10), (16, 10, 3000)]
)
async def test_a_wide_tree_stays_within_its_cap(runtime, provider, children, prompt, output):
    provider.script["m"] = writes(output)
    worker = Agent("worker", model="openai-chat:m", system_prompt="rule" * prompt)

    @workflow
    async def wide(ctx, task: str) -> str:
        return str(len(await ctx.map(worker, map(str, range(children)))))

    limits = {"tokens": 10_000, "fanout": children}
    result = await capped(runtime.run(wide, "go", id="job", limits=limits))
    assert 9000 < result.usage.tokens <= 10_100 and "tokens limit of 10,000" in result.error
    if children == 16:
        result = await runtime.run(wide, "go", id="job", retry=True, limits={"tokens": 10**6})
        assert result.output == "16"
        await assert_sound(runtime.session("job"))


async def test_a_cap_binds_a_model_that_thinks_at_length_unasked(provider):
    provider.script["gpt-5"] = writes(40_000)
    worker = Agent("worker", model="openai-chat:gpt-5")

    @workflow
    async def wide(ctx, task: str) -> str:
        return str(len(await ctx.map(worker, map(str, range(16)))))

    result = await capped(wide.run("go", limits={"tokens": 100_000}))
    assert 99_000 < result.usage.tokens <= 100_100


async def test_requests_that_fit_together_are_sent_together(runtime):
    together = asyncio.Barrier(4)

    async def work(request):
        await together.wait()
        return "ok"

    worker = Agent("worker", model=ScriptedModel(work), model_settings={"max_tokens": 100})
    calls = [call("spawn_worker", task=str(n)) for n in range(4)]
    lead = Agent("lead", model=ScriptedModel(relay(calls)), delegates=[worker])
    result = await runtime.run(lead, "go", limits={"tokens": 1000}, timeout=30)
    assert result.output == "ok | ok | ok | ok"


async def test_a_tight_budget_finishes_the_work_that_has_begun():
    async def note() -> str:
        return "noted"

    async def work(request):
        await asyncio.sleep(0.1)
        return "done" if steps(request) else call("note")

    model = ScriptedModel(work)
    worker = Agent("worker", model=model, tools=[note], system_prompt="rule" * 1000)
    calls = [call("spawn_worker", task=str(n)) for n in range(16)]
    lead = Agent("lead", model=ScriptedModel(relay(calls)), delegates=[worker])
    await asyncio.gather(lead.run("go", limits={"tokens": 7000}), return_exceptions=True)
    assert sum(map(steps, model.requests)) >= 2 and len(model.requests) == 6


async def test_a_reply_is_cut_at_the_budget_and_a_retry_asks_again(provider):
    provider.script["m"] = writes(5000)
    agent = Agent("solo", model="openai-chat:m")
    result = await capped(agent.run("go", id="job", limits={"tokens": 1000}))
    assert result.output == "words" and "no room for the rest of the reply" in result.error
    assert result.usage.output_tokens < 1000
    result = await agent.run("go", id="job", retry=True, limits={"tokens": 10**6})
    assert result.output == "words" and "max_completion_tokens" not in provider.requests[-1].body


async def test_a_limit_that_the_model_cannot_be_asked_for_is_dropped(provider):
    error = {"error": {"message": "max_completion_tokens must be at most 4096"}}
    provider.script["m"] = [web.json_response(error, status=400), "fine"]
    result = await Agent("solo", model="openai-chat:m").run("go", limits={"tokens": 9000})
    assert result.output == "fine"


async def test_a_budget_is_spent_although_its_parts_add_up_to_a_hair_less(runtime):
    await runtime.save(daily(usd=0.8))
    for usd in (0.7, 0.1):
        await runtime.run(Agent("solo", model=ScriptedModel(["ok"], usd=usd)), "go", user="ada")
    last = runtime.run(Agent("solo", model=ScriptedModel(["ok"], usd=0.1)), "go", user="ada")
    assert (await capped(last)).error == 'the budget "daily" of $0.8 a day is spent ($0.8).'


async def test_each_user_has_a_share_which_no_erasing_resets(runtime):
    await runtime.save(daily(usd=2))
    agent = Agent("solo", model=ScriptedModel(lambda _: asyncio.sleep(0.02, "ok"), usd=1))
    runs = (runtime.run(agent, "go", user="ada") for _ in range(8))
    ended = await asyncio.gather(*runs, return_exceptions=True)
    refused = [each.result.error for each in ended if isinstance(each, TurnFailed)]
    assert refused == ['the budget "daily" of $2 a day is spent ($2).'] * 6
    await runtime.run(agent, "go", user="bob")
    assert [(b.user, b.spent_usd) for b in await runtime.budgets()] == [("ada", 2), ("bob", 1)]
    await runtime.forget(user="ada")
    assert "ada" not in [b.user for b in await runtime.budgets()]
    await capped(runtime.run(agent, "go", user="ada"))
    await runtime.save(daily(usd=3))
    assert (await runtime.run(agent, "go", user="ada")).output == "ok"


async def test_an_apps_budget_covers_all_users_and_children_until_the_period_ends(
    database, monkeypatch
):
    model = ScriptedModel(lambda request: said(request), usd=1)
    worker = Agent("worker", model=model)

    @workflow
    async def job(ctx, task: str) -> str:
        return await ctx.run(worker, task)

    async with Runtime(definitions=[daily("app", usd=2)]) as runtime:
        for user in ("ada", None):
            await runtime.run(job, "go", user=user)
        assert "daily" in (await capped(runtime.run(job, "go", user="bob"))).error
        async with Runtime(app="other", definitions=[daily("app", usd=2)]) as other:
            await other.run(job, "go")
        span = periods.span
        monkeypatch.setattr(periods, "span", lambda budget, now: span(budget, now + 86400))
        assert (await runtime.run(job, "go")).output == "go"


@pytest.mark.parametrize(
    ("day", "end"),
    [("2027-01-31", "2027-02-01"), ("2028-02-01", "2028-03-01"), ("2027-12-15", "2028-01-01")],
)
def test_a_month_ends_on_the_first_of_the_next(day, end):
    now = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
    assert str(periods.span(Recurring("b", "app", "month"), now)[1].date()) == end


async def test_a_stopped_request_gives_its_room_back(runtime):
    await runtime.save(daily(tokens=1000))
    gate = Gate()
    stuck = await runtime.start(Agent("stuck", model=ScriptedModel(gate)), "go")
    await gate.reached.wait()
    waiting = await runtime.start(Agent("next", model=ScriptedModel(["ok"])), "go")
    assert (await waiting.wait(0.2)).outcome == "pending"
    await stuck.stop()
    assert (await waiting.wait()).output == "ok"


@pytest.mark.parametrize("ending", ["stop", "delete"])
@pytest.mark.parametrize("format", ["openai-chat", "anthropic"])
async def test_a_reply_that_is_stopped_part_way_is_counted(runtime, provider, format, ending):
    text = "word" * 500
    begun = {
        "openai-chat": [chunk({"content": text})],
        "anthropic": list(messages_events(text, [], tokens=1000))[:3],
    }
    provider.script["m"] = [Events([*begun[format], 60.0])]
    await runtime.save(daily(tokens=10**6))
    agent = Agent("solo", model=f"{format}:m")
    async with aclosing(runtime.stream(agent, "word" * 1000, user="ada", id="chat")) as stream:
        async for event in stream:
            if isinstance(event, TextDelta):
                await getattr(runtime.session("chat"), ending)()
                break
    async with asyncio.timeout(10):
        while not (spent := (await runtime.budgets(user="ada"))[0].spent_tokens):
            await asyncio.sleep(0.01)
    assert 1500 <= spent < 1550
    if ending == "stop":
        total = (await runtime.usage(user="ada")).total
        assert (total.input_tokens + total.output_tokens, total.output_tokens) == (spent, 500)
        assert (await runtime.session("chat").result()).usage.tokens == spent
        await assert_sound(runtime.session("chat"))
        provider.script["m"] = ["more"]
        assert (await runtime.run(agent, "go on", session="chat")).output == "more"


@pytest.mark.parametrize(
    "ending", [[60.0], [], [{"error": {"message": "overloaded", "code": 503}}]]
)
async def test_a_reply_that_stalls_or_breaks_off_is_counted(runtime, provider, ending):
    provider.script["m"] = [Events([chunk({"content": "word" * 500}), *ending]), "Done."]
    model = ModelDefinition(name="m", model="openai-chat:m", idle_seconds=0.5)
    usage = (await runtime.run(Agent("solo", model=model), "word" * 1000)).usage
    assert usage.requests == 2 and usage.input_tokens > 2000 and usage.output_tokens > 500


async def test_a_retry_continues_the_children_that_ran_out_of_the_same_budget(runtime):
    def works(request):
        return call("step") if steps(request) < 3 else "finished"

    def step() -> str:
        return "ok"

    def leads(request):
        if len(request.items) == 1:
            return [*[call("spawn_worker", task="t")] * 3, call("spawn_thrifty", task="t")]
        return f"{said(request).count(chr(10) + 'finished')} reports"

    worker = Agent("worker", model=ScriptedModel(works, usd=1), tools=[step])
    limits = Limits(tokens=1)
    thrifty = Agent("thrifty", model=ScriptedModel(works), tools=[step], limits=limits)
    lead = Agent("lead", model=ScriptedModel(leads, usd=1), delegates=[worker, thrifty])
    await capped(runtime.run(lead, "go", id="run", limits=Limits(usd=5)))
    result = await runtime.run(lead, "go", id="run", retry=True, limits=Limits(usd=100))
    children = await runtime.session("run").children()
    assert result.output == "3 reports"
    assert [(each.outcome, each.turns, each.usage.requests) for each in children] == [
        *[("result", 2, 4)] * 3,
        ("limit-reached", 1, 0),
    ]
    await assert_sound(runtime.session("run"))


async def test_a_runtimes_budget_is_that_of_saved_agents_and_of_older_sessions(database, provider):
    provider.script["m"] = writes(500)
    async with Runtime(definitions=[daily(tokens=100)]) as runtime:
        await runtime.save(Agent("saved", model="openai-chat:m"))
        assert (await capped(runtime.run("saved", "go"))).budget == "daily"
        await capped(runtime.run(Agent("own", model="openai-chat:m"), "go", id="job"))
    async with Runtime(definitions=[daily(tokens=10_000)]) as runtime:
        session = runtime.session("job")
        await session.retry()
        assert (await session.wait()).output == "words"
        assert (await capped(runtime.run("saved", "go", limits={"tokens": 99}))).budget is None
    async with Runtime(definitions=[daily(usd=1)]) as runtime:
        with pytest.raises(DefinitionError, match="needs a price"):
            await runtime.run("saved", "go")


def test_a_run_that_a_files_budget_ended_goes_on_as_its_advice_says(provider):
    provider.script["m"] = writes(500)
    file = (
        "budgets: [{name: daily, per: app, period: day, usd: %s}]\n"
        "models: [{name: m, model: 'openai-chat:m', price: {input: 1, output: 1}}]\n"
        "agents: [{name: solo, model: m}]"
    )
    Path("app.yaml").write_text(file % "0.00001")
    ended = retinue("run", "app.yaml", "go", "--id", "job", code=8).stderr
    assert "of $0.00001 a day has $0.00001 left" in ended
    assert "retinue apply" in ended and "--limit" not in ended
    Path("app.yaml").write_text(file % "1")
    retinue("apply", "app.yaml")
    assert retinue("resume", "job").stdout == "words\n"


async def test_a_budget_needs_a_cap_and_a_price(runtime, provider):
    with pytest.raises(DefinitionError, match='needs "usd" or "tokens"'):
        BudgetDefinition.parse({"name": "b", "per": "app", "period": "day"})
    await runtime.save(daily(usd=1))
    with pytest.raises(DefinitionError, match="needs a price"):
        await runtime.run(Agent("solo", model="openai:m"), "go")


def test_processes_share_a_budget_and_a_killed_one_holds_none_of_it(database, provider):
    Path("app.yaml").write_text(
        "budgets: [{name: daily, per: app, period: day, tokens: 7000}]\n"
        "agents: [{name: solo, model: 'openai-chat:m'}]"
    )
    retinue("apply", "app.yaml")
    provider.script["m"] = never
    with spawn("run", "app.yaml", "go") as killed:
        eventually(lambda: provider.requests)
        killed.kill()
    provider.script["m"] = writes(3000)
    processes = [spawn("run", "app.yaml", "go") for _ in range(4)]
    for process in processes:
        process.communicate()
    assert sum(process.returncode == 0 for process in processes) == 2
    (budget,) = retinue_json("budgets")
    assert 6000 < budget["spent_tokens"] <= 7100 and budget["resets_at"] > time.time()
    assert "of 7,000" in retinue("budgets").stdout


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_workers_share_a_trees_limit_and_a_users_budget(database, provider, server, tmp_path):
    calls = [call("spawn_worker", task=str(n)) for n in range(16)]
    provider.script["lead"] = lambda seen: "done" if seen.steps else calls
    provider.script["worker"] = writes(3000)
    team(server, "lead", lead=["worker"])
    with Workers(tmp_path) as workers, ThreadPoolExecutor() as threads:
        workers.start(count=2)
        started = {"target": "team", "prompt": "go", "limits": {"tokens": 10_000}}
        id = ok(server.api.post("/operations/start-session", json=started))["session_id"]
        usage = ok(server.api.post("/operations/wait", json={"id": id}))["usage"]
        assert 9000 < usage["input_tokens"] + usage["output_tokens"] <= 10_100

        ok(server.api.post("/budgets", json=daily(tokens=10_000).to_data()))
        ada, message = server.caller("chat", user="ada"), {"message": "go", "stream": False}
        list(threads.map(lambda _: ok(ada.post("/teams/team/chat", json=message)), range(3)))
    (budget,) = ok(ada.get("/usage/budgets"))
    assert budget["user"] == "ada" and 9000 < budget["spent_tokens"] <= 10_100
    (budget,) = ok(server.caller("chat", user="bob").get("/usage/budgets"))
    assert (budget["user"], budget["spent_tokens"]) == ("bob", 0)
    assert ok(server.caller("chat", user="bob").get("/usage/budgets?user=ada")) == []


async def test_a_budget_with_too_little_left_ends_a_workflow_through_an_orchestration(provider):
    provider.script["m"] = "Done."
    first, second = (Agent(name, model="openai-chat:m") for name in ("first", "second"))
    line = Orchestration("line", strategy="sequential", participants=[first, second])

    @workflow
    async def all_items(ctx, task):
        await ctx.map(line, ["short", "long " * 10_000], concurrency=1)
        return "Half of it."

    with pytest.raises(TurnFailed, match=r"limit-reached.*too little"):
        await all_items.run("Go.", limits=Limits(tokens=5000))
