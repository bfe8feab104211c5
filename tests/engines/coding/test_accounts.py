"""Accounts, their quotas, and the program's own terminal interface."""

import asyncio
import json
import os
import pty
import select
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from aiohttp import web
from support.coding import coder, mcp
from support.programs import RETINUE, eventually, retinue, retinue_json
from support.programs_provider import answer
from support.provider import KEY
from support.trees import assert_sound

from retinue import Runtime, TurnFailed
from retinue.errors import DefinitionError

SUBSCRIPTION = {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up"}


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


def add(engine, *names):
    for name in names:
        retinue("auth", "add", name, "--engine", engine, "--api-key", "-", input=f"key-of-{name}\n")


def quota(engine, percent, reset):
    if engine == "codex":
        given = {"used-percent": percent, "window-minutes": 300, "reset-at": reset}
        return {f"x-codex-primary-{name}": str(value) for name, value in given.items()}
    given = {"status": "rejected" if percent == 100 else "allowed", "reset": reset}
    given |= {
        "representative-claim": "five_hour",
        "5h-utilization": percent / 100,
        "5h-reset": reset,
    }
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in given.items()}


def limited(engine, reset):
    type = "usage_limit_reached" if engine == "codex" else "rate_limit_error"
    error = {"type": type, "message": "limit", "resets_at": reset}
    return web.json_response(
        {"type": "error", "error": error}, status=429, headers=quota(engine, 100, reset)
    )


async def test_a_named_account_has_its_own_key_and_keeps_its_sessions(
    engine, models, runtime, home
):
    add(engine, "work")
    first = await runtime.run(coder(engine), "hello", account="work")
    await runtime.run(coder(engine), "again", session=first.session_id)
    assert [request.key for request in models.requests] == ["key-of-work"] * 2
    assert not Path.home().joinpath(f".{engine}").exists()
    assert retinue_json("inspect", first.session_id)["account"] == "work"
    assert "key-of-work" not in "".join(
        path.read_text() for path in home.glob("accounts/*/*/*.json")
    )
    with pytest.raises(DefinitionError, match='no account "wrok". Did you mean "work"'):
        await runtime.run(coder(engine), "hello", account="wrok")
    with pytest.raises(TurnFailed, match='kept in the account "work"'):
        await runtime.run(coder(engine), "again", session=first.session_id, account="default")


def test_adding_listing_and_removing_accounts():
    add("codex", "work")
    assert (
        "has an account"
        in retinue("auth", "add", "work", "--engine", "codex", "--home", ".", code=2).stderr
    )
    assert (
        "cannot name"
        in retinue("auth", "add", "../x", "--engine", "codex", "--home", ".", code=2).stderr
    )
    assert ["codex", "work", "unknown", "never"] in map(
        str.split, retinue("auth", "usage").stdout.splitlines()
    )
    retinue("auth", "remove", "work", "--engine", "codex")
    assert [row["name"] for row in retinue_json("auth", "list")] == ["default", "default"]


async def test_a_key_that_merely_exists_does_not_replace_a_login(models, runtime):
    login = {"accessToken": "sk-ant-oat01-made-up", "expiresAt": 4e12, "scopes": ["user:inference"]}
    Path.home().joinpath(".claude").mkdir()
    Path.home().joinpath(".claude/.credentials.json").write_text(
        json.dumps({"claudeAiOauth": login})
    )
    await runtime.run("claude", "hello")
    assert [request.key for request in models.requests] == ["sk-ant-oat01-made-up"]


async def test_auto_spreads_evenly_and_then_by_remaining_quota(models, runtime):
    add("codex", "a", "b")
    reset = int(time.time()) + 3600

    def report(asked):
        models.headers = quota("codex", {"key-of-a": 90, "key-of-b": 20}[asked.key], reset)
        return "done"

    async def keys(task, count):
        await asyncio.gather(*(runtime.run("codex", task, account="auto") for _ in range(count)))
        return Counter(request.key[-1] for request in models.requests[-count:])

    models.script = {"report": [report]}
    assert await keys("@@report", 1) + await keys("@@report", 1) == {"a": 1, "b": 1}
    assert await keys("plain", 3) == {"b": 3}
    [window] = next(row for row in retinue_json("auth", "usage") if row["name"] == "a")["windows"]
    assert (window["name"], window["used_percent"], window["resets_at"]) == ("5h", 90, reset)
    assert window["age_seconds"] < 120


