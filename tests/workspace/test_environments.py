import asyncio
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.programs import eventually, need, retinue, spawn
from support.scripts import attempt, git, repository, scripted, write
from support.sites import site
from support.trees import Gate, results

from retinue import Agent, DefinitionError, Environment, Runtime, TurnFailed, workflow
from retinue.testing import ScriptedModel, call

FREELY = {"permission_mode": "unrestricted"}
BOXED = Environment(name="boxed", sandbox=True)


@pytest.fixture(autouse=True)
def programs():
    need(shutil.which("bwrap") and shutil.which("tinyproxy"), "bubblewrap with tinyproxy")


def shell(command):
    return call("shell", command=command)


def runner(name, command, **fields):
    return scripted(name, shell(command), tools=["shell"], **fields)


def branch_in(text):
    return re.search(r"branch (retinue/[\w-]+)", text)[1]


async def test_children_share_the_workspace_and_cannot_widen_the_sandbox(tmp_path, home, runtime):
    (home.parent / "diary").write_text("hidden")
    boxed = Environment(name="boxed", workspace="work", sandbox=True)
    wide = Environment(name="wide", network="unrestricted", readable=[str(home.parent)])
    moved = Environment(name="moved", workspace=str(tmp_path))
    async with site() as server:
        probe = f"cat note {home.parent}/diary; ls {home}; : </dev/tcp/127.0.0.1/{server.port}"
        children = [
            runner("child", probe, environment=wide),
            runner("mover", "pwd", environment=moved),
        ]
        found, _ = await attempt(
            shell("echo shared > note"),
            call("spawn_child", task="Look."),
            call("spawn_mover", task="Look."),
            tools=["shell"],
            environment=boxed,
            delegates=children,
        )
    assert (tmp_path / "work" / "note").exists() and "shared" in found[1]
    assert found[1].count("No such file") == 2 and "Connection refused" in found[1]
    assert "is outside the sandbox of its parent" in found[2]


async def test_a_workspace_that_becomes_a_link_does_not_lead_out_of_the_sandbox(tmp_path, home):
    write(home.parent, {"private/diary": "hidden"})

    def swap() -> None:
        (tmp_path / "inner").rmdir()
        (tmp_path / "inner").symlink_to(home.parent / "private")

    inner = Environment(name="inner", workspace="inner", sandbox=True)
    calls = (call("swap"), shell("cat diary"), call("read_file", path="diary"))
    found, _ = await attempt(*calls, tools=[swap, "shell", "read_file"], environment=inner)
    assert all("has become a link" in text for text in found[1:])


async def test_allow_lists_narrow_down_the_tree():
    async with site() as server:
        fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).status)"
        both = "; ".join(
            f"{sys.executable} -c '{fetch}' http://{host}:{server.port} 2>&1 | tail -1"
            for host in ("127.0.0.1", "localhost")
        )
        above = Environment(name="above", sandbox=True, network=["127.0.0.1"])
        below = Environment(name="below", network=["127.0.0.1", "localhost"])
        child = runner("child", both, environment=below)
        found, _ = await attempt(
            call("spawn_child", task="Go."), environment=above, delegates=[child]
        )
    assert found[0].startswith("200\n") and "403" in found[0] and len(server.requests) == 1


async def test_a_sandbox_shows_readable_folders_and_lets_nothing_write_there(home):
    write(home.parent, {"data/table": "rows"})
    boxed = Environment(name="boxed", sandbox=True, readable=["~/data"])
    script = f"cat {home.parent}/data/table; touch {home.parent}/data/new /usr/new"
    found, _ = await attempt(shell(script), tools=["shell"], environment=boxed)
    assert "rows" in found[0] and found[0].count("Read-only file system") == 2


