"""A turn runs as its caller: with that caller's user, context variables, deps and code."""

import asyncio
from contextvars import ContextVar
from pathlib import Path

import pytest
from aiohttp import web
from support.programs import retinue, retinue_json
from support.trees import Gate, relay, results

from retinue import Agent, Runtime, ToolContext, TurnFailed, tool
from retinue.definitions.models import ModelDefinition
from retinue.errors import Conflict, DefinitionError, Forbidden, NotFound
from retinue.testing import ScriptedModel, call

tenant = ContextVar("tenant", default="nobody")


def whoami(ctx: ToolContext) -> str:
    """Say who is calling."""
    return f"{ctx.user} {ctx.deps} {tenant.get()}"


async def whoami_async(ctx: ToolContext) -> str:
    """Say who is calling."""
    return whoami(ctx)


@tool(confirm=True)
def gated(ctx: ToolContext) -> str:
    """Say who is calling."""
    return whoami(ctx)


def calls_each_turn(name, gate=None):
    async def reply(request):
        if request.items[-1].type == "tool_result":
            return results(request)[-1]
        if gate:
            await gate(request)
        return call(name)

    return ScriptedModel(reply)


def teller(gate=None):
    return Agent("teller", model=calls_each_turn("whoami", gate), tools=[whoami])


@pytest.mark.parametrize("through_runtime", [True, False])
async def test_overlapping_runs_and_their_children_see_their_own_context(runtime, through_runtime):
    child = Agent("child", model=calls_each_turn("whoami_async"), tools=[whoami_async])
    model = ScriptedModel(relay([call("whoami"), call("spawn_child", task="Who?")]))
    lead = Agent("lead", model=model, tools=[whoami], delegates=[child])

    async def request(name):
        tenant.set(name)
        options = {"user": name, "deps": name}
        run = runtime.run(lead, "Go", **options) if through_runtime else lead.run("Go", **options)
        return set((await run).output.replace("|", "").split())

    names = ["ada", "bob", "cy"]
    assert await asyncio.gather(*map(request, names)) == [{name} for name in names]


async def test_a_turn_that_resumes_without_its_caller_has_an_empty_context(database):
    agent = Agent("clerk", model=calls_each_turn("gated"), tools=[gated])
    tenant.set("ada")
    with pytest.raises(TurnFailed):
        await agent.run("Go", id="run", user="ada")
    tenant.set("the approver")
    async with Runtime(definitions=[agent], deps=lambda user: f"{user}'s") as runtime:
        await runtime.respond((await runtime.interactions())[0], True)
        assert (await runtime.session("run").wait()).output == "ada ada's nobody"


async def test_a_queued_message_keeps_its_own_deps_and_context(runtime):
    gate = Gate()
    agent = teller(gate)
    tenant.set("one")
    first = await runtime.start(agent, "First", deps="first")
    await gate.reached.wait()
    tenant.set("two")
    second = await runtime.start(agent, "Second", deps="second", session=first.id)
    gate.open.set()
    assert (await first.wait()).output == "None first one"
    assert (await second.wait()).output == "None second two"


async def test_one_users_session_or_id_is_refused_to_another(runtime):
    agent = teller()
    adas = (await agent.run("Who?", id="order", user="ada")).session_id
    for options in ({"session": adas}, {"session": adas[0]}, {"id": "order"}):
        with pytest.raises(Forbidden, match="another user"):
            await agent.run("Who?", user="bob", **options)
    assert (await runtime.session(adas).info()).turns == 1

    nobodys = (await agent.run("Who?")).session_id
    assert (await agent.run("Who?", session=nobodys, user="bob")).output.startswith("bob")
    with pytest.raises(Forbidden):
        await agent.run("Who?", session=nobodys, user="ada")


def make(company):
    @tool(confirm=True)
    def refund() -> str:
        """Refund."""
        return f"from {company}"

    return Agent("clerk", model=calls_each_turn("refund"), tools=[refund])


async def test_a_turn_is_not_resumed_with_a_function_that_was_made_for_another(database):
    with pytest.raises(TurnFailed):
        await make("globex").run("Refund", id="refund")
    async with Runtime(definitions=[make("default")]) as runtime:
        with pytest.raises(DefinitionError, match=r"the answer is stored.* as deps"):
            await runtime.respond((await runtime.interactions())[0], True)
        assert (await runtime.session("refund").wait()).outcome == "pending"
    assert (await make("globex").run("Refund", id="refund")).output == "from globex"


async def test_a_bare_run_uses_the_runtime_that_another_task_has_open(tmp_path):
    async def lifespan(runtime, opened):
        async with runtime:
            opened.set()
            await asyncio.Event().wait()

    async def open_elsewhere(app):
        runtime = Runtime(app=app, database_url=f"sqlite:///{tmp_path}/own.db", deps=lambda: app)
        opened = asyncio.Event()
        tasks.append(asyncio.create_task(lifespan(runtime, opened)))
        await opened.wait()
        return runtime

    tasks = []
    shop = await open_elsewhere("shop")
    result = await teller().run("Who?")
    assert result.output == "None shop nobody"
    assert (await asyncio.to_thread(teller().run_sync, "Who?")).output == "None shop nobody"
    assert len(await shop.sessions()) == 2
    await open_elsewhere("blog")
    with pytest.raises(DefinitionError, match="2 runtimes are open"):
        await teller().run("Who?")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    async with Runtime() as default:
        with pytest.raises(NotFound):
            await default.session(result.session_id)


