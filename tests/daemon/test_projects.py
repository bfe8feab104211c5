"""Two projects on one machine keep apart, and each dispatch runs the code that is on disk."""

import os
import signal
import time
from pathlib import Path

import pytest
from support.dispatching import appears, ask, begin, has_ended, job, until
from support.programs import eventually, retinue, retinue_json
from support.provider import Events, responses_events
from support.scripts import write

from retinue.testing import call

TOOL = """
import os, pathlib, time
from retinue import Agent, tool

@tool(idempotent=True)
def where() -> str:
    "Say where this runs."
    import helper
    pathlib.Path("pid").write_text(str(os.getpid()))
    while os.path.exists("hold") and os.environ.get("STAGE") != "free":
        time.sleep(0.05)
    return f"{helper.NAME} {os.path.basename(os.getcwd())} {os.environ.get('STAGE')}"

lead = Agent("lead", model="openai:m", tools=[where])
"""


@pytest.fixture
def projects(tmp_path, provider):
    provider.script["m"] = lambda seen: seen.results[-1] if seen.steps else call("where")
    team = "agents: [{name: lead, model: 'openai:m', tools: ['tools:where']}]"
    files = {"team.yaml": team, "tools.py": TOOL}
    return [write(tmp_path / name, files | {"helper.py": f"NAME = '{name}'"}) for name in "ab"]


def inside(folder, **variables):
    return {"cwd": folder, "env": os.environ | variables}


def test_each_dispatch_runs_its_own_projects_code_as_it_is_now_in_its_environment(projects):
    a, b = projects
    assert ask("team.yaml", "Go.", **inside(a, STAGE="test")) == "a a test"
    first = (a / "pid").read_text()
    assert ask("team.yaml", "Go.", **inside(b)) == "b b None"
    assert ask("team.yaml", "Go.", **inside(a, STAGE="test")) == "a a test"
    assert (a / "pid").read_text() == first
    write(a, {"helper.py": "NAME = 'edited'"})
    assert ask("team.yaml", "Go.", **inside(a, STAGE="test")) == "edited a test"
    id = job("--agent", "tools:lead", "Go.", **inside(b, STAGE="live"))
    assert retinue("job", "wait", id).stdout == "b b live\n"
    assert retinue_json("definitions") == []
    assert [len(retinue_json("list", "--here", cwd=each)) for each in (a, b, a.parent)] == [3, 2, 5]
    retinue("daemon", "stop")
    assert has_ended((b / "pid").read_text())


def test_a_file_that_a_module_read_as_it_loaded_is_read_again_once_it_is_edited(projects):
    a, _ = projects
    write(a, {"helper.py": "NAME = open('name.txt').read()", "name.txt": "first"})
    assert ask("team.yaml", "Go.", cwd=a) == "first a None"
    pid = (a / "pid").read_text()
    assert ask("team.yaml", "Go.", cwd=a) == "first a None" and (a / "pid").read_text() == pid
    write(a, {"name.txt": "second"})
    assert ask("team.yaml", "Go.", cwd=a) == "second a None"


def test_a_killed_projects_tree_goes_on_in_its_own_environment(projects):
    a, _ = projects
    (a / "hold").touch()
    id = begin("team.yaml", "Go.", **inside(a, STAGE="test"))
    os.kill(pid := int(appears(a / "pid")), signal.SIGKILL)
    eventually(lambda: has_ended(pid))
    (a / "hold").unlink()
    assert retinue("wait", id).stdout == "a a test\n"


