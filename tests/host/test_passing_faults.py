"""A passing fault costs time, not work, and nothing wedges a session, a home or a fleet."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web
from support.dispatching import begin, save, until
from support.programs import eventually, retinue, retinue_json, spawn
from support.trees import Gate, assert_sound, relay, said, seen

from retinue import Agent, Limits, ModelDefinition, Refused, TurnFailed, tool
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel, call


def unavailable(_=None):
    return web.json_response({"error": {"message": "overloaded"}}, status=503)


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("retinue.models.retries.QUICK_RETRIES", 1)
    monkeypatch.setattr("retinue.engines.loop.fallbacks.PAUSE_SECONDS", 0.05)


async def test_an_outage_is_waited_out_visibly(runtime, provider, short_pauses):
    agent = Agent("a", model="openai-chat:m")
    provider.script["m"] = "Hello."
    await agent.run("Hi")
    provider.script["m"] = unavailable
    session = await runtime.start(agent, "Go")
    await seen(session, "delayed", count=5)
    assert "overloaded" in (await session.info()).outage
    assert (
        "Waiting for the provider"
        in (await asyncio.to_thread(retinue, "inspect", session.id)).stdout
    )
    provider.script["m"] = "Back."
    assert (await session.wait()).output == "Back." and not (await session.info()).outage


async def test_an_outage_that_lasts_ends_the_turn(runtime, provider, short_pauses, monkeypatch):
    monkeypatch.setattr("retinue.engines.loop.fallbacks.OUTAGE_SECONDS", 0.3)
    provider.script["m"] = lambda seen: unavailable() if seen.steps else call("manage_tasks")
    with pytest.raises(TurnFailed, match=r"overloaded\. It has failed for"):
        await Agent("a", model="openai-chat:m", tools=["manage_tasks"]).run("Go")


async def test_who_does_not_wait(runtime, provider, short_pauses):
    provider.script = {"m": unavailable, "spare": "Spare."}
    with pytest.raises(TurnFailed):
        await Agent("new", model="openai-chat:m").run("Go")
    assert len(provider.requests) == 2
    backed = Agent("backed", model="openai-chat:m", fallback_models=["openai-chat:spare"])
    assert [(await backed.run("Go")).output for _ in "12"] == ["Spare."] * 2
    counted = ModelDefinition(name="counted", model="openai-chat:m", retries=0)
    with pytest.raises(TurnFailed):
        await Agent("strict", model=counted).run("Go")


async def test_a_retry_continues_the_children_that_ended_with_their_parent(runtime):
    gate = Gate("found")
    leaf = Agent("leaf", model=ScriptedModel(lambda request: gate(request)))

    def forward(first):
        def reply(request):
            if len(request.items) == 1:
                return first
            return "found" if "\nfound" in said(request) else "Waiting."

        return reply

    async def fail(_):
        await gate.reached.wait()
        return ModelError("down")

    child = Agent(
        "child", model=ScriptedModel(forward(call("spawn_leaf", task="x"))), delegates=[leaf]
    )
    script = [call("spawn_child", task="x", background=True), fail, *[forward(None)] * 2]
    lead = Agent("lead", model=ScriptedModel(script), delegates=[child])
    with pytest.raises(TurnFailed):
        await lead.run("Go", id="run")
    gate.open.set()
    assert (await lead.run("Go", id="run", retry=True)).output == "found"
    session = runtime.session("run")
    assert [view.outcome for view in await session.tree()] == ["result"] * 3
    await assert_sound(session)


POISON = """
import os
from retinue import Agent, TurnFailed, tool, workflow
import retinue.tree.crashes

retinue.tree.crashes.random.uniform = lambda *_: 0

@tool(idempotent=True)
def poison() -> str:
    "Die."
    os._exit(9)

agent = Agent("agent", model="openai-chat:m", tools=[poison])

@workflow
async def flow(ctx, task):
    await ctx.step(os._exit, 9)

try:
    %s.run_sync("Go", id="run")
except TurnFailed as failure:
    print(failure)
"""


@pytest.mark.parametrize("target", ["agent", "flow"])
def test_work_that_kills_its_process_gets_few_attempts(provider, target):
    provider.script["m"] = call("poison")
    Path("app.py").write_text(POISON % target)
    runs = [
        subprocess.run([sys.executable, "app.py"], capture_output=True, text=True) for _ in "12345"
    ]
    assert [run.returncode for run in runs] == [9, 9, 9, 9, 0]
    assert runs[-1].stdout.startswith("hangup: its process died or froze 4 times")


BYSTANDER = """
import asyncio, os, sys
from retinue import Agent, tool
import retinue.tree.crashes

life = int(sys.argv[1])
retinue.tree.crashes.random.uniform = lambda *_: 60 if life < 6 else 0

@tool(idempotent=True)
async def slow() -> str:
    "Wait."
    await asyncio.sleep(60 if life < 6 else 0)
    return "done"

async def main():
    run = asyncio.ensure_future(Agent("a", model="openai-chat:m", tools=[slow]).run("Go", id="run"))
    if life < 6:
        async with asyncio.timeout(30):
            while not is_waiting():
                await asyncio.sleep(0.01)
        os._exit(9)
    print((await run).output)

