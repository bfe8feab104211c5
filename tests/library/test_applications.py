"""What web applications and their tests need."""

import asyncio
import contextvars
import inspect
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel
from support.scripts import scripted
from support.trees import Gate, relay, said, seen

from retinue import (
    Agent,
    AssistantMessage,
    Finished,
    NeedsInput,
    Refused,
    RetinueError,
    RunResult,
    Runtime,
    Session,
    TextDelta,
    ToolCalled,
    ToolMessage,
    ToolReturned,
    TurnFailed,
    UserMessage,
    tool,
)
from retinue.testing import ScriptedModel, call, no_real_models, override


class Receipt(BaseModel):
    text: str


@tool(confirm=True)
def pay(amount: int = 1) -> str:
    return "Paid."


def cashier():
    def reply(request):
        last = request.items[-1].text
        return call("pay") if last == "Pay." else {"text": last}

    return Agent("cashier", model=ScriptedModel(reply), tools=[pay], output_type=Receipt)


async def test_waiting_on_a_turn_gives_that_turns_typed_output_after_a_restart(database):
    async with Runtime() as runtime:
        first = await runtime.run(cashier(), "Hello.")
        with pytest.raises(NeedsInput) as waiting:
            await runtime.run(cashier(), "Pay.", session=first.session_id)
        await runtime.start(cashier(), "Later.", session=first.session_id)
    async with Runtime(definitions=[cashier()]) as runtime:
        asked = await runtime.respond(waiting.value.interactions[0].id, True)
        session = runtime.session(asked.root_id)
        assert (await session.wait()).output == Receipt(text="Later.")
        assert (await session.wait(turn=asked.turn)).output == Receipt(text="Paid.")
        assert (await session.result(1)).output == Receipt(text="Hello.")


async def test_a_reader_that_leaves_does_not_freeze_the_run_or_its_handler(runtime):
    for leave in ("close", "cancel"):
        gate = Gate(call("pay"))
        agent = Agent("a", model=ScriptedModel([gate, "Done."]), tools=[pay])
        async with aclosing(agent.stream("Go.", id=leave, on_interaction=lambda _: True)) as events:
            await anext(events)
            if leave == "cancel":
                reader = asyncio.create_task(collect(events))
                await gate.reached.wait()
                reader.cancel()
                await asyncio.wait([reader])
        gate.open.set()
        assert (await seen(runtime.session(leave), "turn_ended")).event.outcome.output == "Done."


async def collect(events):
    return [event async for event in events]


async def test_events_have_classes():
    agent = scripted("a", call("pay", amount=3), tools=[pay])
    events = await collect(agent.stream("Go.", on_interaction=lambda _: True))
    shown = [event for event in events if type(event).__name__ != "OtherEvent"]
    assert [type(event) for event in shown[1:]] == [ToolCalled, ToolReturned, TextDelta, Finished]
    assert shown[0].interaction.tool == shown[1].tool == "pay"
    assert (shown[1].arguments, shown[2].text, shown[4].output) == ({"amount": 3}, "Paid.", "Paid.")


def test_results_and_failures_can_be_pickled_and_returned_from_fastapi():
    result = cashier().run_sync("Hello.")
    with pytest.raises(NeedsInput) as waiting:
        cashier().run_sync("Pay.")
    failure = pickle.loads(pickle.dumps(waiting.value))
    assert (type(failure), str(failure)) == (NeedsInput, str(waiting.value))
    assert failure.interactions == waiting.value.interactions
    assert pickle.loads(pickle.dumps(result)) == result
    with Runtime().sync() as runtime:
        messages = runtime.session(failure.result.session_id).messages()

    app = FastAPI()
    app.get("/plain")(lambda: result)
    app.get("/typed", response_model=RunResult[Receipt])(lambda: result)
    app.get("/failure")(lambda: failure)
    app.get("/pending", response_model=RunResult)(lambda: failure.result)
    app.get("/messages", response_model=list[UserMessage | AssistantMessage | ToolMessage])(
        lambda: messages
    )
    client = TestClient(app)
    assert client.get("/plain").json() == client.get("/typed").json()
    assert client.get("/typed").json()["output"] == {"text": "Hello."}
    assert client.get("/failure").json()["result"] == client.get("/pending").json()
    assert client.get("/pending").json()["interactions"][0]["tool"] == "pay"
    assert [each["role"] for each in client.get("/messages").json()] == ["user", "assistant"]
    assert "Receipt" in client.get("/openapi.json").json()["components"]["schemas"]


request_id = contextvars.ContextVar("request_id")


def which() -> str:
    return str(request_id.get())


