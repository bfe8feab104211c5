"""Backups, and erasing trees and users so that nothing of them is left."""

import asyncio
import base64
import os
import random
from pathlib import Path

import pytest
from support.dispatching import appears, begin, has_ended, save
from support.programs import eventually, retinue, retinue_json
from support.trees import Gate, relay
from support.workers import query

from retinue import Agent, ModelDefinition, Refused, Runtime, TurnFailed, tool
from retinue.errors import NotFound
from retinue.testing import ScriptedModel, call


def everything_stored(home, database):
    found = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    if database == "postgres":
        for (table,) in query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            found += repr(query(f"SELECT * FROM {table}")).encode()
    return found


async def use(runtime, user, size=100):
    """Put the word "zq" + user wherever a store keeps text."""
    mark = f"zq{user}"

    def ledger() -> str:
        """Read."""
        return f"{mark} " * size

    script = relay([call("ledger"), call("memory_store", text=f"likes {mark}")], f"Bye {mark}")
    fields = {"tools": [ledger], "capabilities": ["memory"], "system_prompt": f"Serve {mark}."}
    image = (
        "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + mark.encode()).decode()
    )
    agent = Agent("keeper", model=ScriptedModel(script), **fields)
    return await runtime.run(agent, f"I am {mark}", user=user, images=[image])


async def test_a_forgotten_user_is_in_no_file_and_the_disk_is_given_back(runtime, database, home):
    chance = random.Random(1)
    users = ["ada", "bob", "cyd"] * 15
    await asyncio.gather(*(use(runtime, user, chance.randrange(1, 300)) for user in users))
    await use(runtime, "ada", size=500_000)
    before = everything_stored(home, database)

    assert "--yes" in retinue("forget", "--user", "ada", code=2).stderr
    forgotten = retinue_json("forget", "--user", "ada", "--yes")
    assert (len(forgotten["trees"]), forgotten["memories"]) == (16, 1)
    after = everything_stored(home, database)
    assert b"zqada" not in after and b"zqbob" in after and len(after) < len(before) - 2_500_000
    assert len(retinue_json("memory", "list", "keeper", "zqbob", "--user", "bob")) == 1
    assert {view.user for view in await runtime.sessions()} == {"bob", "cyd"}


async def test_a_deleted_tree_leaves_what_it_shared_with_another(runtime, database, home):
    picture = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\nshared").decode()
    child = Agent("child", model=ScriptedModel(lambda _: "ok"))
    agent = Agent("a", model=ScriptedModel(relay(call("spawn_child", task="x"))), delegates=[child])
    for id in ("zqone", "zqtwo"):
        await agent.run(id, id=id, images=[picture])
    with pytest.raises(Refused, match="part of a tree"):
        await runtime.session((await runtime.session("zqone").children())[0].id).delete()
    await runtime.session("zqone").delete()
    assert b"zqone" not in everything_stored(home, database)
    assert (await agent.run("More", session="zqtwo")).turn == 2
    assert (await agent.run("Afresh", id="zqone")).turn == 1


async def test_deleting_a_tree_that_another_process_runs_ends_its_work(runtime):
    gate, ended = Gate(), asyncio.Event()

    async def reply(request):
        try:
            await gate(request)
        finally:
            ended.set()

    session = await runtime.start(Agent("a", model=ScriptedModel(reply)), "Go")
    await gate.reached.wait()
    waiting = asyncio.create_task(session.wait())
    retinue("delete", session.id)  # it blocks this loop, which so misses the events of the stop
    await ended.wait()
    (outcome,) = await asyncio.gather(waiting, return_exceptions=True)
    assert isinstance(outcome, NotFound) or outcome.outcome == "abandoned"
    assert await runtime.sessions() == []


def test_deleting_a_tree_ends_its_programs_and_removes_its_files(home):
    save(slow="echo $$ > pid; sleep 999")
    id = begin("slow", "x")
    pid = appears("pid")
    for folder in (f"homes/{id}", f"workspaces/{id}-2", "workspaces/0123456789abcdef"):
        (home / folder).mkdir(parents=True)
    retinue("delete", id)
    eventually(lambda: has_ended(pid))
    assert [path.name for path in home.glob("[hw]*/*")] == ["0123456789abcdef"]


async def test_prune_takes_idle_chats_and_their_prompts_but_no_live_one(runtime, database, home):
    def chat(name, reply):
        agent = Agent(name, model=ScriptedModel([reply]), system_prompt=f"zq{name}")
        return runtime.start(agent, "Hi", chat=True)

    gate = Gate()
    idle, live = await chat("idle", "Hello."), await chat("live", gate)
    await idle.wait()
    assert await runtime.prune() == []
    assert [tree.session_id for tree in await runtime.prune(0)] == [idle.id]
    assert b"zqidle" not in everything_stored(home, database)
    gate.open.set()
    assert (await live.wait()).output == "through"


async def test_a_backup_works_as_a_home_and_repeats_nothing_unasked(
    database, provider, monkeypatch
):
    paid = []

    @tool(confirm=True)
    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "Paid."

    provider.script["m"] = lambda seen: seen.headers["Authorization"][-4:]
    clerk = Agent("clerk", model=ScriptedModel(relay(call("pay"))), tools=[pay])
    async with Runtime(definitions=[clerk]) as runtime:
        keyed = ModelDefinition(name="keyed", model="openai-chat:m", api_key="sk-made-up-kept")
        await runtime.save(keyed, Agent("front", model="keyed"))
        finished = await use(runtime, "ada")
        (asked,) = (await (await runtime.start(clerk, "Pay", id="bill")).wait()).interactions
        made = await asyncio.to_thread(retinue_json, "backup", "copy")
        assert (made["trees"], made["live"]) == (2, 1)
        with pytest.raises(Refused, match="already holds"):
            await runtime.backup("copy")
        await runtime.respond(asked, True)
        await runtime.session("bill").wait()

    monkeypatch.setenv("RETINUE_HOME", os.path.abspath("copy"))
    monkeypatch.delenv("RETINUE_DATABASE_URL", raising=False)
    assert Path("copy").stat().st_mode & 0o077 == 0
    async with Runtime(definitions=[clerk]) as runtime:
        assert (await runtime.session(finished.session_id).result()).output == finished.output
        assert (await runtime.run("front", "Hi")).output == "kept"
        assert retinue_json("memory", "list", "keeper", "zqada", "--user", "ada")
        await runtime.respond(asked, True)
        with pytest.raises(TurnFailed, match="live when this backup was made"):
            await runtime.run(clerk, "Pay", id="bill")
        assert paid == [1]
        session = runtime.session("bill")
        assert await session.resume() and (await session.wait()).output == "Paid."
