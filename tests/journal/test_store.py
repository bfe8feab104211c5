import asyncio
import copy
import sqlite3
import subprocess
import sys
import threading
from itertools import pairwise
from types import SimpleNamespace

import psycopg
import pytest
from support.trees import Gate, assert_sound, relay, seen, steps

from retinue import Agent, DefinitionError, ModelDefinition, Persona, Refused, Runtime
from retinue.errors import StoreError
from retinue.journal import sqlite
from retinue.journal.connections import Bundler
from retinue.journal.sqlite_connection import SqliteConnection
from retinue.testing import ScriptedModel, call


async def test_a_change_that_fails_halfway_leaves_no_trace_and_spares_its_batch(runtime):
    def add(name, fail=False):
        def change(tx):
            tx.execute("INSERT INTO apps (name, snapshot) VALUES (?, '')", name)
            assert not fail

        return runtime.host.journal.write("test", change)

    done = await asyncio.gather(
        add("a"), add("b", fail=True), add("c"), add("a"), return_exceptions=True
    )
    assert [error is not None for error in done] == [False, True, False, True]
    rows = await runtime.host.journal.read(lambda tx: tx.all("SELECT name FROM apps ORDER BY name"))
    assert rows == [("a",), ("c",)]


async def test_another_runtime_reads_steers_and_stops_a_tree(runtime):
    first, second = Gate("draft"), Gate()
    model = ScriptedModel([first, second])
    session = await runtime.start(Agent("solo", model=model), "go")
    await first.reached.wait()
    async with Runtime() as other:
        far = other.session(session.id[:8])
        assert not await far.resume()
        await far.send("change course")
        first.open.set()
        await second.reached.wait()
        assert model.requests[1].items[-1].text == "change course"
        await far.stop("enough.")
    result = await session.wait()
    assert (result.outcome, result.error, result.output) == ("abandoned", "enough.", "draft")


async def test_a_second_caller_collects_and_takes_over_when_the_owner_leaves(database):
    gate = Gate()
    async with Runtime() as second:
        async with Runtime() as first:
            await first.start(Agent("solo", model=ScriptedModel([gate])), "go", id="one")
            await gate.reached.wait()
            spare = ScriptedModel(["mine"])
            attached = await second.start(Agent("solo", model=spare), "go", id="one")
            assert (await attached.wait(0.2)).outcome == "pending" and not spare.requests
        assert (await attached.wait()).output == "mine"


async def test_resuming_without_the_code_is_refused_and_stop_still_works(database):
    async with Runtime() as runtime:
        session = await runtime.start(Agent("solo", model=ScriptedModel([Gate()])), "go")
    async with Runtime() as runtime:
        session = runtime.session(session.id)
        with pytest.raises(DefinitionError, match="cannot be imported"):
            await session.resume()
        assert (await session.info()).state == "RUNNING"
        await session.stop()
        await assert_sound(session)


async def test_events_resume_from_any_point_without_gap_or_repeat(runtime):
    worker = Agent("worker", model=ScriptedModel(lambda _: "ok"))
    model = ScriptedModel(relay([call("spawn_worker", task="t")] * 60))
    session = await runtime.start(Agent("lead", model=model, delegates=[worker]), "go")
    live = [event.seq async for event in session.events() if event.seq]
    assert live == sorted(set(live)) and len(live) > 400
    assert [event.seq async for event in session.events(live[99])] == live[100:]


async def test_any_text_survives(runtime):
    text = "nul \0, quote ', percent %s, mark ?, 日本語 🙂"
    result = await runtime.run(
        Agent("solo", model=ScriptedModel(lambda r: r.items[0].text)), text + "\udcff"
    )
    assert result.output == text + "?"


async def test_apps_do_not_see_each_other(runtime):
    await runtime.save(Persona(name="mine"))
    result = await runtime.run(Agent("solo", model=ScriptedModel(["ok"])), "go", id="same")
    async with Runtime(app="other") as other:
        assert await other.sessions() == [] and (await other.saved()).personas == []
        with pytest.raises(Refused, match="no session"):
            await other.session(result.session_id).info()
        assert (
            await other.run(Agent("solo", model=ScriptedModel(["own"])), "go", id="same")
        ).output == "own"


