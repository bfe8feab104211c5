import json
import os
import pty
import signal
from pathlib import Path

import pytest
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import never

from retinue import DefinitionError, Refused, Runtime
from retinue.testing import call

TEAM = """\
models:
  - {name: fast, model: "openai-chat:m", api_key: "${OPENAI_API_KEY}", price: {input: 1, output: 2}}
agents:
  - name: lead
    model_name: fast
    system: Délègue.
  - {name: researcher, description: Finds facts., enabled: on}
schemas:
  - name: team
    entry_agent: lead
    relations:
      - {from: lead, to: researcher}
"""


@pytest.fixture
def team(provider):
    def reply(seen):
        if not seen.tools:
            return "Found \x1b[2Jit."
        return seen.results[0] if seen.steps else call("spawn_researcher", task="Dig.")

    provider.script["m"] = reply
    Path("team.yaml").write_text(TEAM)
    return "team.yaml"


async def load(text, encoding="utf-8"):
    Path("team.yaml").write_bytes(text.encode(encoding))
    async with Runtime() as runtime:
        return await runtime.load("team.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "to: researcher",
            "to: reseacher",
            'team.yaml:12: no agent named "reseacher". Did you mean "researcher"?',
        ),
        ("system:", "sytem:", 'team.yaml:6: unknown key "sytem". Did you mean "system"?'),
        (
            "model_name: fast",
            "model_name: fats",
            'team.yaml:5: no model named "fats". Did you mean "fast"?',
        ),
        ("to: researcher}", "to: lead}", 'team.yaml:12: "lead" cannot delegate to itself'),
        (
            "to: researcher}",
            "to: researcher}\n      - {from: researcher, to: lead}",
            "team.yaml:13: relations form a cycle",
        ),
        ("name: team", "name: lead", 'team.yaml:9: "lead" is defined twice'),
        ("system: Délègue.", "limits: {steps: 0}", "team.yaml:6: steps: should be greater than 0"),
        ("system: Délègue.", "system: Do this: that", "team.yaml:6: not valid YAML"),
        (
            "system: Délègue.",
            "model_name: fast",
            "team.yaml:6: not valid YAML: found duplicate key",
        ),
        ("system: Délègue.", "tools: ['nowhere:f']", 'team.yaml:6: cannot import "nowhere:f"'),
        ("system: Délègue.", "multiagent: {}", "team.yaml:6: an agent has no roster"),
        ("system: Délègue.", "system: " + "[" * 99 + "]" * 99, "nested deeper than the limit"),
        ("models:", "x-a: &a [*a]\nmodels:", "nested deeper than the limit"),
    ],
)
async def test_a_wrong_file_names_its_line_cause_and_fix(old, new, message):
    with pytest.raises(DefinitionError) as error:
        await load(TEAM.replace(old, new))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEAM, "utf-8-sig"),
        (TEAM, "utf-16"),
        (TEAM.replace("\n", "\r\n"), "utf-8"),
        ("# note\n---\npersonas:\n" + TEAM + "\n\n", "utf-8"),
        (
            "x-base: &base {model_name: fast}\n" + TEAM.replace("model_name: fast", "<<: *base"),
            "utf-8",
        ),
    ],
)
async def test_a_file_as_people_save_it_loads_the_same(text, encoding):
    assert (await load(text, encoding)).to_data() == (await load(TEAM)).to_data()


async def test_relations_hold_only_in_their_own_team(team, provider):
    await load(TEAM + "  - {name: alone, entry_agent: lead}\n")
    async with Runtime() as runtime:
        runtime.load(team)
        await runtime.run("alone", "go")
        assert provider.requests[0].tools == []
        with pytest.raises(Refused, match="several teams. Name one: team, alone"):
            await runtime.run("lead", "go")


def test_run_then_list_tree_and_inspect(team):
    assert "2 agents, 1 team" in retinue("check", team).stdout
    done = retinue("run", team, "-", "--title", "First", input="go")
    assert done.stdout == "Found \x1b[2Jit.\n"
    assert "[researcher] task: Dig." in done.stderr and "\x1b" not in done.stderr
    (root,) = retinue_json("list")
    assert (root["title"], root["state"], root["total"]["requests"]) == ("First", "FINISHED", 3)
    assert root["total"]["usd"] > root["usage"]["usd"] > 0
    assert "└─ researcher" in retinue("tree", root["id"][:6]).stdout
    assert 'calls spawn_researcher {"task": "Dig."}' in retinue("inspect", root["id"]).stdout
    assert 'Did you mean "inspect"' in retinue("inspct", code=2).stderr


def test_a_missing_key_names_its_variable(team, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "OPENAI_API_KEY" in retinue("run", team, "go", code=2).stderr
    assert retinue_json("list") == []


def test_ctrl_c_suspends_and_prints_the_command_that_resumes(team, provider):
    script = provider.script["m"]
    provider.script["m"] = [script, never, script, script]
    process = spawn("run", team, "go")
    eventually(lambda: len(provider.requests) == 2)
    process.send_signal(signal.SIGINT)
    command = process.communicate()[1].splitlines()[-1].split()
    assert process.returncode == 130 and command[:2] == ["retinue", "resume"]
    Path(team).unlink()
    assert retinue_json(*command[1:])["output"].startswith("Found")
    assert len(provider.requests) == 4


def test_stop_from_another_process_ends_the_run(team, provider):
    provider.script["m"] = [provider.script["m"], never]
    process = spawn("run", team, "go", "--id", "mine", "--json")
    eventually(lambda: len(provider.requests) == 2)
    retinue("stop", "mine")
    assert json.loads(process.communicate()[0])["outcome"] == "abandoned"
    assert process.returncode == 5
    assert [view["outcome"] for view in retinue_json("tree", "mine")] == ["abandoned"] * 2


def test_a_capped_run_goes_on_with_a_higher_limit(team, provider):
    capped = retinue_json("run", team, "go", "--limit", "tokens=1", code=8)
    assert not provider.requests
    resumed = retinue_json("resume", capped["session_id"], "--limit", "tokens=100000")
    assert (resumed["turn"], resumed["outcome"]) == (2, "result")


def test_a_python_object_runs_by_its_path(provider):
    Path("mine.py").write_text('from retinue import Agent\nsolo = Agent("solo", model="openai:m")')
    provider.script["m"] = ["hello"]
    assert retinue("run", "mine:solo", "go").stdout == "hello\n"


def test_a_terminal_gets_a_live_tree(team):
    ours, theirs = pty.openpty()
    process = spawn(
        "run", team, "go", stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError):
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 0
    assert all(word in screen.decode() for word in ("└─ researcher", "FINISHED", "TOKENS", "$0.0"))


def test_a_prompt_that_is_not_utf8_is_refused(team):
    assert "not UTF-8" in retinue("run", team, os.fsdecode(b"caf\xe9"), code=2).stderr
