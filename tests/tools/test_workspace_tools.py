import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.paths import SUPPORT
from support.programs import need
from support.scripts import attempt, repository, tool_names, write
from support.trees import relay, results

from retinue import Agent, DefinitionError, Environment
from retinue.testing import ScriptedModel, call

TOOLS = ["read_file", "write_file", "edit_file", "search_files", "shell"]
FREELY = {"permission_mode": "unrestricted"}
SKILL = "---\nname: {}\ndescription: Use when: tables are asked for.\n---\nAlign the columns.\n"


async def test_workspace_tools_are_off_unless_listed():
    found, request = await attempt(call("shell", command="touch made"), tools="all", run=FREELY)
    assert tool_names(request).isdisjoint(TOOLS) and 'no tool "shell"' in found[0]


async def test_files_are_written_edited_read_and_searched():
    Path("dos.sh").write_bytes(b"one\r\ntwo \xe9\r\n")
    Path("dos.sh").chmod(0o755)
    found, _ = await attempt(
        call("write_file", path="src/a b.py", content="x = 1\ny = 1\nz = 'é'\n"),
        call("edit_file", path="src/a b.py", old="1", new="2"),
        call("edit_file", path="src/a b.py", old="y = 1", new="y = 22"),
        call("read_file", path="src/a b.py", line=2, count=1),
        call("search_files", pattern=r"\d{2}|é", glob="**/*.py"),
        call("search_files"),
        call("search_files", pattern="("),
        call("edit_file", path="dos.sh", old="one\ntwo", new="1\n2"),
        call("read_file", path="missing"),
        tools=TOOLS,
        run=FREELY,
    )
    assert "occurs 2 times" in found[1] and found[3] == "y = 22\n[1 more lines, from line 3]"
    assert found[4] == "src/a b.py:2:y = 22\nsrc/a b.py:3:z = 'é'"
    assert found[5] == "dos.sh\nsrc/a b.py" and "search failed" in found[6]
    assert Path("dos.sh").read_bytes() == b"1\r\n2 \xe9\r\n" and os.access("dos.sh", os.X_OK)
    assert found[8] == "missing: No such file or directory."


async def test_file_tools_stay_in_the_workspace(tmp_path, monkeypatch):
    inside = write(tmp_path, {"in/own": "mine", "in-other/secret": "hidden"}) / "in"
    monkeypatch.setenv("RETINUE_HOME", str(write(inside / "home", {"secret": "hidden"})))
    (inside / "link").symlink_to(tmp_path / "in-other")
    (inside / "dangling").symlink_to(tmp_path / "in-other" / "new")
    (inside / "alias").symlink_to("own")
    os.mkfifo(inside / "pipe")
    paths = ["../in-other/secret", "link/secret", f"{tmp_path}/in-other/secret", "home/secret"]
    calls = [call("read_file", path=path) for path in paths]
    calls += [call("write_file", path=path, content="x") for path in (*paths, "dangling")]
    calls += [call("edit_file", path=path, old="hidden", new="x") for path in paths]
    calls += [call("search_files", pattern="hidden", path=path) for path in ("..", "link")]
    last = [call("search_files", pattern="hidden"), call("read_file", path="alias")]
    last += [call("read_file", path="pipe"), call("write_file", path=".git/config", content="")]
    found, _ = await attempt(calls + last, tools=TOOLS, run=FREELY | {"workspace": inside})
    assert all(text.endswith("is outside the workspace.") for text in found[:-4])
    assert found[-4:-1] == ["Nothing found.", "mine", "pipe is not a plain file."]
    assert "git's own" in found[-1] and os.listdir(tmp_path / "in-other") == ["secret"]


@pytest.mark.parametrize(
    ("mode", "sandbox", "asked"),
    [
        ("ask", False, ["write_file", "shell"]),
        ("ask", True, ["write_file"]),
        ("accept-edits", False, ["shell"]),
        ("unrestricted", False, []),
    ],
)
async def test_what_asks_for_approval(mode, sandbox, asked):
    need(shutil.which("bwrap"), "bubblewrap")
    seen = []
    await attempt(
        call("write_file", path="write_file", content=""),
        call("shell", command="touch shell"),
        call("search_files"),
        tools=TOOLS,
        environment=Environment(name="place", sandbox=sandbox),
        run={"permission_mode": mode, "on_interaction": lambda i: bool(seen.append(i.tool))},
    )
    assert seen == asked and set(os.listdir()) == {"write_file", "shell"} - set(asked)