async def test_a_key_that_must_rest_holds_up_no_other_key(runtime, provider):
    limited = asyncio.Event()
    loop = asyncio.get_running_loop()

    def reply(seen):
        if seen.headers["Authorization"].endswith("free"):
            return "Hello."
        loop.call_soon_threadsafe(limited.set)
        return web.json_response({}, status=429, headers={"Retry-After": "50"})

    provider.script["m"] = reply
    for name in ("busy", "free"):
        model = {"name": name, "model": "openai-chat:m", "api_key": f"sk-made-up-{name}"}
        await runtime.save(ModelDefinition.parse(model), Agent(f"{name}-agent", model=name))
    resting = await runtime.start("busy-agent", "Hi")
    await limited.wait()
    async for event in resting.events():
        if event.type == "delayed":
            break
    assert (await runtime.run("free-agent", "Hi", timeout=30)).output == "Hello."
    assert len(provider.requests) == 2


async def test_an_id_with_other_text_is_a_conflict_also_in_mid_turn(runtime):
    gate = Gate()
    session = await runtime.start(Agent("a", model=ScriptedModel(lambda r: gate(r))), "Go")
    await gate.reached.wait()
    for _ in range(2):
        await session.send("Left", id="turn")
    with pytest.raises(Conflict, match="different task"):
        await session.send("Right", id="turn")
    gate.open.set()
    await session.wait()
    messages = [e.event.text async for e in session.events(live=False) if e.type == "message"]
    assert messages == ["Go", "Left"]


async def test_saving_keeps_a_key_that_is_left_out_and_counts_only_changes(runtime, provider):
    provider.script["m"] = lambda seen: seen.headers["Authorization"][-4:]
    model = {"name": "small", "model": "openai-chat:m"}
    await runtime.save(ModelDefinition.parse(model | {"api_key": "sk-made-up-kept"}))
    reports = [
        await runtime.save(ModelDefinition.parse(model), Agent("a", model="small")) for _ in "123"
    ]
    assert {change.action for report in reports[1:] for change in report.changes} == {"unchanged"}
    assert (await runtime.run("a", "Hi")).output == "kept"


def test_send_loads_the_code_that_a_run_began_with(provider):
    provider.script["m"] = lambda seen: seen.results[-1] if seen.results else call("hour")
    Path("app.py").write_text(
        "from retinue import Agent\n"
        'def hour() -> str:\n    "The time."\n    return "noon"\n'
        'lead = Agent("lead", model="openai-chat:m", tools=[hour])\n'
    )
    id = retinue_json("run", "app:lead", "When?")["session_id"]
    assert retinue("send", id, "Again").stdout == "noon\n"


async def test_waiting_for_a_suspended_tree_is_pending_in_python_and_in_a_shell(database):
    gate = Gate()
    async with Runtime() as runtime:
        id = (await runtime.start(teller(gate), "Go")).id
        await gate.reached.wait()
    async with Runtime() as runtime:
        result = await runtime.session(id).wait()
    assert result.outcome == "pending" and f"retinue resume {id}" in result.error
    assert retinue_json("wait", id, code=124)["error"] == result.error


async def test_each_writer_of_a_batch_gets_its_result_when_a_callback_raises(runtime, caplog):
    def faulty(tx):
        tx.on_commit.append(lambda: 1 / 0)
        return "first"

    journal = runtime.host.journal
    writes = [journal.write("a", faulty), journal.write("b", lambda tx: "second")]
    assert await asyncio.gather(*writes) == ["first", "second"]
    assert "ZeroDivisionError" in caplog.text


async def test_an_approval_in_the_same_process_keeps_the_requests_own_deps_and_context(database):
    agent = Agent("clerk", model=calls_each_turn("gated"), tools=[gated])
    async with Runtime(definitions=[agent], deps=lambda: "default") as runtime:
        tenant.set("acme")
        with pytest.raises(TurnFailed) as waiting:
            await agent.run("Go", id="run", user="ada", deps="acme")
        tenant.set("other")
        (asked,) = waiting.value.interactions
        assert await runtime.interactions(user="bob") == []
        with pytest.raises(NotFound):
            await runtime.respond(asked, True, user="bob")
        with pytest.raises(NotFound):
            await runtime.session(asked.root_id, user="bob").wait()
        await runtime.respond(asked, True, user="ada")
        assert (await runtime.session(asked.root_id, user="ada").wait()).output == "ada acme acme"


async def test_a_finished_turn_is_not_pending_because_a_later_one_waits(runtime):
    gate = Gate("First.")
    agent = Agent("clerk", model=ScriptedModel([gate, call("gated")]), tools=[gated])
    first = asyncio.create_task(agent.run("One", id="chat"))
    await gate.reached.wait()
    second = await runtime.start(agent, "Two", session="chat")
    gate.open.set()
    assert (await first).output == "First." and (await second.wait()).outcome == "pending"


async def test_a_runs_handler_answers_for_no_other_run(runtime):
    agent = Agent("clerk", model=calls_each_turn("gated"), tools=[gated])
    first = await runtime.start(agent, "One")
    (asked,) = (await first.wait()).interactions
    second = agent.stream("Two", session=first.id, on_interaction=lambda _: True)
    await anext(second)
    assert (await first.wait()).outcome == "pending"
    await first.respond(asked, False)
    assert [event async for event in second][-1].result.output.startswith("None")
    assert (await first.wait()).output.startswith("Denied")
