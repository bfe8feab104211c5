"""A tree of 200 children on real workers, through each fault, against the nine guarantees."""

import asyncio
import itertools
import signal
import time
from collections import Counter

import pytest
from support.postgres import Postgres
from support.programs import eventually
from support.scripts import write
from support.server import Server, ok, sent, team
from support.trees import assert_sound
from support.workers import LEFT, Workers, query

from retinue import Runtime
from retinue.testing import call

CHILDREN, FANOUT = 200, 40
TOOLS = '''
import os
from retinue import tool

@tool(read_only=True)
async def mark(item: str) -> str:
    """Leave a mark that the test counts."""
    with open("marks", "a") as file:
        file.write(f"{item} {os.getpid()}\\n")
    return "marked"

async def erase() -> str:
    """Not for a read-only session."""
    open("erased", "w").close()
    return "erased"
'''
OWNERS = "SELECT DISTINCT worker FROM placements WHERE state = 'taken'"


def sigkill(postgres, workers):
    """With the default timeout, and with two processes that sweep."""
    [(victim,)] = query("SELECT min(id) FROM workers WHERE queues != '{}'")
    workers[0].kill()
    eventually(lambda: (victim,) not in query(OWNERS))


def sigstop(postgres, workers):
    """It is frozen while it holds the tree's lock."""
    [(victim, owner)] = query("SELECT id, owner FROM workers WHERE queues != '{}' ORDER BY id")[:1]
    locked = (
        "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE granted "
        "AND locktype = 'advisory' AND state = 'idle in transaction' AND application_name = %s"
    )
    for _ in range(50):
        workers[0].send_signal(signal.SIGCONT)
        time.sleep(0.005)
        workers[0].send_signal(signal.SIGSTOP)
        if query(locked, f"retinue {owner}")[0][0]:
            break
    eventually(lambda: (victim,) not in query(OWNERS))
    workers[0].send_signal(signal.SIGCONT)


def dropped_connections(postgres, workers):
    for _ in range(5):
        query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name LIKE 'retinue %'"
        )
        time.sleep(0.3)


def database_restart(postgres, workers):
    """It is away for longer than a worker may be silent."""
    postgres.stop()
    time.sleep(6)
    postgres.start()


@pytest.fixture(scope="module")
def own_postgres():
    with Postgres() as server:
        yield server


@pytest.mark.parametrize("fault", [sigkill, sigstop, dropped_connections, database_restart])
def test_a_wide_tree_keeps_every_guarantee(fault, own_postgres, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_DATABASE_URL", own_postgres.new_database())
    if fault in (sigstop, database_restart):
        monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "5")
    write(tmp_path, {"marking.py": TOOLS, "marks": ""})
    items = [f"item-{n}" for n in range(CHILDREN)]
    calls = [call("spawn_child", task=item) for item in [*items, "one-too-many"]]

    def marks():
        return [line.split() for line in (tmp_path / "marks").read_text().splitlines()]

    async def child(seen):
        await asyncio.sleep(0.05)
        return f"did {seen.task}" if seen.steps else [call("mark", item=seen.task), call("erase")]

    provider.script = {"lead": lambda seen: "Done." if seen.steps else calls, "child": child}
    with Workers(tmp_path) as pool, Server("--no-worker") as server:
        workers = [pool.start("--import", "marking")[0] for _ in range(2)]
        team(server, "lead", lead=["child"])
        limits = {"fanout": FANOUT, "sessions": CHILDREN + 1}
        lead = {"limits": limits, "permission_mode": "read-only", "system_prompt": "First."}
        ok(server.api.patch("/agents/lead", json=lead))
        ok(server.api.patch("/agents/child", json={"tools": ["marking:mark", "marking:erase"]}))
        with server.api.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
            id = next(sent(response.iter_lines())).data["session_id"]
        ok(server.api.patch("/agents/lead", json={"system_prompt": "Second."}))

        with server.api.stream("GET", f"/sessions/{id}/events?until=quiet") as response:
            eventually(lambda: len({pid for _, pid in marks()}) == 2)  # it is spread over both
            before = query("SELECT seq, body FROM events")
            stored = query("SELECT count(*) FROM turns WHERE state = 'done'")[0][0]
            fault(own_postgres, workers)
            streamed = [event.data["seq"] for event in sent(response.iter_lines())]
        eventually(lambda: not query(LEFT))
        assert all(worker.poll() is None for worker in workers[1 if fault is sigkill else 0 :])

    assert stored < CHILDREN, "the fault came too late"
    events = asyncio.run(sound(id))  # 4 and 6: it ended, and left nothing behind
    assert streamed == [seq for (seq,) in query("SELECT seq FROM events ORDER BY seq")]
    assert set(before) <= set(query("SELECT seq, body FROM events"))  # 1

    marked = Counter(item for item, _ in marks())
    assert set(marked.values()) == {1}  # 2
    for seen in provider.asked("child"):
        if seen.results and seen.task not in marked:
            assert "outcome is unknown" in seen.results[0]
    assert sum(event.type == "reply" for event in events) == 2 + 2 * CHILDREN
    if fault in (dropped_connections, database_restart):
        assert len(provider.requests) == 2 + 2 * CHILDREN
        assert query("SELECT max(epoch) FROM turns") == [(0,)]
    else:
        assert len(provider.requests) <= 2 + 2 * CHILDREN + FANOUT + 1

    *reports, refusal = provider.asked("lead")[-1].results
    assert reports == [f"did {item}" for item in items]  # 3
    assert query("SELECT count(*) FROM inbox") == [(0,)]
    assert "sessions cap" in refusal  # 5
    steps = {"turn_started": 1, "turn_ended": -1}
    live = itertools.accumulate(steps.get(e.type, 0) for e in events if e.depth)
    assert max(live) <= FANOUT + 1  # the next one starts in the commit that ends another
    assert not (tmp_path / "erased").exists()  # 7
    assert {len(seen.said) for seen in provider.asked("child")} == {1}
    first = {seen.task: seen.messages for seen in provider.asked("child") if not seen.steps}
    for seen in provider.asked("child"):  # 8; the provider also refuses an invalid history
        assert seen.messages[: len(first[seen.task])] == first[seen.task]
    assert {seen.system.split()[0] for seen in provider.asked("lead")} == {"First."}  # 9


async def sound(id):
    async with Runtime() as runtime:
        return await assert_sound(runtime.session(id))
