import asyncio
import os
import pty
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI, Header
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import never
from support.trees import assert_sound, relay, results, said, seen, steps

from retinue import Agent, Refused, Runtime, ToolContext, TurnFailed, tool
from retinue.testing import ScriptedModel, call


@pytest.fixture
def done():
    return []


@pytest.fixture
def refund(done):
    @tool(confirm=True)
    def refund(order: str) -> str:
        done.append(order)
        return f"refunded {order}"

    return refund


def clerk(refund, **fields):
    model = ScriptedModel(lambda r: results(r)[0] if steps(r) else call("refund", order=said(r)))
    return Agent("clerk", model=model, tools=[refund], **fields)


def over(child, *tasks, name="lead", **fields):
    model = ScriptedModel(relay([call(f"spawn_{child.name}", task=task) for task in tasks]))
    return Agent(name, model=model, delegates=[child], **fields)


async def pending(awaitable):
    with pytest.raises(TurnFailed) as failure:
        await awaitable
    assert failure.value.result.outcome == "pending"
    return failure.value.interactions


async def test_a_grandchilds_approval_appears_at_the_root_with_its_path(runtime, refund, done):
    top = over(over(clerk(refund), "A1", name="mid"), "t", name="top")
    (asked,) = await pending(runtime.run(top, "go", id="run"))
    assert (asked.path, asked.tool, asked.arguments) == (
        ("top", "mid", "clerk"),
        "refund",
        {"order": "A1"},
    )
    session = runtime.session("run")
    assert (await session.info()).state == "NEEDS_INPUT" and not done
    await session.respond(asked, True)
    assert (await session.wait()).output == "refunded A1"


async def test_two_children_ask_at_once_and_each_resumes_alone(runtime, refund, done):
    session = await runtime.start(over(clerk(refund), "A", "B"), "go")
    await seen(session, "asked", count=2)
    first, second = sorted(await session.interactions(), key=lambda each: each.arguments["order"])
    await session.respond(second, True)
    await seen(session, "turn_ended", "clerk")
    assert (done, await session.interactions()) == (["B"], [first])
    await session.respond(first, {"decision": "reject", "comment": "Too old."})
    assert (await session.wait()).output == "Denied, so the tool did not run. Too old. | refunded B"
    with pytest.raises(Refused, match="already denied"):
        await session.respond(first, True)


async def test_restart_and_approving_twice_runs_each_call_once(database, refund, done):
    def log():
        done.append("log")

    model = ScriptedModel([[call("log"), call("refund", order="A")], "ok"])
    agent = Agent("solo", model=model, tools=[log, refund])
    (asked,) = await pending(agent.run("go", id="run"))
    assert await pending(agent.run("go", id="run")) == [asked]
    async with Runtime() as other:
        await other.respond(asked.id, True)
        await other.respond(asked.id[:6], True)
    await agent.run("go", id="run")
    assert (done, len(model.requests)) == (["log", "A"], 2)


async def test_a_run_is_not_pending_while_other_work_can_move(refund):
    async def slow(request):
        await asyncio.sleep(0.5)
        return "slow"

    calls = [call("spawn_clerk", task="A"), call("spawn_other", task="t")]
    children = [clerk(refund), Agent("other", model=ScriptedModel([slow]))]
    await pending(
        Agent("lead", model=ScriptedModel([calls]), delegates=children).run("go", id="run")
    )
    async with Runtime() as runtime:
        assert (await runtime.session("run").children())[1].outcome == "result"


async def test_on_interaction_answers_and_a_timeout_denies(refund, done):
    async def small_only(interaction):
        return interaction.arguments["order"] == "small"

    await over(clerk(refund), "small", "large").run("go", on_interaction=small_only)
    assert done == ["small"]
    assert (
        "nobody answered within 0.3 s"
        in (await clerk(refund, approval_timeout=0.3).run("A")).output
    )


