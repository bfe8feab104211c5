"""Running again from the command line and over HTTP, on workers, and across crashes."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from support.console import define
from support.programs import retinue, retinue_json, spawn
from support.server import ok
from support.trees import assert_sound
from support.workers import Workers

from retinue import Runtime
from retinue.testing import call

TEAM = """
agents:
  - {name: lead, model: "openai-chat:lead"}
  - {name: leaf, model: "anthropic:leaf", tools: [TOOL]}
  - {name: writer, model: "openai:writer", system_prompt: PROMPT}
teams:
  - name: team
    entry_agent: lead
    relations: [{from: lead, to: leaf}, {from: lead, to: writer}]
"""
EFFECTS = """
def act(action: str) -> str:
    with open("effects.log", "a") as log:
        print(action, file=log)
    return "acted"
"""


def team(prompt, tool="effects:act"):
    return TEAM.replace("PROMPT", prompt).replace("TOOL", f'"{tool}"')


@pytest.fixture(autouse=True)
def script(provider):
    def reply(seen):
        if seen.model == "writer":
            return f"{seen.system} {seen.said[-1]}"
        if seen.model == "leaf":
            is_done = seen.steps == 3
            return f"#{len(provider.requests)}" if is_done else call(seen.tools[0], action="list")
        if not seen.steps:
            return [call("spawn_leaf", task="Act.") for _ in range(8)]
        return call("spawn_writer", task="Sum up.") if seen.steps == 1 else " ".join(seen.results)

    provider.script = dict.fromkeys(("lead", "leaf", "writer"), reply)
    Path("effects.py").write_text(EFFECTS)
    Path("team.yaml").write_text(team("Write."))


def sent_since(provider, count):
    return [seen.model for seen in provider.requests[count:]]


def test_the_command_line(provider):
    first = retinue_json("run", "team.yaml", "Go.", "--id", "first")
    count = len(provider.requests)
    retinue("record", "first", "run.yaml")
    Path("team.yaml").write_text(team("Rhyme."))
    second = retinue("run", "team.yaml", "Go.", "--reuse", "first", "--id", "second")
    assert second.stdout.strip() == first["output"].replace("Write.", "Rhyme.")
    assert "reused 34 of 36 requests" in second.stderr
    assert sent_since(provider, count) == ["writer", "lead"]
    assert retinue("tree", "second").stdout.count(" reused ") == 8
    assert (
        json.loads(retinue("inspect", "second", "--request", 3).stdout)
        == provider.requests[-1].body
    )
    assert "reused" in retinue("inspect", "second", "--requests").stdout.splitlines()[1]

    compared = retinue("compare", "first", "second").stdout
    assert "They first part at request 1 of writer" in compared
    assert "-    Write.\n+    Rhyme." in compared
    failed = retinue("run", "team.yaml", "Go.", "--replay", "run.yaml", code=1)
    assert "-    Write.\n+    Rhyme." in failed.stderr

    writer = retinue_json("tree", "first")[-1]["id"]
    fork = retinue("fork", writer, "--step", 1, "--target", "team.yaml", "--message", "Again.")
    assert fork.stdout.strip() == first["output"].replace("Write. Sum up.", "Rhyme. Again.")
    assert sent_since(provider, count) == ["writer", "lead"] * 2
    assert len(Path("effects.log").read_text().split()) == 24


def test_tokens_reuse_only_what_they_may_read(server, provider):
    define(server, team("Write.", "manage_tasks"))
    ada, bob = (server.token("chat", user=user) for user in ("ada", "bob"))
    operator = server.token("sessions:write")

    def do(token, name, **data):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return server.api.post(f"/operations/{name}", json=data, headers=headers)

    def run(token, operation="start-session", **data):
        given = {"target": "team", "prompt": "Go."} if operation == "start-session" else {}
        started = do(token, operation, **given | data)
        if started.status_code != 200:
            return started.status_code
        return do(token, "wait", id=started.json()["session_id"]).json()

    first = run(ada)
    id, count = first["session_id"], len(provider.requests)
    assert run(ada, reuse=id)["output"] == first["output"]
    assert run(bob, reuse=id) == 404 and run(operator, reuse=id) == 403
    recording = do(None, "get-recording", id=id).json()["text"]
    assert run(ada, recording=recording) == run(operator, recording=recording) == 403
    assert run(None, recording=recording)["output"] == first["output"]
    assert run(ada, "fork", session=id, step=3, model="openai:writer") == 403
    assert run(ada, "fork", session=id, step=3, target="writer") == 403
    assert sent_since(provider, count) == []

    writer = do(ada, "get-tree", id=id).json()[-1]["id"]
    define(server, team("Rhyme.", "manage_tasks"))
    fork = run(operator, "fork", session=writer, step=1, target="writer")
    assert fork["output"] == first["output"].replace("Write.", "Rhyme.")
    assert do(ada, "get-session", id=fork["session_id"]).json()["user"] == "ada"


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_workers_never_take_one_reply_twice(server, provider, database, tmp_path):
    def run(prompt, **data):
        given = {"target": "team", "prompt": prompt} | data
        id = server.api.post("/operations/start-session", json=given).json()["session_id"]
        return server.api.post("/operations/wait", json={"id": id}).json()

    define(server, team("Write.", "manage_tasks"))
    with Workers(tmp_path) as workers:
        workers.start(count=2)
        first = run("Go.")
        count = len(provider.requests)
        assert run("Go.", reuse=first["session_id"])["output"] == first["output"]
        assert sent_since(provider, count) == []
        other = run("Go on.", reuse=first["session_id"])
    assert sent_since(provider, count) == ["lead"] * 3
    assert Counter(other["output"].split()) == Counter(first["output"].split())


KILLER = """
import os, signal
from retinue import Middleware

