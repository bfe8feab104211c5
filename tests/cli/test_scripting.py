"""The commands in pipelines, CI scripts and MCP clients."""

import json
import os
import shlex
import subprocess
from pathlib import Path

from mcp import Client, StdioServerParameters
from support.dispatching import job, save
from support.programs import RETINUE, retinue, retinue_json
from support.provider import Events, responses_events
from support.scripts import git, repository

ECHO = "retinue session return --finish -"


def script(text):
    text = text.replace("RETINUE", shlex.join(RETINUE))
    return subprocess.run(
        ["bash", "-c", text], capture_output=True, text=True, input="", check=True
    )


def test_piped_input_is_attached_but_a_loops_own_input_is_left():
    save(echo=ECHO)
    attached = "Review this\n\n<stdin>\n+a line\n</stdin>\n"
    assert (
        script("(sleep 1.5; echo +a line) | RETINUE request echo 'Review this'").stdout == attached
    )
    assert (
        retinue("run", "agents.yaml", "Review this", "--target", "echo", input="+a line").stdout
        == attached
    )
    loop = script('printf "a\\nb\\n" | while read name; do RETINUE request -q echo "$name"; done')
    assert loop.stdout == "a\nb\n" and "is the calling script's" in loop.stderr


def test_a_job_after_a_wait_for_the_whole_group_starts_it_afresh(provider, database):
    provider.script["m"] = lambda _: Events(responses_events("Fine.", [], 1000))
    failing = job("false", "--group", "ci")
    job("--agent", "openai:m", "Go.", "--group", "ci", "--limit", "tokens=1000")
    for _ in range(2):
        assert "1 failed, 1 done" in retinue("job", "wait", "--group", "ci", code=1).stderr
    job("--agent", "openai:m", "Go.", "--group", "ci")
    kept = job("true", "--group", "ci", "--id", "once")
    assert "ci: 2 done." in retinue("job", "wait", "--group", "ci").stderr
    assert job("true", "--group", "ci", "--id", "once") == kept
    assert [each["session_id"] for each in retinue_json("job", "wait", "--group", "ci")] == [kept]
    retinue("job", "result", failing, code=1)


def test_a_refusal_is_json_too():
    assert retinue_json("request", "nobody", "Go.", code=2)["code"] == "NOT_FOUND"
    assert "Put the prompt in quotes" in retinue_json("request", "nobody", code=2)["error"]
    assert retinue("token", "create", "admin").stdout.strip()


def test_check_warns_of_a_mode_and_rules_that_are_narrowed():
    builder = {"name": "builder", "permission_mode": "accept-edits", "allow": ["shell(make)"]}
    team = {"name": "t", "entry_agent": "lead", "relations": [{"from": "lead", "to": "builder"}]}
    Path("t.yaml").write_text(json.dumps({"agents": [{"name": "lead"}, builder], "teams": [team]}))
    mode, rules = retinue_json("check", "t.yaml")["warnings"]
    assert 'has only ask below "lead"' in mode and 'Move them to "lead"' in rules
    Path("t.yaml").write_text(
        json.dumps({"agents": [builder | {"name": "lead"}, builder], "teams": [team]})
    )
    assert retinue_json("check", "t.yaml")["warnings"] == []


async def test_an_mcp_client_chooses_a_folder_narrows_steers_and_pages(tmp_path):
    save()
    project = repository(tmp_path / "project", {"file": ""})
    command = StdioServerParameters(
        command=RETINUE[0], args=[*RETINUE[1:], "mcp"], env=dict(os.environ)
    )
    async with Client(command) as client:

        async def use(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        narrow = {"limits": {"depth": 1}, "permission_mode": "read-only", "target": "sh"}
        done = await use(
            "dispatch",
            prompt=f"touch new; echo ok | {ECHO}",
            folder="project",
            worktree=True,
            **narrow,
        )
        assert "new" in git(project, "ls-tree", done["branch"])
        scope = retinue_json("inspect", done["session_id"])["scope"]
        assert (scope["depth"], scope["permission_mode"]) == (1, "read-only")
        for wider, refusal in [
            ({"permission_mode": "unrestricted"}, "can only be narrowed"),
            ({"limits": {"depth": 9}}, "raising it needs a person"),
            ({"target": "agents.yaml"}, "Only a person"),
            ({"folder": "nowhere"}, "there is no folder"),
        ]:
            assert refusal in await use("dispatch", **{"target": "sh", "prompt": "true"} | wider)
        jobs = "for n in 1 2 3; do retinue job run true; done; echo ready | retinue session return --await -"
        id = (await use("dispatch", target="sh", prompt=jobs))["session_id"]
        first = await use("tree", session_id=id, limit=3)
        rest = await use("tree", session_id=id, limit=3, cursor=first["next_cursor"])
        assert (len(first["sessions"]), len(rest["sessions"]), rest["next_cursor"]) == (3, 1, None)
        sent = await use("send", session_id=done["session_id"], text=f"echo heard | {ECHO}")
        assert (await use("wait", **sent))["output"].startswith("heard")