async def test_stopping_withdraws_an_approval(runtime, refund, done):
    session = await runtime.start(over(clerk(refund), "A"), "go")
    asked = (await seen(session, "asked")).event.interaction
    await session.stop()
    with pytest.raises(Refused, match="the turn ended"):
        await session.respond(asked, True)
    await assert_sound(session)
    assert not done


async def test_permission_modes_only_narrow_down_the_tree(done):
    def write():
        done.append("write")

    @tool(read_only=True)
    def read():
        done.append("read")

    model = ScriptedModel(relay([call("write"), call("read")]))
    writer = Agent("writer", model=model, tools=[write, read], permission_mode="unrestricted")
    assert "read-only" in (await over(writer, "t", permission_mode="read-only").run("go")).output
    assert done == ["read"]
    await over(writer, "t").run("go")
    assert done == ["read", "write", "read"]


async def test_confirm_before_gates_a_delegation_in_every_mode():
    child = ScriptedModel(["ok"])
    follow_up = call("manage_children", action="follow_up", id="worker", text="More.")
    model = ScriptedModel(relay(call("spawn_worker", task="t"), follow_up))
    lead = Agent(
        "lead",
        model=model,
        delegates=[Agent("worker", model=child)],
        confirm_before=["spawn_worker"],
    )
    await pending(lead.run("go", id="run", permission_mode="unrestricted"))
    assert not child.requests
    result = await lead.run("go", id="run", on_interaction=lambda _: True)
    assert result.output.startswith("ok | work for worker needs approval")


FORM = call(
    "show_structured_output",
    output_type="form",
    title="Order",
    questions=[
        {"id": "name", "label": "Name"},
        {"id": "size", "label": "Size", "type": "select", "options": ["S", "L"]},
        {
            "id": "extras",
            "label": "Extras",
            "type": "multiselect",
            "options": ["x", "y"],
            "required": False,
        },
    ],
)


async def test_a_form_validates_its_answers_and_a_table_does_not_wait(runtime):
    table = call("show_structured_output", output_type="table", columns=["a"], rows=[[1]])
    agent = Agent(
        "solo", model=ScriptedModel(relay([table, FORM])), tools=["show_structured_output"]
    )
    (form,) = await pending(runtime.run(agent, "go", id="run"))
    for wrong, message in [
        ({"name": "Ada"}, '"size" needs an answer'),
        ({"name": "Ada", "size": "M"}, '"M" is not an option'),
        ({"name": "Ada", "sise": "S"}, 'Did you mean "size"'),
        ({"name": ["Ada"], "size": "S"}, "takes text"),
    ]:
        with pytest.raises(Refused, match=message):
            await runtime.respond(form, wrong)
    await runtime.respond(form, {"name": "Ada", "size": "L", "extras": ["y"]})
    result = await runtime.session("run").wait()
    assert result.output == 'Shown to the user. | {"name":"Ada","size":"L","extras":["y"]}'


async def test_a_team_inside_a_web_app_is_approved_after_a_restart(database):
    ledger = []

    @tool(confirm=True)
    def refund(ctx: ToolContext, order: str) -> str:
        ledger.append((ctx.user, ctx.deps, order))
        return "refunded"

    def make_app(name):
        lead = over(clerk(refund), "A1")
        runtime = Runtime(definitions=[lead], deps=lambda: f"database of {name}")

        @asynccontextmanager
        async def lifespan(app):
            async with runtime:
                yield

        app = FastAPI(lifespan=lifespan)

        @app.post("/ask")
        async def ask(user: str = Header()):
            try:
                return (await runtime.run(lead, "Refund me.", user=user, deps="request's")).output
            except TurnFailed as waiting:
                return [each.id for each in waiting.interactions]

        @app.post("/approve/{id}")
        async def approve(id: str):
            interaction = await runtime.respond(id, True, by="manager")
            return (await runtime.session(interaction.root_id).wait()).output

        return app

    async def post(name, path):
        app = make_app(name)
        async with app.router.lifespan_context(app):
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
            return (await client.post(path, headers={"user": "ada"})).json()

    (id,) = await post("first", "/ask")
    assert await post("second", f"/approve/{id}") == "refunded"
    assert ledger == [("ada", "database of second", "A1")]


