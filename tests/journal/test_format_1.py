"""Stores that the release of format 1 really wrote, opened by this one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT
from support.programs import eventually, need, retinue, retinue_json
from support.provider import never
from support.server import Server, ok, refused, sent, team

from retinue import Refused, Runtime, TurnFailed
from retinue.testing import call

RELEASE = "871659f"
KEY = "sk-made-up-saved-key"
SAVED = """
models: [{name: saved, model: "openai-chat:whose", api_key: %s, base_url: "%s/v1"}]
agents:
  - {name: front, model: saved}
  - {name: gated, model: "openai-chat:gated", tools: [manage_tasks], confirm_before: [manage_tasks]}
teams: [{name: team, entry_agent: front}]
"""
KILL_AT = """
import importlib, os, signal, sys
from retinue.cli import main
store = importlib.import_module("retinue.journal.migrations.0002.2_values")._Store
setattr(store, sys.argv.pop(1), lambda _: os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "src"], capture_output=True)
    need(archive.stdout, f"the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


@pytest.fixture
def old(old_source, database, provider, monkeypatch):
    """The variables with which a command is the old release's."""
    shutil.copy(Path(__file__).with_name("format_1_app.py"), ".")
    monkeypatch.syspath_prepend(os.getcwd())

    def stepping(*replies):
        return lambda seen: replies[seen.steps] if seen.steps < len(replies) else seen.results[-1]

    provider.script = {
        "echo": lambda seen: f"<{seen.said[-1]}>",
        "whose": lambda seen: seen.headers["Authorization"].split()[1].upper(),
        "desk": stepping(
            [call("spawn_echo", task="Greet"), call("spawn_clerk", task="Pay")], "Paid."
        ),
        "clerk": stepping(call("refund"), "Done."),
        "auditor": stepping(
            [call("ledger"), call("manage_tasks", action="create", title="Count")],
            "Audited.",
            call("manage_tasks", action="list"),
        ),
        "keeper": lambda seen: "Kept." if seen.steps else call("memory_store", text=seen.task),
        "gated": lambda seen: (
            seen.headers["Authorization"][-4:]
            if seen.steps
            else call("manage_tasks", action="list")
        ),
    }
    return os.environ | {"PYTHONPATH": str(old_source)}


def everything(env):
    """What the reading commands say of the store."""

    def read(*words):
        return retinue_json(*words, env=env)

    trees = [read("tree", root["id"]) for root in read("list")]
    return {
        "trees": trees,
        "pending": read("pending"),
        "definitions": read("export"),
        "tokens": read("token", "list"),
        "vaults": read("vault", "list"),
        "memories": [read("memory", "list", "keeper", "--user", user) for user in ("ada", "bob")],
        "passages": read("knowledge", "search", "handbook", "refund"),
    }


def assert_kept(before, after, place=()):
    """Answers may gain fields."""
    if isinstance(before, dict):
        for key in before:
            assert_kept(before[key], after[key], (*place, key))
    elif isinstance(before, list):
        assert len(before) == len(after), place
        for index, pair in enumerate(zip(before, after, strict=True)):
            assert_kept(*pair, (*place, index))
    else:
        assert before == after, place


def save(provider, env):
    Path("saved.yaml").write_text(SAVED % (KEY, provider.url))
    retinue("apply", "saved.yaml", env=env)


async def test_a_programs_store_opens_whole_also_after_killed_migrations(old, provider):
    assert (
        subprocess.run([sys.executable, "format_1_app.py"], env=old).returncode == -signal.SIGKILL
    )
    save(provider, old)
    retinue("token", "create", "--scope", "chat", env=old)
    retinue("vault", "set", "crm", "--host", "127.0.0.1", "--bearer", input="made-up", env=old)
    before = everything(old)
    for step in ("rewrite_turns", "rewrite_events", "name_memories_users"):
        killed = subprocess.run([sys.executable, "-c", KILL_AT, step, "list"])
        assert killed.returncode == -signal.SIGKILL
    assert retinue_json("pending", env=old) == before["pending"]  # it still has format 1

    assert_kept(before, everything(os.environ))
    assert "Upgrade Retinue" in retinue("list", env=old, code=1).stderr

    import format_1_app as app

    asked = len(provider.requests)
    async with Runtime(definitions=app.DEFINITIONS) as runtime:
        published = await runtime.run(app.publish, "a page", id="half-done", images=[app.PICTURE])
        assert published.output == "<review <draft a page> with 1 image>"
        (waiting,) = await runtime.interactions()
        await runtime.respond(waiting, True)
        assert (await runtime.session("waiting").wait()).output == "Paid."
        assert sorted(seen.model for seen in provider.requests[asked:]) == ["clerk", "desk", "echo"]
        assert Path("done.log").read_text() == "saved the draft\nrefund for ada\n"

        with pytest.raises(TurnFailed, match="an older Retinue stored it without all"):
            await runtime.run(app.billing, "all", id="billing", retry=True)

        await runtime.run(app.echo, "Again", session="picture", user="ada")
        sent = json.dumps(provider.requests[-1].messages)
        assert app.PICTURE in sent and "https://example.com/a.png" in sent

        old, new = await runtime.session("picture", user="ada").requests()
        assert "an older Retinue stored this turn" in old.inexact and "Look" in str(old.body)
        assert (new.inexact, new.body) == (None, provider.requests[-1].body)
        with pytest.raises(Refused, match="without its prompts"):
            await runtime.run(app.auditor, "Audit", reuse="audit")

        first = provider.asked("auditor")[-1]
        assert "Count" in (await runtime.run(app.auditor, "More", session="audit")).output
        assert provider.requests[-1].messages[: len(first.messages)] == first.messages
        assert (await runtime.run("front", "Who?")).output == KEY.upper()


def test_the_daemons_jobs_rooms_and_keys_go_on(old, provider):
    save(provider, old)
    own_key = old | {"OPENAI_API_KEY": "sk-made-up-mine"}
    start = ("job", "run", "--group", "night")
    done = retinue(
        *start, "echo printed", "--id", "first", "--limit", "fanout=1", env=old
    ).stdout.strip()
    retinue("job", "wait", done, env=old)
    gated = retinue(*start, "--agent", "gated", "Go", env=own_key).stdout.strip()
    queued = retinue(*start, "echo later", env=old).stdout.strip()
    retinue("room", "post", "news", "Hello", env=old)
    (asked,) = eventually(lambda: retinue_json("pending", env=old))

    refusal = retinue("token", "list", code=1).stderr
    assert (
        f"process {retinue_json('daemon', 'status', env=old)['pid']}" in refusal
        or "a process on" in refusal
    )
    retinue("daemon", "stop", env=old)

    eventually(lambda: retinue("job", "result", done).stdout == "printed\n")
    assert [job["state"] for job in retinue_json("job", "list")] == ["done", "running", "queued"]
    assert retinue(*start, "echo printed", "--id", "first").stdout.strip() == done
    retinue("approve", asked["interaction_id"])
    reports = retinue_json("job", "wait", "--group", "night")
    assert {job["job_id"]: job["output"].strip() for job in reports} == {
        done: "printed",
        gated: "mine",
        queued: "later",
    }
    assert [post["text"] for post in retinue_json("room", "read", "news")] == ["Hello"]


def test_a_servers_tokens_keep_their_own_sessions(old, provider, monkeypatch):
    save(provider, old)
    scopes = ("--scope", "chat", "--scope", "approve")
    mine, theirs = (retinue("token", "create", *scopes, env=old).stdout.strip() for _ in "12")
    message = {"message": "Hi", "stream": False, "client_message_id": "one"}
    new = dict(os.environ)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", old["PYTHONPATH"])
        with Server(admin_token=mine) as server:
            first = ok(server.api.post("/teams/team/chat", json=message))
            transcript = ok(server.api.get(f"/sessions/{first['session_id']}/messages"))
            assert "an older Retinue is" in retinue("list", code=1, env=new).stderr
            remote = old | {"RETINUE_URL": server.url, "RETINUE_TOKEN": mine}
            waiting = retinue_json("request", "gated", "Go", "--id", "job", env=remote, code=124)

    with Server(admin_token=mine) as server:
        path = f"/sessions/{first['session_id']}"
        assert_kept(transcript, ok(server.api.get(f"{path}/messages")))
        refused(server.client(theirs).get(path), 404)
        assert_kept(first, ok(server.api.post("/teams/team/chat", json=message)))
        later = {"content": "More", "client_message_id": "two"}
        for body in (later, later | {"trigger": "regenerate-message"}):
            assert '"outcome":"result"' in server.api.post(f"{path}/ai-stream", json=body).text
        assert ok(server.api.get(path))["reused_from"] == first["session_id"]
        forked = [each["content"] for each in ok(server.api.get(f"{path}/messages"))]
        assert forked[: len(transcript)] == [each["content"] for each in transcript]
        remote = os.environ | {"RETINUE_URL": server.url, "RETINUE_TOKEN": mine}
        retinue("approve", waiting["interactions"][0]["interaction_id"], env=remote)
        again = retinue_json("request", "gated", "Go", "--id", "job", env=remote)
        assert (again["session_id"], again["outcome"]) == (waiting["session_id"], "result")


def test_a_servers_running_tree_goes_on_under_the_new_server(old, provider, monkeypatch):
    """On PostgreSQL its turns were Procrastinate's jobs."""
    provider.script |= {"lead": [call("spawn_child", task="Go."), "Done."], "child": [never, "Hi."]}
    with monkeypatch.context() as patched:
        patched.setenv("PYTHONPATH", old["PYTHONPATH"])
        token = retinue("token", "create", "--scope", "admin").stdout.strip()
        with Server(admin_token=token) as server:
            team(server, "lead", lead=["child"])
            with server.api.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
                id = next(sent(response.iter_lines())).data["session_id"]
            eventually(lambda: provider.asked("child"))
            server.process.kill()
            server.process.wait()
    with Server(admin_token=token) as server:
        events = sent(server.api.get(f"/sessions/{id}/events?until=quiet").text)
        ended = [e.data["outcome"]["output"] for e in events if e.data["type"] == "turn_ended"]
    assert ended == ["Hi.", "Done."]