async def test_auto_passes_over_an_account_at_its_limit(models, runtime):
    add("codex", "a", "b")

    def spent(asked):
        return limited("codex", int(time.time()) + 3600) if asked.key == "key-of-a" else "done"

    models.script = {"go": [spent]}
    result = await runtime.run("codex", "@@go", account="auto", timeout=60)
    assert retinue_json("inspect", result.session_id)["account"] == "b"


async def test_a_job_waits_out_a_usage_limit(engine, models, runtime):
    resets = []

    def step(asked):
        resets.append(resets[0] if resets else int(time.time()) + 2)
        return (
            limited(engine, resets[0]) if len(resets) == 1 else f"done {time.time() >= resets[0]}"
        )

    models.script = {"go": [mcp(engine, "none", "such"), step]}
    result = await runtime.run(coder(engine, env=SUBSCRIPTION), "@@go", timeout=90)
    assert result.output == "done True"
    events = await assert_sound(runtime.session(result.session_id))
    assert any("usage limit. Waiting until" in e.event.text for e in events if e.type == "log")
    usage = next(row for row in retinue_json("auth", "usage") if row["engine"] == engine)
    assert [window["name"] for window in usage["windows"]] == ["5h"]


@contextmanager
def terminal(*args):
    ours, theirs = pty.openpty()
    size = ["sh", "-c", 'stty rows 40 cols 120; exec "$@"', "sh"]
    env = os.environ | {"TERM": "xterm-256color"}
    process = subprocess.Popen(
        ["setsid", "-c", *size, *RETINUE, *args],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=env,
    )
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(data := os.read(ours, 2**16))
            if b"\x1b[6n" in data:  # where is the cursor?
                os.write(ours, b"\x1b[1;1R")
        assert process.poll() is None or text in screen, screen[-2000:]
        return text in screen

    try:
        yield process, shows, lambda keys: os.write(ours, keys)
    finally:
        print(screen[-3000:].decode(errors="replace"))
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_launch_opens_the_program_as_a_root_that_delegates(engine, models, tmp_path):
    own = Path.home() / "own"
    own.mkdir()
    trusted = {
        "projects": {str(tmp_path): {"hasTrustDialogAccepted": True}},
        "hasCompletedOnboarding": True,
    }
    (own / ".claude.json").write_text(
        json.dumps(trusted | {"customApiKeyResponses": {"approved": [KEY[-20:]]}})
    )
    (own / "config.toml").write_text(f'[projects."{tmp_path}"]\ntrust_level = "trusted"\n')
    retinue("auth", "add", "mine", "--engine", engine, "--api-key", KEY, "--home", own)
    add(engine, "spare")
    Path("team.yaml").write_text(f"""
agents: [{{name: lead, engine: {engine}}}, {{name: helper, model: "openai:helper"}}]
teams: [{{name: team, entry_agent: lead, relations: [{{from: lead, to: helper}}]}}]
""")
    models.script = {
        "go": [mcp(engine, "retinue", "spawn_helper", task="@@help"), answer],
        "help": ["HELPED"],
    }
    with terminal("launch", "team.yaml", "@@go", "--account", "mine") as (process, shows, press):
        eventually(lambda: shows(b"HELPED"))
        [root] = retinue_json("list")
        assert retinue_json("inspect", root["id"])["account"] == "mine"
        assert [view["agent"] for view in retinue_json("tree", root["id"])] == ["lead", "helper"]

        async def jobs():
            async with Runtime() as runtime:
                for _ in range(2):
                    await runtime.run(engine, "@@job", account="auto")

        asyncio.run(jobs())
        assert {request.key for request in models.asked("job")} == {"key-of-spare"}
        eventually(lambda: not press(b"\x04") or time.sleep(0.2) or shows(b"ended the interactive"))
        assert process.wait(60) == 0
    assert retinue_json("list")[-1]["outcome"] == "result"


def test_launch_needs_a_terminal():
    assert "needs a terminal" in retinue("launch", "claude", code=2).stderr
