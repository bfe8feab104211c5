"""The starter team and the three larger examples, run as a user would."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.paths import ROOT
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import never

from retinue import Agent, Runtime
from retinue.cli.diagnosis import diagnose
from retinue.testing import call

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def default_model(provider, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")


def test_init_writes_a_team_that_runs_and_doctor_says_what_is_missing(provider, monkeypatch):
    retinue("init")
    assert "File exists" in retinue("init", code=2).stderr
    provider.script["m"] = [
        call("spawn_researcher", task="Why?"),
        "Scattering.",
        lambda s: s.results[0],
    ]
    assert retinue("run", "team.yaml", "Why is the sky blue?").stdout == "Scattering.\n"
    healthy = retinue("doctor").stdout
    assert "use openai:m" in healthy and provider.environ["OPENAI_API_KEY"] not in healthy
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(extras) <= {line.split()[1] for line in healthy.splitlines()}
    monkeypatch.delenv("OPENAI_API_KEY")
    (problem,) = (each for each in retinue_json("doctor", code=1) if each["status"] == "problem")
    assert "Set OPENAI_API_KEY" in problem["detail"]


async def test_doctor_asks_for_a_default_model_only_if_an_agent_may_need_one(monkeypatch):
    monkeypatch.delenv("RETINUE_MODEL")
    monkeypatch.setitem(sys.modules, "mistralrs", None)  # as without the local extra

    async def statuses(*agents):
        async with Runtime() as runtime:
            for agent in agents:
                await runtime.save(agent)
        return [each.status for each in await diagnose() if each.subject == "model"]

    assert await statuses() == ["problem"]
    assert await statuses(Agent("named", model="openai:m")) == ["absent"]
    assert await statuses(Agent("bare")) == ["problem"]


def test_a_repository_is_reviewed_in_parallel_with_one_report(provider):
    for name in ("a.py", "b.py", "c.txt"):
        Path(name).write_text(f"content of {name}")
    subprocess.run("git init -q && git add .", shell=True, check=True)

    def reply(seen):
        if "Merge" in seen.system:
            return seen.task
        return seen.results[0] if seen.steps else call("read_file", path=seen.task.split()[1])

    provider.script["m"] = reply
    report = retinue("run", f"{EXAMPLES}/review/review.py:review", "*.py").stdout
    assert "content of a.py" in report and "content of b.py" in report and "c.txt" not in report


def test_a_refund_waits_for_approval(provider):
    provider.script["m"] = [call("refund", order="A-1001"), lambda seen: seen.results[0]]
    waiting = retinue_json("run", EXAMPLES / "support/desk.yaml", "Please refund A-1001.", code=124)
    retinue("approve", waiting["interactions"][0]["interaction_id"])
    assert retinue("resume", waiting["session_id"]).stdout.startswith("Refunded $49.00")


def test_a_batch_that_is_killed_halfway_repeats_no_finished_item(provider):
    Path("messages.txt").write_text("".join(f"message {n}\n" for n in range(100)))
    label = '{"topic": "bug"}'
    provider.script["m"] = lambda seen: label if int(seen.task.split()[1]) < 50 else never(seen)
    command = ("run", f"{EXAMPLES}/batch/classify.py:classify", "messages.txt", "--id", "january")
    process = spawn(*command, stderr=subprocess.DEVNULL)
    eventually(lambda: len(provider.requests) == 50 + 16)
    process.kill()
    process.wait()
    provider.requests.clear()
    provider.script["m"] = lambda _: label
    rows = [json.loads(line) for line in retinue("resume", "january").stdout.splitlines()]
    assert rows == [{"message": f"message {n}", "topic": "bug"} for n in range(100)]
    assert sorted(int(seen.task.split()[1]) for seen in provider.requests) == list(range(50, 100))