TEAM = """
agents:
  - {name: lead, model: "openai:lead"}
  - {name: clerk, model: "openai:clerk", tools: all, confirm_before: [manage_tasks]}
teams:
  - {name: desk, entry_agent: lead, relations: [{from: lead, to: clerk}]}
"""


@pytest.fixture
def desk(provider):
    Path("desk.yaml").write_text(TEAM)
    provider.script = {
        "lead": lambda s: s.results[0] if s.steps else call("spawn_clerk", task="t"),
        "clerk": lambda s: (
            " | ".join(s.results) if s.steps else [call("manage_tasks", action="list"), FORM]
        ),
    }
    return "desk.yaml"


ANSWERED = 'There are no tasks. | {"name":"Ada","size":"S","extras":["x","y"]}\n'


def test_an_unattended_run_exits_pending_and_prints_what_continues_it(desk):
    errors = retinue("run", desk, "go", code=124).stderr
    (asked,) = retinue_json("pending")
    assert f"retinue approve {asked['interaction_id']}" in errors and "lead > clerk wants" in errors
    assert (
        f"retinue resume {asked['root_id']}" in retinue("approve", asked["interaction_id"]).stderr
    )
    (form,) = retinue_json("resume", asked["root_id"], code=124)["interactions"]
    assert (
        "not an option"
        in retinue("answer", form["interaction_id"], "name=Ada", "size=M", code=2).stderr
    )
    retinue("answer", form["interaction_id"], "name=Ada", "size=S", "extras=x", "extras=y")
    assert retinue("resume", asked["root_id"]).stdout == ANSWERED


def read_until(terminal, text):
    screen = b""
    while text.encode() not in screen:
        screen += os.read(terminal, 4096)


def test_a_person_at_the_terminal_or_in_another_process_answers(desk):
    ours, theirs = pty.openpty()
    process = spawn("run", desk, "go", stdin=theirs, stderr=theirs)
    read_until(ours, "Approve?")
    retinue("approve", retinue_json("pending")[0]["interaction_id"])
    for prompt, typed in [
        ("Name:", "Ada"),
        ("Size:", "M"),
        ("Size:", "S"),
        ("commas):", "x, y"),
    ]:
        read_until(ours, prompt)
        os.write(ours, f"{typed}\n".encode())
    assert process.communicate()[0] == ANSWERED


def test_chat_delivers_a_background_result_without_typing(desk, provider):
    release = threading.Event()

    async def clerk(seen):
        await asyncio.to_thread(release.wait, 120)
        return "The late result."

    provider.script = {
        "lead": [
            call("spawn_clerk", task="Dig.", background=True),
            "On it.",
            lambda s: f"Got: {s.said[-1][-16:]}",
        ],
        "clerk": clerk,
    }
    ours, theirs = pty.openpty()
    process = spawn("chat", desk, stdin=theirs, stdout=theirs, stderr=theirs)
    os.write(ours, b"go\n")
    read_until(ours, "On it.\r\n")
    os.write(ours, b"/tree\n")
    read_until(ours, "BACKGROUND_RUNNING")
    release.set()
    read_until(ours, "Got: The late result.")
    os.write(ours, b"/quit\n")
    assert process.wait() == 0


def test_chat_reads_piped_lines_in_turn_and_asks_for_approval(desk):
    assert retinue("chat", desk, input="go\ny\nAda\nS\nx,y\n").stdout == ANSWERED


def test_send_from_another_process_reaches_a_running_child(desk, provider):
    release = threading.Event()

    async def first(seen):
        await asyncio.to_thread(release.wait, 120)
        return "Unsteered."

    provider.script["clerk"] = [first, lambda s: s.said[-1], never]
    process = spawn("run", desk, "go", "--id", "run")
    eventually(lambda: provider.asked("clerk"))
    retinue("send", retinue_json("tree", "run")[1]["id"], "Steered.")
    release.set()
    assert process.communicate()[0] == "Steered.\n"