async def test_a_postgres_restart_pauses_a_tree_and_loses_nothing(postgres):
    gate = Gate(call("spawn_worker", task="t"))
    worker = Agent("worker", model=ScriptedModel(["below"]))
    lead = Agent("lead", model=ScriptedModel([gate, "done"]), delegates=[worker])
    async with Runtime(database_url=postgres.new_database()) as runtime:
        session = await runtime.start(lead, "go")
        await seen(session, "message")
        await gate.reached.wait()
        postgres.stop()
        gate.open.set()
        await asyncio.to_thread(postgres.start)
        assert (await session.wait()).output == "done"
        await assert_sound(session)


async def test_stored_bytes_grow_in_step_with_the_conversation(tmp_path):
    async def size(length):
        model = ScriptedModel(lambda r: call("fetch") if steps(r) < length else "end")
        agent = Agent("solo", model=model, tools=[fetch], limits={"steps": 999})
        async with Runtime(database_url=f"sqlite:///{tmp_path}/{length}.db") as runtime:
            await runtime.run(agent, "go")
        return (tmp_path / f"{length}.db").stat().st_size

    async def fetch():
        return "fact " * 600

    assert await size(200) < 2.1 * await size(100)


async def test_a_store_from_a_newer_version_is_refused(home):
    async with Runtime():
        pass
    with sqlite3.connect(home / "retinue.db") as connection:
        connection.execute("INSERT INTO format VALUES (99)")
    with pytest.raises(StoreError, match="Upgrade Retinue"):
        await Agent("solo", model=ScriptedModel()).run("go")


async def test_one_apps_secrets_do_not_mask_anothers_text(provider):
    phrase = "an ordinary phrase"
    provider.script["m"] = lambda _: phrase
    async with Runtime() as first:
        keyed = ModelDefinition(name="m", model="openai:m", api_key=phrase)
        assert (await first.run(Agent("solo", model=keyed), "go")).output == "[secret]"
        second = copy.copy(first)  # one host, as in a server
        second.app = "other"
        assert (await second.run(Agent("solo", model="openai:m"), "go")).output == phrase


async def test_a_commit_that_a_postgres_crash_lost_is_made_again(postgres):
    """The database has meanwhile given its transaction id to another process's commit."""
    url, attempts = postgres.new_database(), []

    def change(tx):
        tx.execute("INSERT INTO apps (name, snapshot) VALUES ('kept', '')")
        attempts.append(tx)
        if len(attempts) == 1:
            postgres.stop()
            postgres.start()
            with psycopg.connect(url, autocommit=True) as other:
                for _ in range(50):
                    other.execute("SELECT pg_current_xact_id()")

    async with Runtime(database_url=url) as runtime:
        await runtime.host.journal.write("test", change)
        names = await runtime.host.journal.read(lambda tx: tx.column("SELECT name FROM apps"))
    assert names == ["kept"]


async def test_a_commit_whose_answer_was_lost_is_not_made_twice(postgres, monkeypatch):
    send, runs = Bundler.send, []

    def lose_the_answer(bundler):
        send(bundler)
        monkeypatch.setattr(Bundler, "send", send)
        bundler._link.raw.close()
        raise psycopg.OperationalError("the connection was lost")

    def change(tx):
        runs.append(tx.execute("INSERT INTO apps (name, snapshot) VALUES ('once', '')"))

    async with Runtime(database_url=postgres.new_database()) as runtime:
        monkeypatch.setattr(Bundler, "send", lose_the_answer)
        await runtime.host.journal.write("test", change)
        names = await runtime.host.journal.read(lambda tx: tx.column("SELECT name FROM apps"))
    assert (names, len(runs)) == (["once"], 1)


async def test_a_row_that_the_database_refuses_fails_only_its_own_change(runtime):
    agent = Agent("solo", model=ScriptedModel(lambda _: "ok"))
    ids = [(await runtime.run(agent, "go")).session_id for _ in range(3)]

    def rename(id, title):
        return runtime.host.journal.write(id, lambda tx: tx.update(tx.session(id), title=title))

    done = await asyncio.gather(*map(rename, ids, ["first", None, "last"]), return_exceptions=True)
    assert [error is not None for error in done] == [False, True, False]
    async with Runtime() as other:
        for each in (runtime, other):
            assert [(await each.session(id).info()).title for id in ids] == ["first", "go", "last"]