def test_each_job_of_a_busy_group_has_its_own_code_and_variables(projects, database):
    a, b = projects
    (a / "hold").touch()
    for folder in projects:
        job(until("done"), "--group", "g", "--limit", "fanout=3", cwd=folder)
    given = ("Go.", "--group", "g")
    held = job("--agent", "tools:lead", *given, **inside(a, STAGE="held"))
    pid = int(appears(a / "pid"))
    write(a, {"helper.py": "NAME = 'edited'"})
    for folder, expected in ((a, "edited a free\n"), (b, "b b free\n")):
        id = job("--agent", "team.yaml", *given, **inside(folder, STAGE="free"))
        assert retinue("job", "wait", id).stdout == expected
    job(until("done"), "--group", "g", cwd=a)
    queued = job("--agent", "team.yaml", *given, **inside(a, STAGE="free"))
    assert retinue_json("job", "list", cwd=a)[-1]["state"] == "queued"
    os.kill(pid, signal.SIGKILL)
    (a / "hold").unlink()
    assert retinue("job", "wait", held).stdout == "edited a held\n"
    assert retinue("job", "wait", queued).stdout == "edited a free\n"
    (a / "done").touch()
    assert "g: 5 done." in retinue("job", "wait", "--group", "g", cwd=a).stderr


def test_the_time_that_a_job_had_no_process_is_not_working_time(projects, server):
    a, _ = projects
    (a / "hold").touch()
    with (a / "team.yaml").open("a") as file:
        file.write("\norchestrations: [{name: steps, strategy: sequential, participants: [lead]}]")
    id = job("--agent", "team.yaml", "Go.", "--group", "g", cwd=a)
    pid = int(appears(a / "pid"))
    held = time.time()
    retinue("job", "wait", job("true", "--group", "g", cwd=a))  # the group goes on meanwhile
    os.kill(pid, signal.SIGKILL)
    lost = time.time() - held
    (a / "hold").unlink()
    retinue("job", "wait", id)
    run = server.api.post("/operations/get-run", json={"id": id}).json()
    assert 0 < run["duration_ms"] / 1000 < run["ended_at"] - run["started_at"] - lost


def test_jobs_in_several_processes_share_their_groups_budget(projects, provider):
    a, _ = projects
    (a / "hold").touch()
    provider.script["costly"] = [Events(responses_events("Spent.", [], 5000))]
    held = job("--agent", "team.yaml", "Go.", "--limit", "tokens=5000", cwd=a)
    appears(a / "pid")
    given = ("--agent", "team.yaml", "Go.", "--model", "openai:costly")
    costly = job(*given, **inside(a, STAGE="other"))
    retinue("job", "wait", costly)
    (a / "hold").unlink()
    assert "tokens limit" in retinue("job", "wait", held, code=8).stderr


def test_names_and_ids_of_another_folder_are_not_taken_over_unasked(projects):
    a, b = projects
    retinue("apply", "team.yaml", cwd=a)
    assert f'the agent "lead", from {a}' in retinue("apply", "team.yaml", cwd=b, code=2).stderr
    retinue("apply", "a/team.yaml")
    assert ask("lead", "Go.", "--id", "nightly", cwd=a) == "a a None"
    for command in (("request", "lead"), ("run", "team.yaml")):
        refusal = retinue(*command, "Go.", "--id", "nightly", cwd=b, code=2).stderr
        assert f"used in another folder, {a}" in refusal
    retinue("apply", "team.yaml", "--replace", cwd=b)
    assert ask("lead", "Go.", cwd=a) == "b a None"
    assert [(each["name"], each["origin"]) for each in retinue_json("definitions")] == [
        ("lead", str(b))
    ]
    assert 'Did you mean "lead"' in retinue("definitions", "remove", "leed", code=2).stderr
    retinue("definitions", "remove", "lead")
    assert "Nothing is saved" in retinue("definitions").stderr


def test_a_files_faults_name_their_line_and_a_session_runs_no_file():
    Path("bad.yaml").write_text("agents:\n  - {name: a, modle: x}\n")
    assert "bad.yaml:2" in retinue("request", "bad.yaml", "Go.", code=2).stderr
    Path("two.yaml").write_text("agents: [{name: a}, {name: sh, engine: command, command: [sh]}]")
    script = "retinue request two.yaml Go 2>&1 | retinue session return --finish -"
    assert "Only a person" in ask("two.yaml", script, "--target", "sh")
