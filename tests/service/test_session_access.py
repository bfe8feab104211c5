"""What a session's process, a token and an MCP client may do through the thin commands."""

import os
import shutil
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from support.dispatching import FREE, ask, begin, job, save
from support.programs import eventually, need, retinue, retinue_json, spawn
from support.provider import never

from retinue import Agent, Runtime
from retinue.testing import ScriptedModel, call


def runs_its_task(seen):
    return seen.results[0] if seen.steps else call("shell", command=seen.task)


def test_a_session_reaches_only_its_subtree_and_approves_nothing():
    save()
    other = begin("sh", "sleep 100")
    tries = [
        f"stop {other}",
        f"result {other}",
        "approve abc",
        "run agents.yaml x",
        "chat sh",
        "resume abc",
    ]
    tries += ["wait $RETINUE_SESSION_ID", "request -c $RETINUE_SESSION_ID x", "prune"]
    script = "".join(f"retinue {each} 2>> said; printf $? >> codes\n" for each in tries)
    ask("sh", script + "env | grep ^RETINUE_SESSION > kept; retinue session return --finish ok")
    assert Path("codes").read_text() == "2" * len(tries)
    assert Path("said").read_text().count("below this one") == 2
    assert retinue_json("inspect", other)["state"] == "RUNNING"
    stale = os.environ | dict(line.split("=", 1) for line in Path("kept").read_text().split())
    assert "turn has ended" in retinue("list", env=stale, code=2).stderr


def test_a_shell_call_that_waits_for_a_gated_job_leaves_the_tree_to_a_person(provider):
    save("  - {name: a, model: 'openai:m', tools: [shell]}")
    provider.script["m"] = runs_its_task
    script = "retinue job wait $(retinue job run 'echo ran')"
    given = ("--allow", f"shell(={script})", "--timeout", 60)
    waiting = retinue_json("request", "-q", "a", script, *given, code=124)
    assert waiting["error"] == "it waits for a person."
    retinue("approve", waiting["interactions"][0]["interaction_id"])
    assert retinue("wait", waiting["session_id"]).stdout.startswith("ran\n")


def test_a_shell_job_or_command_from_a_session_obeys_its_permission_mode(provider):
    save("  - {name: a, model: 'openai:m', tools: [shell], allow: ['shell(retinue *)']}")
    provider.script["m"] = lambda seen: "Done." if seen.steps else runs_its_task(seen)
    start = "retinue job run 'echo x >> ran'"
    script = f"retinue job wait $({start}) 2>&1 | retinue session return --finish -"
    assert "read-only" in ask("sh", script, "--permission-mode", "read-only")
    for verb, code in [("deny", 1), ("approve", 0)]:
        [approval] = retinue_json("request", "-q", "a", start, code=124)["interactions"]
        assert approval["arguments"] == {"command": "echo x >> ran"} and not Path("ran").exists()
        retinue(verb, approval["interaction_id"])
        retinue("wait", approval["session_id"], code=code)
    assert Path("ran").read_text() == "x\n"
    nested = "retinue job run --agent sh 'touch escaped' --permission-mode unrestricted"
    [approval] = retinue_json("request", "-q", "a", nested, code=124)["interactions"]
    assert approval["arguments"] == {"command": "sh", "input": "touch escaped"}


def test_in_a_team_a_process_delegates_by_its_relations():
    save(
        """  - {name: boss, engine: command, command: [sh]}
teams: [{name: crew, entry_agent: boss, relations: [{from: boss, to: hand}]}]""",
        hand="retinue session return --finish helped",
    )
    script = "(retinue request -q hand x; retinue request -q sh x 2>&1) | retinue session return --finish -"
    assert ask("crew", script).startswith('helped\nretinue: "boss" has no relation to "sh"')


async def test_a_library_tree_serves_its_processes_without_a_daemon(home):
    script = (
        'retinue session return --finish "$(retinue job wait $(retinue job run "echo $(cat)"))"'
    )
    child = Agent("child", engine="command", command=["sh", "-c", script])
    model = ScriptedModel(
        [call("spawn_child", task="deep"), lambda request: request.items[-1].text]
    )
    lead = Agent("lead", model=model, delegates=[child], permission_mode="unrestricted")
    async with Runtime() as runtime:
        result = await runtime.run(lead, "go")
        assert [view.engine for view in await runtime.session(result.session_id).tree()] == [
            "loop",
            "command",
            "shell",
        ]
    assert result.output == "deep" and not list(home.glob("daemon*"))


async def test_the_shell_tool_is_inside_its_session():
    command = "retinue approve abc 2> said; retinue session return --finish $RETINUE_SESSION_ID"
    agent = Agent("a", model=ScriptedModel([call("shell", command=command)]), tools=["shell"])
    result = await agent.run("go", permission_mode="unrestricted")
    assert result.output == result.session_id and "only a person" in Path("said").read_text()