class Killer(Middleware):
    async def around_model(self, ctx, request, proceed):
        return await self.around_tool(ctx, request, proceed)

    async def around_tool(self, ctx, call, proceed):
        result = await proceed(call)
        os.environ["FUSE"] = str(int(os.environ.get("FUSE", "-1")) - 1)
        if os.environ["FUSE"] == "0":
            os.kill(os.getpid(), signal.SIGKILL)
        return result

killer = Killer()
"""


async def test_a_rerun_that_is_killed_again_and_again_repeats_nothing(provider, database):
    def run(*options, fuse=-1):
        process = spawn(
            "run", "team.yaml", "Go.", "--json", *options, env=os.environ | {"FUSE": str(fuse)}
        )
        output, errors = process.communicate()
        assert process.returncode == (-signal.SIGKILL if fuse > 0 else os.EX_OK), errors
        return output and json.loads(output)

    def write(prompt):
        guarded = team(prompt).replace(
            "{name: lead,", '{name: lead, middleware: ["killer:killer"],'
        )
        Path("team.yaml").write_text(guarded)

    Path("killer.py").write_text(KILLER)
    write("Write.")
    first = run("--id", "first")
    write("Rhyme.")
    count, options = len(provider.requests), ("--reuse", "first", "--id", "second")
    for fuse in (1, 13, 20, 9, 17):
        run(*options, fuse=fuse)
    second = run(*options)
    assert second["output"] == first["output"].replace("Write.", "Rhyme.")
    assert (second["usage"]["reused"], sent_since(provider, count)) == (34, ["writer", "lead"])
    assert len(Path("effects.log").read_text().split()) == 24
    async with Runtime() as runtime:
        await assert_sound(runtime.session("second"))


def test_a_failed_replay_and_a_file_given_to_reuse_say_what_to_do():
    retinue("run", "team.yaml", "Go.", "--id", "first")
    retinue("record", "first", "run.yaml")
    failed = retinue("run", "team.yaml", "Stop.", "--replay", "run.yaml", code=1).stderr
    assert "record it again" in failed and "resume" not in failed
    mistaken = retinue("run", "team.yaml", "Go.", "--reuse", "run.yaml", code=2).stderr
    assert "--replay FILE" in mistaken and "Recording(FILE)" in mistaken


def test_regenerating_a_message_repeats_no_call_at_any_depth(server, provider):
    def reply(seen):
        if seen.steps % 2:
            return f"Done #{len(provider.requests)}."
        return call("spawn_leaf", task="Act.") if seen.model == "lead" else call("act", action="a")

    def say(key, **fields):
        message = {"id": key, "role": "user", "parts": [{"type": "text", "text": "Go."}]}
        url = f"/sessions/{id}/ai-stream"
        assert "Done #" in server.api.post(url, json={"messages": [message]} | fields).text
        return len(Path("effects.log").read_text().split())

    provider.script = dict.fromkeys(("lead", "leaf"), reply)
    retinue("apply", "team.yaml")
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    assert say("a") == say("a", trigger="regenerate-message") == say("a", messageId="a") == 1
    note, task = provider.asked("lead")[-1].said
    assert "still stands" in note and note.count("spawn_leaf") == 1 and task == "Go."
    answers = [m["content"] for m in ok(server.api.get(f"/sessions/{id}/messages"))]
    assert answers[-1] == "Done #12." and "Done #4." not in answers
    assert "Done #4." in retinue("inspect", id).stdout
    assert say("b") == 2

    newest = ok(server.api.get(f"/sessions/{id}"))["id"]
    fork = ok(server.api.post("/operations/fork", json={"session": newest, "step": 4}))
    server.api.get(f"/sessions/{fork['session_id']}/events?until=quiet")
    usage = ok(server.api.get(f"/sessions/{fork['session_id']}"))["total"]
    assert (usage["requests"], usage["reused"]) == (1, 7)
    assert Path("effects.log").read_text() == "a\na\n"