async def test_a_read_sees_at_once_what_another_process_committed(runtime):
    agent = Agent("solo", model=ScriptedModel(lambda r: str(len(r.items))))
    id = (await runtime.run(agent, "go")).session_id
    async with Runtime() as other:
        for turn, each in enumerate([other, runtime] * 3, 2):
            assert (await each.run(agent, "more", session=id)).output == str(2 * turn - 1)
            assert {(await r.session(id).info()).turns for r in (runtime, other)} == {turn}


@pytest.mark.parametrize("rounds", range(1, 5))
async def test_a_start_that_is_cancelled_is_either_not_stored_or_runs(runtime, rounds):
    agent = Agent("solo", model=ScriptedModel(lambda request: "Done."))
    await runtime.run(agent, "warm up")
    for number in range(8):  # so that the next commit waits for company, and then uses a thread
        await asyncio.gather(*(runtime.run(agent, f"crowd {number}") for _ in range(12)))
    starting = asyncio.create_task(runtime.start(agent, "cancelled"))
    for _ in range(rounds):
        await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    await runtime.run(agent, "after")
    for view in (await runtime.sessions())[:3]:
        assert (await runtime.session(view.id).wait(5)).outcome == "result"


async def test_ids_of_one_process_are_neighbours_and_differ_in_their_first_six_digits(runtime):
    agent = Agent("solo", model=ScriptedModel(lambda request: "Done."))
    ids = [(await runtime.run(agent, "go")).session_id for _ in range(200)]
    steps = [(int(b, 16) - int(a, 16)) % 2**64 for a, b in pairwise(ids)]
    assert max(steps) < 2**44 and len(set(steps)) == len(steps)
    assert len({id[:6] for id in ids}) == len(ids)


def test_forked_processes_do_not_make_ids_that_look_alike():
    program = """
import os
from retinue.core.ids import new_session_id
for _ in range(8):
    if not os.fork():
        os.write(1, new_session_id().encode() + b" ")
        os._exit(0)
    os.wait()
"""
    ids = subprocess.check_output([sys.executable, "-c", program]).split()
    assert len(ids) == 8 and len({id[:2] for id in ids}) > 2


async def test_a_queued_child_reads_what_came_for_it_before_it_began(runtime):
    gate = Gate("first")
    worker_model = ScriptedModel([gate, "second", "third"])
    worker = Agent("worker", model=worker_model)
    both = [call("spawn_worker", task="one"), call("spawn_worker", task="two")]
    lead_model = ScriptedModel([both, "Done.", "Noted."])
    lead = Agent("lead", model=lead_model, delegates=[worker], limits={"fanout": 1})
    session = await runtime.start(lead, "go")
    await gate.reached.wait()
    queued = next(child for child in await session.children() if child.state == "QUEUED")
    follow_up = await runtime.session(queued.id).send("and more")
    gate.open.set()
    assert (await follow_up.wait()).output == "third"
    said = [[item.text for item in request.items] for request in worker_model.requests]
    assert said == [["one"], ["two"], ["two", "second", "and more"]]


async def test_sqlite_asks_for_a_full_sync(home):
    async with Runtime() as runtime:
        read = runtime.host.journal.read
        assert await read(lambda tx: tx.value("PRAGMA synchronous")) == 2
        assert await read(lambda tx: tx.value("PRAGMA fullfsync")) == 1


async def test_a_slow_disk_stops_holding_the_event_loop(home, monkeypatch):
    on_loop, delay = [], 0

    def commit(connection):
        on_loop.append(threading.current_thread() is threading.main_thread())
        clock.now += delay
        sqlite3.Connection.commit(connection)

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sqlite, "time", clock)
    monkeypatch.setattr(SqliteConnection, "commit", commit)
    agent = Agent("solo", model=ScriptedModel(lambda request: "Done."))
    async with Runtime() as runtime:
        await runtime.run(agent, "go")
        assert on_loop[-1]
        delay = 0.03
        on_loop.clear()
        for _ in range(3):
            await runtime.run(agent, "go")
    assert on_loop[0] and not any(on_loop[1:]) and len(on_loop) >= 6
