"""Servers and workers that share one PostgreSQL."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import pytest
import support
from cryptography.fernet import Fernet
from support.programs import eventually, retinue, retinue_json
from support.provider import Events, chat_events, never
from support.scripts import write
from support.server import Server, ok, refused, sent, team
from support.workers import LEFT, Workers, query

from retinue import Agent, Runtime
from retinue.testing import ScriptedModel, call

WHERE = '''
import os

async def where() -> str:
    """Name this process."""
    return str(os.getpid())
'''


@pytest.fixture(autouse=True)
def cluster(postgres, provider, monkeypatch):
    monkeypatch.setenv("RETINUE_DATABASE_URL", postgres.new_database())


@pytest.fixture
def workers(tmp_path, cluster):
    with Workers(tmp_path) as running:
        yield running


@pytest.fixture
def front(cluster):
    with Server("--no-worker") as running:
        yield running


def begin(server):
    with server.api.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
        return next(sent(response.iter_lines())).data["session_id"]


def result(server, id):
    events = sent(server.api.get(f"/sessions/{id}/events?until=quiet").text)
    ended = [e.data for e in events if e.data["type"] == "turn_ended"]
    return ended[-1]["outcome"]


def change(server, agent, **fields):
    ok(server.api.patch(f"/agents/{agent}", json=fields))


def asks_where(seen):
    return seen.results[0] if seen.steps else call("where")


def no_worker(id):
    return retinue_json("inspect", id)["no_worker"]


def test_turns_go_to_the_workers_that_have_what_they_need(front, workers, provider, tmp_path):
    write(tmp_path, {"a/here.py": WHERE, "b/here.py": WHERE, "b/rare.py": WHERE})
    team(front, "lead", lead=["painter", "expert"], painter=["mixer"])
    change(front, "painter", queue="gpu")
    change(front, "mixer", tools=["here:where"])
    change(front, "expert", tools=["rare:where"])
    calls = [call("spawn_painter", task="Paint."), call("spawn_expert", task="Judge.")]
    provider.script = {
        "lead": [*calls, lambda seen: " ".join(seen.results)],
        "painter": [call("spawn_mixer", task="Mix."), lambda seen: seen.results[0]],
        "mixer": asks_where,
        "expert": asks_where,
    }
    id = begin(front)
    assert 'No worker can take this turn: none takes the queue "default"' in no_worker(id)

    workers.start("--import", "a/here.py")
    eventually(lambda: "painter" in (no_worker(id) or ""))
    shown = retinue("inspect", id).stdout
    assert "retinue worker --queue gpu" in shown
    assert "suspended" not in shown
    assert "retinue worker --queue gpu" in front.api.get(f"{front.url}/console/sessions/{id}").text

    [gpu] = workers.start("--queue", "gpu", "--import", "a/here.py")
    eventually(lambda: 'cannot import "rare:where"' in (no_worker(id) or ""))
    [rare] = workers.start("--import", "rare", cwd=tmp_path / "b")
    assert result(front, id)["output"] == f"{gpu.pid} {rare.pid}"
    eventually(lambda: not query(LEFT))
    assert query("SELECT DISTINCT epoch FROM turns") == [(0,)], "a first claim is no resume"


def test_any_server_streams_answers_and_stops_a_turn(front, workers, provider, tmp_path):
    write(tmp_path, {"here.py": WHERE})
    [worker] = workers.start("--import", "here")
    team(front, "lead", lead=["idler"])
    change(front, "lead", tools=["here:where"], confirm_before=["where"])
    long = "é\n" * 3000
    start = list(chat_events(long, [], 1))[:3]
    provider.script = {
        "lead": [call("where"), call("spawn_idler", task="Idle."), Events([*start, 100.0])],
        "idler": never,
    }
    id = begin(front)
    with Server("--no-worker") as other:
        session = f"/sessions/{id}"
        [asked] = eventually(lambda: ok(other.api.get(session))["pending_interactions"])
        answer = {"interaction_id": asked["interaction_id"], "answer": {"decision": "approve"}}
        ok(other.api.post(f"{session}/interaction-respond", json=answer))
        eventually(lambda: provider.asked("idler"))
        [child] = ok(other.api.get(f"{session}/child-runs"))["child_runs"]
        ok(other.api.post(f"{session}/child-runs/{child['child_run_id']}/stop"))
        eventually(lambda: len(provider.asked("lead")) == 3)

        with other.api.stream("GET", f"{session}/ai-stream") as response:
            text, parts = "", sent(response.iter_lines())
            while text != long:  # which is live, since the reply never ends
                text += next(parts).data.get("delta", "")
    assert provider.asked("lead")[1].results == [str(worker.pid)]
    retinue("stop", id)
    assert result(front, id)["kind"] == "abandoned"
    eventually(lambda: not query(LEFT))


def test_a_worker_keeps_a_tree_from_one_child_to_the_next(front, workers, provider):
    workers.start()
    workers.start("--queue", "gpu")
    team(front, "lead", lead=["child"])
    script = str(Path(support.__file__).with_name("mcp_server.py"))
    served = {"name": "own", "command": sys.executable, "args": [script, "own"]}
    ok(front.api.post("/mcp-servers", json=served))
    change(front, "child", queue="gpu", mcp_servers=["own"])
    provider.script = {
        "lead": [*[call("spawn_child", task="Go.")] * 3, "Done."],
        "child": lambda seen: seen.results[0] if seen.steps else call("who"),
    }
    started = front.api.post("/operations/start-session", json={"target": "team", "prompt": "Go."})
    assert result(front, ok(started)["session_id"])["output"] == "Done."
    [answer] = {seen.results[0] for seen in provider.asked("child") if seen.steps}
    eventually(lambda: not Path(f"/proc/{int(answer.removeprefix('own '))}").exists())


def test_sigterm_hands_turns_over_without_waiting_for_a_heartbeat(workers, provider, monkeypatch):
    monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "3600")
    [first] = workers.start()
    provider.script = {"lead": [call("spawn_child", task="Go."), "Done."], "child": [never, "Hi."]}
    with Server("--no-worker") as front:
        team(front, "lead", lead=["child"])
        id = begin(front)
        eventually(lambda: provider.asked("child"))
        workers.start()
        first.terminate()
        assert first.wait(60) == 0
        assert result(front, id)["output"] == "Done."
    assert [len(provider.asked(name)) for name in ("lead", "child")] == [2, 2]


def test_a_paused_worker_starts_no_tool_after_a_takeover(workers, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "2")
    noted = WHERE.replace("return", 'open("ran", "a").write(f"{os.getpid()}\\n")\n    return')
    write(tmp_path, {"here.py": noted})
    [paused] = workers.start("--import", "here")
    frozen = threading.Event()

    async def once_frozen(_):
        await asyncio.to_thread(frozen.wait, 60)
        return call("where")

    provider.script["lead"] = [once_frozen, call("where"), never]
    with Server("--no-worker") as front:
        team(front, "lead")
        change(front, "lead", tools=["here:where"])
        id = begin(front)
        eventually(lambda: provider.requests)
        paused.send_signal(signal.SIGSTOP)
        frozen.set()
        [successor] = workers.start("--import", "here")
        eventually(lambda: len(provider.requests) == 3)
        stored = query("SELECT count(*) FROM events")
        paused.send_signal(signal.SIGCONT)

        provider.script["lead"] = ["Back."]
        eventually(lambda: len(query(RECENT)) == 3)
        assert query("SELECT count(*) FROM events") == stored
        successor.terminate()
        assert result(front, id)["output"] == "Back."
    assert (tmp_path / "ran").read_text() == f"{successor.pid}\n"


RECENT = "SELECT id FROM workers WHERE last_heartbeat > now() - interval '2 s'"


def test_a_budget_holds_across_workers(front, workers, provider):
    workers.start(count=2)
    team(front, "lead", lead=["child"])
    change(front, "lead", limits={"tokens": 5000, "fanout": 4})
    change(front, "child", tools=["manage_tasks"])
    provider.script = {
        "lead": [[call("spawn_child", task=f"Task {n}.") for n in range(30)]],
        "child": lambda _: call("manage_tasks", action="list"),
    }
    assert result(front, begin(front))["kind"] == "limit-reached"
    [(spent,)] = query("SELECT max(tokens) FROM meters")
    [(largest,)] = query(
        "SELECT max((body::jsonb #>> '{usage,input_tokens}')::int) + 10 FROM events"
    )
    assert 5000 - largest < spent < 5000 * 1.2


def test_a_barrier_times_out_though_no_worker_holds_its_tree(front, workers, provider, tmp_path):
    script = """
    if [ "$RETINUE_TURN" = 1 ]; then
      retinue job run --agent idler Idle. --group g
      retinue session return --await --until-group g --barrier-timeout 2 Waiting.
    else
      retinue session return --finish Woken.
    fi"""
    workers.start()
    team(front, "lead", lead=["idler"])
    change(front, "lead", engine="command", model=None, command=["sh", "-ec", script])
    change(front, "idler", queue="nobody")
    assert result(front, begin(front))["output"] == "Woken."
    eventually(lambda: not query(LEFT))


def test_a_command_whose_worker_dies_hangs_up(workers, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "2")
    [first] = workers.start()
    with Server("--no-worker") as front:
        team(front, "lead")
        command = ["sh", "-c", "echo once >> runs; sleep 100"]
        change(front, "lead", engine="command", model=None, command=command)
        id = begin(front)
        eventually((tmp_path / "runs").exists)
        first.kill()
        eventually(lambda: no_worker(id))
        workers.start()
        assert result(front, id)["kind"] == "hangup"
    assert (tmp_path / "runs").read_text() == "once\n"


def test_a_workflow_keeps_the_agents_that_it_makes_on_its_worker(
    front, workers, provider, tmp_path
):
    flow = """
