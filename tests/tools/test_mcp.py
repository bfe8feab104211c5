import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.paths import SUPPORT
from support.programs import eventually, need, retinue
from support.scripts import attempt, scripted, tool_names, write
from support.trees import results, said, steps

from retinue import Agent, Environment, McpServer, Persona, Runtime, TurnFailed, Vault
from retinue.testing import ScriptedModel, call

SCRIPT = str(SUPPORT / "mcp_server.py")


def server(name="trips", env=None, **fields):
    env = {"LOG": os.path.abspath("log"), **(env or {})}
    return McpServer(
        name=name, command=sys.executable, args=["-S", SCRIPT, name], env=env, **fields
    )


def logged():
    return Path("log").read_text().splitlines() if Path("log").exists() else []


def started():
    return [int(line.split()[1]) for line in logged() if line.startswith("start")]


def alive(pid):
    return Path(f"/proc/{pid}").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def http_server(port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    argv, env = [sys.executable, SCRIPT, "web", str(port)], {"LOG": "log"}
    with subprocess.Popen(argv, env=env) as process:
        try:
            eventually(listening)
            yield process
        finally:
            process.kill()


async def test_every_page_of_tools_is_listed_and_every_kind_of_result_arrives(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    env = {"LEGACY": "1", "API_TOKEN": "a-long-made-up-token"}
    calls = [call(name) for name in ("picture", "weather", "fail")]
    calls += [call("variable", name=name) for name in ("OPENAI_API_KEY", "API_TOKEN")]
    found, request = await attempt(*calls, mcp_servers=[server(env=env)])
    assert len(tool_names(request)) == 9
    assert found[1:] == ['Mild.\n{"celsius":18}', "no such city", "unset", "[secret]"]
    picture, _, failure = [item for item in request.items if item.type == "tool_result"][:3]
    assert (
        picture.attachments[0].as_url().startswith("data:image/png;base64,iVBOR") and failure.error
    )


async def test_two_servers_with_the_same_tool_are_both_reachable():
    found, _ = await attempt(call("a_who"), call("b_who"), mcp_servers=[server("a"), server("b")])
    assert [text.split()[0] for text in found] == ["a", "b"]


async def test_a_server_that_is_down_fails_the_turn_by_name_with_its_complaint():
    broken = McpServer(name="broken", command="sh", args=["-c", "echo no licence >&2; exit 1"])
    with pytest.raises(TurnFailed, match=r'"broken" is not available.*no licence'):
        await attempt(mcp_servers=[broken])
    remote = McpServer(name="remote", url=f"http://127.0.0.1:{free_port()}/mcp")
    with pytest.raises(TurnFailed, match='"remote" is not available'):
        await attempt(mcp_servers=[remote])


async def test_a_write_that_a_crash_cut_short_is_not_repeated_and_the_server_comes_back():
    found, _ = await attempt(call("crash"), call("write"), mcp_servers=[server()])
    assert '"trips" was lost' in found[0] and "outcome is unknown" in found[0]
    assert found[1] == f"trips {started()[1]}"
    assert [line for line in logged() if not line.startswith("start")] == ["crash", "write"]


async def test_a_server_that_died_between_calls_is_started_again():
    async def kill() -> str:
        os.kill(started()[0], signal.SIGKILL)
        return "killed"

    found, _ = await attempt(call("kill"), call("who"), tools=[kill], mcp_servers=[server()])
    assert found[1] == f"trips {started()[1]}"


async def test_twenty_children_share_one_wrapped_server_which_outlives_the_first_and_not_the_run():
    argv = f"sleep 600 & echo start $! >> log; {sys.executable} -S {SCRIPT} trips; true"
    wrapped = McpServer(name="trips", command="sh", args=["-c", argv], env={"LOG": "log"})
    child = scripted("child", call("who"), mcp_servers=[wrapped])
    many = [call("spawn_child", task=f"Task {n}.") for n in range(19)]
    found, _ = await attempt(call("spawn_child", task="First."), many, delegates=[child])
    sleeper, pid = started()
    assert found == [f"trips {pid}"] * 20
    assert not alive(pid) and not alive(sleeper)


async def test_a_chat_keeps_its_server_between_messages_and_another_tree_gets_its_own():
    model = ScriptedModel(lambda r: results(r)[-1] if steps(r) % 2 else call("who"))
    agent = Agent("worker", model=model, mcp_servers=[server()])
    async with Runtime():
        first = await agent.run("One.", chat=True)
        other = await agent.run("Elsewhere.")
        again = await agent.run("Two.", session=first.session_id, chat=True)
    assert first.output == again.output != other.output
    assert not any(map(alive, started()))


async def test_a_question_is_a_form_that_outlasts_the_step_limit_and_checks_its_answer():
    answers, prompts = [{"seats": "many"}, {"seats": "12"}, {"seats": "2", "window": "true"}], []

    async def respond(form):
        prompts.append(form.prompt)
        await asyncio.sleep(0.7)
        return answers.pop(0)

    run = {"on_interaction": respond, "limits": {"step_seconds": 2}}
    found, _ = await attempt(call("book"), mcp_servers=[server()], run=run)
    assert json.loads(found[0]) == {"action": "accept", "content": {"seats": 2, "window": True}}
    assert "How many?" in prompts[0] and "integer" in prompts[1] and "maximum" in prompts[2]
    run = {"on_interaction": lambda form: False}
    found, _ = await attempt(call("book"), mcp_servers=[server()], run=run)
    assert json.loads(found[0]) == {"action": "decline"}


async def test_a_form_whose_call_was_suspended_is_withdrawn():
    agent = scripted("worker", call("book"), mcp_servers=[server()])
    with pytest.raises(TurnFailed, match="pending"):
        await agent.run("Go.", id="trip")
    assert "outcome is unknown" in (await agent.run("Go.", id="trip")).output
    async with Runtime() as runtime:
        assert await runtime.interactions() == []


@pytest.mark.parametrize("name", ["write", "trips.write", "mcp__trips__write", "trips"])
async def test_confirm_before_gates_a_servers_tool(name):
    run = {"on_interaction": lambda request: False}
    found, _ = await attempt(call("write"), mcp_servers=[server()], confirm_before=[name], run=run)
    assert found[0].startswith("Denied") and "write" not in logged()


@pytest.mark.parametrize("more", [[], [{"name": "off", "enabled": False}]])
async def test_a_misspelt_confirm_before_stops_the_turn(more):
    servers = [server(), *(server(**fields) for fields in more)]
    with pytest.raises(TurnFailed, match='no tool "wirte" to confirm. Did you mean "write"'):
        await attempt(mcp_servers=servers, confirm_before=["wirte"])


async def test_a_read_only_session_calls_only_what_the_server_declares_read_only():
    run = {"permission_mode": "read-only"}
    found, _ = await attempt(call("who"), call("write"), mcp_servers=[server()], run=run)
    assert found[0].startswith("trips") and found[1].startswith("Denied")


async def test_selections_cover_the_enabled_servers_and_nothing_else_can_be_called(caplog):
    async with Runtime() as runtime:
        down = McpServer(name="down", command="false")
        await runtime.save(server(), server("off", enabled=False), down)
        _, request = await attempt(tools="all")
        assert {"who", "peek", "manage_tasks"} <= tool_names(request) and len(request.tools) == 11
        assert '"down" is not available' in caplog.text
        persona = Persona(name="narrow", tools=["weather", "off.who"])
        found, request = await attempt(call("write"), persona=persona)
        assert tool_names(request) == {"weather"} and 'no tool "write"' in found[0]
        found, request = await attempt(call("who"), mcp_servers=["off"])
        assert not request.tools and 'no tool "who"' in found[0]


async def test_dedupe_hides_the_tools_that_a_child_has():
    trips = server()
    child = scripted("child", tools=["who"])
    _, request = await attempt(mcp_servers=[trips], delegates=[child], dedupe_tools=True)
    assert "who" not in tool_names(request) and "write" in tool_names(request)


async def test_a_sandbox_covers_a_server_that_its_parent_also_runs_outside(home):
    need(shutil.which("bwrap"), "bubblewrap")
    trips, peek = server(), call("peek", path=str(home))
    boxed = Environment(name="boxed", sandbox=True)
    child = scripted("child", peek, mcp_servers=[trips], environment=boxed)
    found, _ = await attempt(
        peek, call("spawn_child", task="Look."), mcp_servers=[trips], delegates=[child]
    )
    assert found == ["True", "False"]


async def test_a_remote_server_gets_the_vault_asks_questions_and_may_restart():
    port = free_port()
    web = McpServer(name="web", url=f"http://127.0.0.1:{port}/mcp")
    vault = Vault(name="web", hosts=["127.0.0.1"], secrets={"Authorization": "Bearer s3cr"})
    restart, restarted = asyncio.Event(), asyncio.Event()

    async def pause() -> str:
        restart.set()
        await restarted.wait()
        return "restarted"

    calls = (call("authorization"), call("pause"), call("book"))
    run = {"on_interaction": lambda form: {"seats": "3"}}
    with http_server(port):
        work = asyncio.create_task(
            attempt(*calls, tools=[pause], mcp_servers=[web], vaults=[vault], run=run)
        )
        await asyncio.wait(
            [work, asyncio.create_task(restart.wait())], return_when="FIRST_COMPLETED"
        )
    with http_server(port):
        restarted.set()
        found, request = await work
    assert found == ["[secret]", "restarted", "booked 3"] and "s3cr" not in said(request)
    assert logged() == ["Bearer s3cr"]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    shutil.copy(SCRIPT, write(tmp_path / "config", {"x": ""}) / "server.py")
    trips = {"type": "stdio", "command": sys.executable, "args": ["server.py", "${GREETING}"]}
    trips |= {"env": {"PORT": 80, "SAID": "${env:GREETING}"}, "autoApprove": []}
    listed = {"My Trips": trips, "2nd": {"url": "http://127.0.0.1:9/mcp", "disabled": True}}
    text = json.dumps({"globalShortcut": "", "mcpServers": listed}, indent="\t")
    (tmp_path / "config" / ".mcp.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "config" / ".mcp.json"


async def test_an_mcp_servers_file_is_used_as_it_is_from_python(config):
    calls = (call("who"), call("variable", name="PORT"), call("variable", name="SAID"))
    found, _ = await attempt(*calls, mcp_servers=[config])
    assert found[0].startswith("hello") and found[1:] == ["80", "hello"]
    async with Runtime() as runtime:
        assert (await runtime.load(config)).names("mcp_servers") == ["my-trips", "mcp-2nd"]


@pytest.mark.parametrize(
    "text",
    [
        "agents: [{name: a, model: 'openai:m', mcp_servers: [.mcp.json]}]",
        "mcp_servers: .mcp.json\nagents: [{name: a, model: 'openai:m', mcp_servers: [my-trips]}]",
    ],
)
def test_a_yaml_file_can_name_an_mcp_servers_file(config, provider, text):
    provider.script["m"] = lambda seen: " ".join(seen.tools)
    write(config.parent, {"team.yaml": text})
    assert "weather" in retinue("run", config.parent / "team.yaml", "Go.").stdout
    config.write_text('{"mcpServers": {\n"a": {"command": "x"}\n"b"}}')
    assert ".mcp.json:3: not valid" in retinue("check", config.parent / "team.yaml", code=2).stderr


async def test_a_run_with_no_extension_imports_none_of_this():
    script = (
        "import sys; from retinue import Agent; from retinue.testing import ScriptedModel;"
        "Agent('a', model=ScriptedModel('hi')).run_sync('Go.');"
        "heavy = ('mcp', 'jsonschema', 'retinue.workspace.', 'retinue.engines.workflow');"
        "print([m for m in sys.modules if m.startswith(heavy) and not m.endswith('given_files')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


async def test_a_servers_instructions_new_tools_and_rows_are_used_despite_an_endless_cursor():
    found, request = await attempt(
        call("write"), call("rows"), mcp_servers=[server(env={"GROWS": "1"})]
    )
    assert found[1] == 'Found 2 rows.\n{"result":[{"id":1},{"id":2}]}'
    assert request.system.count("Write before you read.") == 1


async def test_a_tool_that_is_added_under_the_newer_protocol_can_be_called():
    with http_server(port := free_port()):
        web = McpServer(name="web", url=f"http://127.0.0.1:{port}/mcp")
        found, _ = await attempt(
            call("grow"), call("authorization"), call("grown"), mcp_servers=[web]
        )
    assert found == ["1\n2", "none", "new"]


async def test_a_disallowed_tool_is_gone_whatever_gives_it():
    _, request = await attempt(
        mcp_servers=[server()], tools=["shell"], disallowed_tools=["trips.write", "shell"]
    )
    assert "who" in tool_names(request) and tool_names(request).isdisjoint({"write", "shell"})