async def test_the_shell_reports_failures_time_outs_and_floods():
    model = ScriptedModel(
        relay(
            call("shell", command="echo out; echo err >&2; exit 4"),
            call("shell", command="sleep 600", timeout_seconds=0.1),
            call("shell", command="head -c 30000000 /dev/zero | tr '\\0' x; echo end"),
        )
    )
    agent = Agent("worker", model=model, tools=["shell"], permission_mode="unrestricted")
    texts = [e.text async for e in agent.stream("Go.") if e.type == "tool_result"]
    assert texts[:2] == ["[Exit code 4]\nout\nerr\n", "[Stopped after 0.1 s]\n"]
    assert "29,000,004 bytes left out" in texts[2] and texts[2].endswith("xend\n")


async def test_only_a_skills_name_and_description_are_in_the_prompt_until_it_is_used(tmp_path):
    files = {"skills/t/SKILL.md": SKILL.format("tables"), "skills/t/more.md": "More.", "key": "k"}
    write(tmp_path, files)
    calls = [call("use_skill", name="tables", file=file) for file in ("", "more.md", "../../key")]
    found, request = await attempt(*calls, call("use_skill", name="table"), skills=["skills"])
    assert "- tables: Use when: tables are asked for." in request.system
    assert "Align" not in request.system + request.tools[0].description
    assert found[0].startswith("Align the columns.") and "more.md" in found[0]
    assert found[1] == "More." and "outside the skill's folder" in found[2]
    assert 'Did you mean "tables"' in found[3]


async def test_a_skill_comes_from_git_and_its_script_runs_in_a_sandbox(tmp_path_factory):
    need(shutil.which("bwrap"), "bubblewrap")
    files = {
        "a/SKILL.md": SKILL.format("a"),
        "a/run.sh": "echo ran",
        "b/SKILL.md": SKILL.format("b"),
    }
    origin = repository(tmp_path_factory.mktemp("origin"), files)

    def run_it(request):
        folder = results(request)[0].partition("files, in ")[2].partition(":")[0]
        return call("shell", command=f"sh {folder}/run.sh")

    model = ScriptedModel([call("use_skill", name="a"), run_it, lambda r: results(r)[-1]])
    boxed, skills = Environment(name="boxed", sandbox=True), [f"file://{origin}#main:a"]
    agent = Agent("worker", model=model, tools=["shell"], skills=skills, environment=boxed)
    assert (await agent.run("Go.")).output == "ran\n" and "- b:" not in model.requests[0].system


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"skills": ["nowhere"]}, "nowhere: no such skill"),
        ({"skills": ["bare"]}, "SKILL.md: a skill starts with"),
        ({"plugins": ["bare"]}, "bare: not a plugin"),
    ],
)
async def test_a_bad_skill_or_plugin_is_refused_before_the_run(tmp_path, fields, message):
    write(tmp_path, {"bare/SKILL.md": ""})
    with pytest.raises(DefinitionError, match=message):
        await attempt(**fields)


async def test_a_plugin_brings_skills_servers_and_agents(tmp_path):
    trips = {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", "kit"]}
    files = {
        ".claude-plugin/plugin.json": '{"name": "kit", "version": "1.0.0"}',
        ".mcp.json": json.dumps({"trips": trips}),
        "server.py": (SUPPORT / "mcp_server.py").read_text(),
        "skills/tables/SKILL.md": SKILL.format("tables"),
        "agents/reviewer.md": "---\ndescription: Reviews.\ntools: Read, mcp__plugin_kit_trips__who\n---\nYou review.",
    }
    write(tmp_path / "kit", files)
    lead = relay(call("who"), call("spawn_reviewer", task="Review."))
    model = ScriptedModel(lambda r: (relay(call("who")) if "You review" in r.system else lead)(r))
    first, second = (await Agent("lead", model=model, plugins=["kit"]).run("Go.")).output.split(
        " | "
    )
    assert first == second and first.startswith("kit ")
    assert "- tables:" in model.requests[0].system and "- tables:" in model.requests[2].system
    assert "read_file" in tool_names(model.requests[2]) - tool_names(model.requests[0])
    assert tool_names(model.requests[2]) == {"read_file", "use_skill", "who"}