sleep, waits = asyncio.sleep, []
asyncio.sleep = lambda seconds: waits.append(seconds) or sleep(seconds)
is_waiting = lambda: 60 in waits
asyncio.run(main())
"""


def test_a_crash_while_a_suspect_pauses_does_not_count_against_it(provider):
    provider.script["m"] = lambda seen: seen.results[0] if seen.steps else call("slow")
    Path("app.py").write_text(BYSTANDER)
    runs = [
        subprocess.run([sys.executable, "app.py", life], capture_output=True, text=True)
        for life in "123456"
    ]
    assert [run.returncode for run in runs] == [9] * 5 + [0], runs[-1].stderr
    assert runs[-1].stdout == "done\n"


async def test_a_second_caller_goes_on_undisturbed_when_the_first_is_cancelled(runtime):
    gate = Gate("slept")

    async def nap() -> str:
        """Nap."""
        return await gate(None)

    agent = Agent("a", model=ScriptedModel(relay(call("nap"))), tools=[nap])
    first = asyncio.create_task(agent.run("Go", id="run"))
    await gate.reached.wait()
    second = agent.stream("Go", id="run")
    await anext(second)
    first.cancel()
    await asyncio.wait([first])
    gate.open.set()
    assert [event async for event in second][-1].result.output == "slept"


async def test_the_cap_on_sessions_is_for_each_input(runtime):
    def reply(request):
        last = request.items[-1]
        return last.text if last.type == "tool_result" else call("spawn_child", task="x")

    child = Agent("child", model=ScriptedModel(lambda _: "ok"))
    lead = Agent("lead", model=ScriptedModel(reply), delegates=[child], limits=Limits(sessions=2))
    await lead.run("Go", id="chat")
    assert [(await lead.run("Go", session="chat")).output for _ in "123"] == ["ok"] * 3


def test_a_frozen_writer_holds_up_no_reader_and_costs_no_work(home):
    save(slow=f"{until('go')}; touch went; retinue session return --finish done")
    id = begin("slow", "x")
    with closing(sqlite3.connect(home / "retinue.db", isolation_level=None)) as frozen:
        frozen.execute("BEGIN IMMEDIATE")
        Path("go").touch()
        assert retinue_json("token", "list") == []
        assert retinue_json("list")[0]["state"] == "RUNNING"
        writer = spawn("token", "create", "chat")
        assert "another process holds its lock" in writer.stderr.readline()
    assert writer.communicate()[0].startswith("rt_")
    assert retinue("wait", id).stdout == "done\n"


def test_a_lost_key_is_named_and_affects_only_what_it_sealed(provider, home):
    provider.script = {"m": "Hello."}
    models = 'models: [{name: sealed, model: "openai-chat:m", api_key: sk-made-up-%s}]'
    save(models % "first-key" + "\n", waiting=until("never"))
    id = begin("waiting", "x")
    os.kill(retinue_json("daemon", "status")["pid"], signal.SIGTERM)
    eventually(lambda: not (home / "daemon.sock").exists())
    (home / "encryption.key").unlink()

    report = retinue("doctor", code=1).stdout
    assert "which is missing" in report and "the model sealed" in report and id in report
    assert retinue("request", "-q", "openai-chat:m", "Hi").stdout == "Hello.\n"
    assert "a new key is made" in (home / "daemon.log").read_text()
    sealed = ("request", "-q", "openai-chat:m", "Hi", "--model", "sealed")
    assert "another key" in retinue(*sealed, code=2).stderr
    assert "another key" in retinue("wait", id, code=124).stderr
    retinue("stop", id)
    save(models % "second-key" + "\n")
    assert retinue(*sealed).stdout == "Hello.\n"


async def test_text_that_no_store_can_hold_is_replaced_or_refused(runtime):
    @tool(confirm=True)
    def pay() -> str:
        """Pay."""

    agent = Agent("a", model=ScriptedModel(relay(call("pay"))), tools=[pay])
    for option in ("user", "id"):
        for text in ("a\0b", "a\ud800"):
            with pytest.raises(Refused):
                await agent.run("Go", **{option: text})
    session = await runtime.start(agent, "Go", title="a\0\ud800")
    (asked,) = (await session.wait()).interactions
    with pytest.raises(Refused, match="pay cannot take that"):
        await session.respond(asked, {"decision": "approve", "arguments": {"amount": 1}})
    await session.respond(asked, {"decision": "reject", "comment": "no\0\ud800"}, by="\ud800")
    assert (await session.wait()).output.endswith("no\0?")


async def test_a_cost_that_leaves_out_an_unpriced_model_says_so(runtime, provider):
    provider.script["unlisted"] = "Hello."
    child = Agent("child", model="openai-chat:unlisted")
    model = ScriptedModel(relay(call("spawn_child", task="x")), usd=1)
    result = await Agent("lead", model=model, delegates=[child]).run("Go")
    lead, below = await runtime.session(result.session_id).tree()
    assert result.usage.usd == 2 and result.usage.usd_is_partial and lead.total.usd_is_partial
    assert not lead.usage.usd_is_partial and below.usage.usd is None
    assert "at least $2.00" in retinue("list").stdout