def test_a_sandboxed_command_reaches_its_socket_and_needs_no_approval(home):
    need(shutil.which("bwrap"), "bubblewrap")
    save("""  - {name: boxed, engine: command, command: [sh], environment: box}
environments: [{name: box, sandbox: true}]""")
    Path("sub").mkdir()
    script = f"cd sub; retinue job wait $(retinue job run 'pwd; ls {home}') | retinue session return --finish -"
    folder, listing = ask("boxed", script).split("\n", 1)
    assert folder.endswith("/sub") and "No such file" in listing


def test_long_output_keeps_its_start_and_end_and_a_time_limit_ends_a_program():
    long = job("echo start; head -c 9000000 /dev/zero | tr '\\0' x; printf '\\377end'")
    output = retinue("job", "wait", long).stdout
    assert output.startswith("start") and output.endswith("\ufffdend\n") and "left out" in output
    assert len(output) < 4_100_000
    retinue("job", "wait", job("sleep 100", "--limit", "turn_seconds=0.2"), code=8)


def test_waiting_for_a_tree_that_nobody_runs_says_how_to_resume_it(provider):
    Path("a.yaml").write_text('agents: [{name: a, model: "openai:m"}]')
    provider.script["m"] = never
    runner = spawn("run", "a.yaml", "go", "--id", "mine")
    eventually(lambda: provider.requests)
    runner.terminate()
    runner.communicate()
    assert "retinue resume" in retinue("wait", "mine", code=124).stderr


def test_the_same_commands_reach_a_server_within_a_tokens_scopes(
    provider, server, monkeypatch, tmp_path
):
    save("  - {name: a, model: 'openai:runner', tools: [shell]}")
    provider.script["m"] = lambda seen: seen.headers["Authorization"][-3:]
    writer, chat = server.token("sessions:write"), server.token("chat")
    remote = {
        "RETINUE_URL": server.url,
        "RETINUE_HOME": str(tmp_path / "unused"),
        "OPENAI_API_KEY": "sk-mine",
    }

    def as_(token):
        return {"env": os.environ | remote | {"RETINUE_TOKEN": token}}

    first = retinue_json("request", "-q", "openai:m", "go", **as_(writer))
    assert first["output"] == "789" and len(retinue_json("list", **as_(writer))) == 1
    assert ask("sh", "retinue session return --finish saved", **as_(chat)) == "saved"
    assert "no session" in retinue("result", first["session_id"], code=2, **as_(chat)).stderr
    for refused in [
        ("job", "run", "true"),
        ("request", "claude", "x"),
        ("request", f"local:{tmp_path}", "x"),
        ("request", "sh", "true", *FREE),
        ("prune",),
    ]:
        assert "admin" in retinue(*refused, code=2, **as_(writer)).stderr
    assert "unknown" in retinue("list", code=2, **as_("wrong")).stderr

    admin = as_(server.admin_token)
    provider.script["runner"] = runs_its_task
    id = retinue_json("request", "a", "touch ran", code=124, **admin)["session_id"]
    [approval] = retinue_json("pending", **as_(writer))
    assert "approve" in retinue("approve", approval["interaction_id"], code=2, **as_(writer)).stderr
    retinue("approve", approval["interaction_id"], **admin)
    retinue("wait", id, **admin)
    assert Path("ran").exists()

    provider.script["slow"] = [never, "after the restart"]
    collector = spawn("request", "-q", "openai:slow", "go", **as_(writer))
    eventually(lambda: provider.asked("slow") and retinue_json("list", **as_(writer)))
    server.restart()
    assert collector.communicate()[0] == "after the restart\n"
    assert not (tmp_path / "unused").exists()


async def test_an_mcp_client_delegates_through_retinue():
    save(echo='retinue session return --await "heard $(cat)"')
    program = StdioServerParameters(
        command=sys.executable, args=["-m", "retinue", "mcp"], env=dict(os.environ)
    )
    async with Client(program) as client:

        async def use(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"dispatch", "wait", "follow_up", "send", "stop", "tree"}
        first = await use("dispatch", target="echo", prompt="one")
        id = first["session_id"]
        assert first["output"] == "heard one"
        assert (await use("follow_up", session_id=id, prompt="two"))["output"] == "heard two"
        assert (await use("wait", session_id=id, turn=1))["output"] == "heard one"
        assert (await use("tree", session_id=id))["sessions"][0]["state"] == "AWAITING"
        slow = await use("dispatch", target="sh", prompt="sleep 100", timeout=0)
        assert slow["outcome"] == "pending"
        assert (await use("stop", session_id=slow["session_id"]))["stopped"]
        assert "abandoned" in await use("wait", session_id=slow["session_id"])
        assert 'Did you mean "echo"' in await use("dispatch", target="ecko", prompt="x")