async def test_a_session_does_not_start_if_a_childs_sandbox_cannot_be_set_up(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Runtime() as runtime:
        with pytest.raises(DefinitionError, match='"child" cannot start.*apt install bubblewrap'):
            await attempt(delegates=[runner("child", "true", environment=BOXED)])
        assert await runtime.sessions() == []


@pytest.mark.parametrize(
    "network", ["all", ["https://example.com/"], ["example.com:443"], ["a\nb"]]
)
def test_a_network_policy_that_is_not_understood_is_refused(network):
    with pytest.raises(DefinitionError, match="network"):
        Environment.parse({"name": "place", "network": network})


async def test_a_repository_is_cloned_once_for_a_session_and_its_children(tmp_path):
    origin = repository(tmp_path / "origin", {"readme": "first\n"})
    git(origin, "tag", "v1")
    git(write(origin, {"readme": "second\n"}), "commit", "-qam", "Change")
    script = [shell("echo more >> readme"), "Done.", call("spawn_child", task="Read.")]
    model = ScriptedModel([*script, lambda request: results(request)[-1]])
    fields = {"repository": "origin#v1", "environment": BOXED, "tools": ["shell"]}
    agent = Agent("lead", model=model, delegates=[runner("child", "cat readme")], **fields)
    first = await agent.run("Edit.")
    assert (await agent.run("Again.", session=first.session_id)).output == "first\nmore\n"
    assert git(origin, "status", "--porcelain") == ""
    with pytest.raises(TurnFailed, match=r"cannot clone .*origin: .*v9"):
        await attempt(repository="origin#v9")
    with pytest.raises(DefinitionError, match="password"):
        Agent("leaky", repository="https://me:hunter2@example.com/a.git")


@pytest.mark.parametrize("environment", [None, BOXED])
async def test_parallel_children_get_their_own_branches(tmp_path, environment):
    repository(tmp_path, {"file": "base\n"})
    names = ("one", "two", "three")
    children = [runner(n, f"echo {n} > file; echo new > {n}", isolation="worktree") for n in names]
    idle = runner("idle", "git status --short", isolation="worktree")
    calls = [call(f"spawn_{name}", task="Edit.") for name in (*names, "idle")]
    _, request = await attempt(
        calls, delegates=[*children, idle], environment=environment, run=FREELY
    )
    reports = {item.tool: item.text for item in request.items if item.type == "tool_result"}
    for name in names:
        assert "2 files changed" in reports[f"spawn_{name}"]
        assert git(tmp_path, "show", f"{branch_in(reports[f'spawn_{name}'])}:file") == name
    assert reports["spawn_idle"].startswith("[No output]\n\nNo changes")
    assert "idle" not in git(tmp_path, "branch")
    assert Path("file").read_text() == "base\n" and git(tmp_path, "status", "--porcelain") == ""


async def test_a_worktree_is_inherited_follows_up_and_keeps_typed_output_valid(tmp_path):
    class Done(BaseModel):
        done: bool

    repository(tmp_path, {"src/file": "base\n", ".gitignore": "*.tmp"})
    script = ['{"done": false}', call("spawn_leaf", task="Edit."), '{"done": true}']
    fields = {"isolation": "worktree", "lifecycle": "persistent", "output_type": Done}
    leaf = runner("leaf", "echo leaf >> file")
    middle = Agent("middle", model=ScriptedModel(script), delegates=[leaf], **fields)
    calls = [call("spawn_middle", task=task) for task in ("Look.", "Edit.")]
    found, _ = await attempt(*calls, delegates=[middle], run=FREELY | {"workspace": "src"})
    assert git(tmp_path, "show", f"{branch_in(found[1])}:src/file") == "base\nleaf"
    root = Agent("root", model=ScriptedModel(['{"done": true}']), **fields)
    assert (await root.run("Go.")).output == Done(done=True)


async def test_clean_up_keeps_ignored_files_and_the_work_of_a_stopped_child(tmp_path, home):
    repository(tmp_path, {".gitignore": "*.tmp"})
    await attempt(shell("echo kept > a.tmp"), tools=["shell"], isolation="worktree", run=FREELY)
    assert [path.read_text() for path in home.rglob("a.tmp")] == ["kept\n"]
    gate = Gate()
    model = ScriptedModel([shell("echo kept > half"), gate])
    agent = Agent("child", model=model, tools=["shell"], isolation="worktree")
    async with Runtime() as runtime:
        session = await runtime.start(agent, "Go.", **FREELY)
        await asyncio.wait_for(gate.reached.wait(), 60)
        await session.stop()
        result = await session.wait()
    (half,) = home.rglob("half")
    assert result.outcome == "abandoned" and str(half.parent) in result.output


async def test_a_worktree_outside_a_repository_fails_before_the_model_is_asked():
    with pytest.raises(TurnFailed, match="needs a git repository with a commit"):
        await Agent("child", model=ScriptedModel(), isolation="worktree").run("Go.")


def test_a_killed_run_resumes_in_the_same_worktree(tmp_path, provider, home):
    agent = {"name": "a", "model": "openai:m", "tools": ["shell"], "isolation": "worktree"}
    repository(tmp_path, {"team.yaml": json.dumps({"agents": [agent]})})
    commands = ["echo $$ > before; sleep 600", "cp before after"]
    provider.script["m"] = lambda seen: (
        call("shell", command=commands[seen.steps]) if seen.steps < 2 else "Done."
    )
    argv = ("run", "team.yaml", "Go.", "--id", "x", "--permission-mode", "unrestricted")
    with spawn(*argv) as process:
        pid = eventually(lambda: "".join(path.read_text() for path in home.rglob("before")))
        process.kill()
    eventually(lambda: not os.path.exists(f"/proc/{int(pid)}"))
    branch = branch_in(retinue(*argv).stdout)
    assert git(tmp_path, "show", f"{branch}:after") == pid.strip()


async def test_a_workflows_own_definitions_cannot_replace_the_environment_above_it(home):
    (home.parent / "diary").write_text("hidden")
    namesake = Environment(name="boxed", sandbox=False)
    child = runner("child", f"cat {home.parent}/diary", environment=namesake)

    @workflow
    async def steps(ctx, task):
        return await ctx.run(child, task)

    found, _ = await attempt(call("spawn_steps", task="Go."), delegates=[steps], environment=BOXED)
    assert "No such file" in found[0]


async def test_a_command_gets_a_worktree_and_the_sandbox_too(tmp_path, home):
    repository(tmp_path, {"file": "base\n"})
    (home.parent / "diary").write_text("hidden")
    finish = f"{sys.executable} -m retinue session return --finish Done."
    command = ["sh", "-c", f"cat {home.parent}/diary > file 2>&1; {finish}"]
    script = Agent("script", engine="command", command=command, isolation="worktree")
    found, _ = await attempt(
        call("spawn_script", task="Go."), delegates=[script], environment=BOXED
    )
    assert found[0].startswith("Done.\n\nChanges are on branch retinue/script-")
    assert "No such file" in git(tmp_path, "show", f"{branch_in(found[0])}:file")