from retinue import Agent, workflow
from retinue.testing import ScriptedModel

@workflow
async def flow(ctx, task):
    inner = Agent("inner", model=ScriptedModel(lambda request: "Inner."))
    return " ".join(each.output for each in await ctx.map(inner, ["a", "b", "c", "d"]))
"""
    write(tmp_path, {"flows.py": flow})
    workers.start("--import", "flows", count=2)
    team(front, "lead")
    definitions = {
        "workflows": [{"name": "flow", "function": "flows:flow"}],
        "teams": [
            {"name": "team", "entry_agent": "lead", "relations": [{"from": "lead", "to": "flow"}]}
        ],
    }
    ok(front.api.post("/config/import", json=definitions))
    provider.script["lead"] = [call("spawn_flow", task="Go."), lambda seen: seen.results[0]]
    assert result(front, begin(front))["output"] == "Inner. Inner. Inner. Inner."


async def test_a_library_tree_stays_in_its_process(workers):
    await asyncio.to_thread(workers.start, count=3)  # which race to create the tables
    child = Agent("child", model=ScriptedModel(["Mine."]))
    model = ScriptedModel([call("spawn_child", task="Go."), "Done."])
    async with Runtime() as runtime:
        result = await runtime.run(Agent("lead", model=model, delegates=[child]), "Go.")
    assert result.output == "Done."
    assert query("SELECT is_called FROM procrastinate_jobs_id_seq") == [(False,)]


def test_a_server_refuses_what_only_it_could_run_and_cannot(provider):
    with Server() as alone:
        team(alone, "lead")
        change(alone, "lead", tools=["nowhere:tool"])
        response = alone.api.post("/teams/team/chat", json={"message": "Go."})
        assert "nowhere:tool" in refused(response, 422)


def test_a_process_with_another_key_or_a_bad_setting_is_refused(workers, monkeypatch):
    workers.start()
    other = os.environ | {"RETINUE_ENCRYPTION_KEY": Fernet.generate_key().decode()}
    assert "RETINUE_ENCRYPTION_KEY" in retinue("worker", env=other, code=1).stderr
    assert 'cannot import "nothing"' in retinue("worker", "--import", "nothing", code=2).stderr
    assert "once for each" in retinue("worker", "--queue", "a,b", code=2).stderr
    monkeypatch.delenv("RETINUE_DATABASE_URL")
    assert "need PostgreSQL" in retinue("worker", code=2).stderr


HOLD = '''
import ctypes
from retinue import tool

@tool(idempotent=True)
def hold() -> str:
    """Keep the interpreter lock for a while."""
    ctypes.PyDLL(None).sleep(4)
    return "held"
'''


def test_a_tool_that_holds_the_interpreter_lock_finishes(workers, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "1")
    write(tmp_path, {"slow.py": HOLD})
    workers.start("--import", "slow.py", count=2)
    provider.script["lead"] = lambda seen: seen.results[0] if seen.results else call("hold")
    with Server("--no-worker", "--import", "slow.py") as front:
        team(front, "lead")
        change(front, "lead", tools=["slow:hold"])
        assert result(front, begin(front))["output"] == "held"