def test_the_blocking_form_serves_many_threads_each_with_its_own_context():
    agent = scripted("a", call("which"), tools=[which])
    before = threading.active_count()
    with Runtime(definitions=[cashier()]).sync() as runtime:

        def handle(number):
            request_id.set(number)
            return (runtime.run(agent, "Go.") if number % 2 else agent.run_sync("Go.")).output

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(handle, range(8))) == list("01234567")
        assert list(runtime.stream("cashier", "Hi."))[-1].output == Receipt(text="Hi.")
        session = runtime.start("cashier", "Pay.", user="ada")
        (asked,) = session.wait().interactions
        runtime.respond(asked, True, user="ada")
        assert session.wait().output == Receipt(text="Paid.")
        assert session.send("More.").wait().output.text == "More."
        assert [event.type for event in session.events(live=False)].count("turn_ended") == 2
        for blocking, kind in ((runtime, Runtime), (session, Session)):
            for name, _ in inspect.getmembers(kind, inspect.iscoroutinefunction):
                assert name[0] == "_" or not inspect.iscoroutinefunction(getattr(blocking, name))
    with pytest.raises(RetinueError, match="closed"):
        runtime.sessions()
    assert threading.active_count() <= before + 1


def test_a_blocking_runtime_opens_at_its_first_call_and_a_left_stream_goes_on():
    runtime = Runtime().sync()
    for _ in runtime.stream(scripted("a", "Done."), "Go.", id="x"):
        break
    assert runtime.session("x").wait().output == "Done."
    runtime.close()


HISTORY = [
    {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "look", "arguments": '{"at": "sky"}'},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Rain."},
    {"role": "assistant", "content": "It rains."},
]


async def test_a_conversation_is_imported_read_and_carried_to_another_session(runtime, provider):
    provider.script["m"] = lambda seen: f"{seen.said} {seen.results} {seen.steps}"
    first = await Agent("a", model="anthropic:m").run("Sure?", history=HISTORY)
    assert first.output == "['Weather?', 'Sure?'] ['Rain.'] 2"
    messages = await runtime.session(first.session_id).messages()
    assert [(m.role, m.text) for m in messages[2:5]] == [
        ("tool", "Rain."),
        ("assistant", "It rains."),
        ("user", "Sure?"),
    ]
    assert messages[1].tool_calls[0].arguments == {"at": "sky"}
    second = await Agent("b", model="openai:m").run("Now?", history=messages)
    assert second.output == "['Weather?', 'Sure?', 'Now?'] ['Rain.'] 3"


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (HISTORY[:2], 'the call "c1" has no result'),
        ([HISTORY[1], HISTORY[0]], r'history\[1\]: the call "c1" has no result'),
        (HISTORY[2:], r'history\[0\]: no open call has the id "c1"'),
        ([{"role": "robot"}], "robot"),
        (["Hello."], r"history\[0\]: Expected `object`"),
    ],
)
async def test_a_faulty_history_is_refused_with_its_place(history, cause):
    with pytest.raises(Refused, match=cause):
        await scripted("a", "Done.").run("Go.", history=history)


async def test_a_users_sessions_come_in_pages(runtime):
    agent = scripted("a", "Done.")
    ids = [(await agent.run("Go.", user=user)).session_id for user in ("ada", "bo", "ada", "ada")]
    first = await runtime.sessions(user="ada", limit=2)
    rest = await runtime.sessions(user="ada", limit=2, cursor=first.next_cursor)
    assert [each.id for each in (*first, *rest)] == [ids[3], ids[2], ids[0]]
    assert rest.next_cursor is None


async def test_override_replaces_every_model_or_those_named_and_needs_no_key():
    child = Agent("child", model="anthropic:claude-sonnet-4-5", fallback_models=["openai:gpt-5"])
    lead = Agent("lead", model="openai:gpt-5", delegates=[child])
    everyone = ScriptedModel(relay(call("spawn_child", task="Hi.")))
    with (
        override(model=everyone),
        override(model=ScriptedModel(lambda r: said(r) * 2), agents=[child]),
    ):
        assert (await lead.run("Go.")).output == "Hi.Hi."
    with pytest.raises(RetinueError, match="OPENAI_API_KEY"):
        await lead.run("Go.")


async def test_with_real_models_forbidden_nothing_is_sent(provider):
    provider.script["m"] = lambda _: "Real."
    agent = Agent("a", model="openai:m", fallback_models=["anthropic:m"])
    with no_real_models():
        with pytest.raises(TurnFailed, match="real models are forbidden"):
            await agent.run("Go.")
        assert (await scripted("b", "Scripted.").run("Go.")).output == "Scripted."
    assert not provider.requests
    assert (await agent.run("Go.")).output == "Real."


FORKING = """
import multiprocessing
from retinue import Agent, RetinueError, Runtime
from retinue.testing import ScriptedModel

agent = Agent("a", model=ScriptedModel(lambda request: request.items[-1].text.upper()))
runtime = Runtime(definitions=[agent]).sync()

def task(text):
    try:
        return runtime.run(agent, text)
    except RetinueError as error:
        return error

with multiprocessing.get_context("fork").Pool(2) as workers:
    print(*(result.output for result in workers.map(task, "abcd")))
task("here")
with multiprocessing.get_context("fork").Pool(1) as workers:
    print(workers.apply(task, "e"))
"""


def test_forked_workers_each_open_the_blocking_runtime_unless_their_parent_has():
    printed = subprocess.check_output([sys.executable, "-c", FORKING], text=True)
    assert printed.startswith("A B C D\nthis runtime was opened before the process forked.")
