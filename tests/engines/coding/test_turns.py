"""Claude Code and Codex as sessions: prompts, follow-ups, approvals, limits and endings."""

import base64
import shutil
import sys
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import BaseModel
from support.coding import coder, mcp, processes_in, shell, until, write
from support.programs_provider import answer
from support.provider import KEY, never
from support.trees import assert_sound, seen

from retinue import Agent, Limits, Runtime, TurnFailed
from retinue.definitions.resources import Environment, McpServer
from retinue.errors import DefinitionError
from retinue.service import chats, dispatching
from retinue.service.operations import SendMessage
from retinue.testing import ScriptedModel, call

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR4nGNgYGD4DwABBAEAX+XDSwAAAABJRU5ErkJggg=="
ECHO_SERVER = """
import json, os, sys
for line in sys.stdin:
    m = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}},
        "tools/list": {"tools": [{"name": "word", "description": "A word.", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["WORD"]}]},
    }
    if "id" in m:
        reply = {"result": results[m["method"]]} if m["method"] in results else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **reply}), flush=True)
"""


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


def approving(asked, verdict=True):
    async def handler(interaction):
        asked.append(interaction)
        return verdict

    return handler


async def test_a_follow_up_resumes_the_conversation_and_counts_only_its_own_usage(
    engine, models, runtime
):
    models.script = {"one": ["first answer"], "two": ["second answer"]}
    model = {"claude": "claude-sonnet-4-5", "codex": "gpt-5.5"}[engine]
    Path("CLAUDE.md" if engine == "claude" else "AGENTS.md").write_text("REPOSITORY RULE")
    Path("dot.png").write_bytes(base64.b64decode(PIXEL))
    agent = coder(engine, system_prompt="BE BRIEF", model=model)
    first = await runtime.run(agent, "@@one", images=["dot.png"])
    second = await runtime.run(agent, "@@two", session=first.session_id)

    assert (first.output, second.output) == ("first answer", "second answer")
    for result in (first, second):
        usage = result.usage
        assert (usage.input_tokens, usage.output_tokens, usage.requests) == (100, 10, 1)
        assert usage.usd > 0
    [request] = models.asked("two")
    assert (request.body["model"], request.key) == (model, KEY)
    for text in ("first answer", "BE BRIEF", "REPOSITORY RULE", "image/png"):
        assert text in request.text
    assert request.text.count("@@one") == request.text.count("BE BRIEF") == 1
    changed = coder(engine, system_prompt="BE THOROUGH", model=model)
    await runtime.run(changed, "@@two", session=first.session_id)
    assert "BE THOROUGH" in models.requests[-1].text
    await assert_sound(runtime.session(first.session_id))


async def test_by_default_a_person_decides_on_each_command_and_edit(engine, models, runtime):
    Path(".claude").mkdir()
    Path(".claude/settings.json").write_text('{"permissions": {"allow": ["Bash", "Write"]}}')
    steps = [shell(engine, "touch yes"), shell(engine, "touch no"), write(engine, "made", "hi")]
    models.script = {"go": [*steps, "done"]}
    asked = []

    async def decide(interaction):
        asked.append(interaction)
        return interaction.arguments.get("command") != "touch no"

    result = await runtime.run(coder(engine), "@@go", on_interaction=decide)
    assert [each.arguments.get("command") for each in asked] == ["touch yes", "touch no", None]
    assert Path("yes").exists() and Path("made").read_text() == "hi\n" and not Path("no").exists()
    events = await assert_sound(runtime.session(result.session_id))
    results = [e.event for e in events if e.type == "tool_result"]
    assert [each.error for each in results] == [False, True, False]
    assert [each.call_id for each in asked] == [each.call_id for each in results]


@pytest.mark.parametrize(
    ("mode", "made", "prompts"),
    [("read-only", [], 0), ("accept-edits", ["edited"], 1), ("unrestricted", ["edited", "ran"], 0)],
)
async def test_permission_modes(engine, models, runtime, mode, made, prompts):
    command = f"{sys.executable} -c \"open('ran', 'w')\""
    models.script = {"go": [write(engine, "edited", "hi"), shell(engine, command), "done"]}
    handler = approving(asked := [], False)
    await runtime.run(coder(engine), "@@go", permission_mode=mode, on_interaction=handler)
    assert [name for name in ("edited", "ran") if Path(name).exists()] == made
    assert len(asked) == prompts


@pytest.mark.parametrize("mode", ["ask", "read-only"])
async def test_session_return_needs_no_approval_unless_more_rides_on_it(
    engine, models, runtime, mode
):
    riders = [
        'retinue session return --finish "$(touch x)"',
        "retinue session return --finish a; touch x",
    ]
    plain = "retinue session return --finish 'the $result\nin two lines'"
    models.script = {"go": [*(shell(engine, each) for each in (*riders, plain)), never]}
    handler = approving(asked := [], False)
    result = await runtime.run(
        coder(engine), "@@go", permission_mode=mode, on_interaction=handler, timeout=90
    )
    assert result.output == "the $result\nin two lines"
    assert [each.arguments["command"] for each in asked] == (riders if mode == "ask" else [])
    assert not Path("x").exists()
    await assert_sound(runtime.session(result.session_id))
    models.script["again"] = ["still here"]
    again = await runtime.run(coder(engine), "@@again", session=result.session_id)
    assert again.output == "still here"


async def test_a_question_becomes_a_form(models, runtime):
    options = [{"label": name, "description": name} for name in ("red", "blue")]
    question = {"question": "Which?", "header": "Colour", "options": options, "multiSelect": False}
    models.script = {"go": [call("AskUserQuestion", questions=[question]), answer]}
    handler = approving(asked := [], {"q1": "blue"})
    result = await runtime.run(coder("claude"), "@@go", on_interaction=handler)
    assert asked[0].questions[0].options == ("red", "blue") and "blue" in result.output


async def test_confirm_before_applies_in_every_mode(models, runtime):
    models.script = {"go": [write("claude", "made", "hi"), "done"]}
    agent = coder("claude", confirm_before=["Write"], permission_mode="unrestricted")
    await runtime.run(agent, "@@go", on_interaction=approving(asked := [], False))
    assert [each.tool for each in asked] == ["Write"] and not Path("made").exists()


async def test_it_gets_its_extensions_and_variables_and_no_other_keys(
    engine, models, runtime, monkeypatch
):
    monkeypatch.setenv("OTHER_SECRET", "not for children")
    for folder, name in (("skills/tidy", "tidy"), ("plug/skills/shine", "shine")):
        Path(folder).mkdir(parents=True)
        Path(folder, "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: How to {name}.\n---\nDo."
        )
    server = McpServer(
        name="words", command=sys.executable, args=["-c", ECHO_SERVER], env={"WORD": "quince"}
    )
    agent = coder(
        engine, mcp_servers=[server], skills=["skills"], plugins=["plug"], env={"MINE": "given"}
    )
    models.script = {
        "go": [mcp(engine, "words", "word"), shell(engine, "env -0 | tr '\\0' ' '"), answer]
    }
    result = await runtime.run(agent, "@@go", on_interaction=approving(asked := []))

    assert asked[0].tool == "mcp__words__word"
    assert "quince" in result.output and "MINE=given" in result.output
    other = "OPENAI_API_KEY" if engine == "claude" else "ANTHROPIC_API_KEY"
    assert (
        other not in result.output
        and "OTHER_SECRET" not in result.output
        and KEY not in result.output
    )
    assert "How to tidy." in models.requests[0].text and "How to shine." in models.requests[0].text


async def test_it_delegates_through_its_relations_and_through_the_command_line(
    engine, models, runtime
):
    helper = Agent("helper", description="Helps.", model=ScriptedModel(["by tool", "by shell"]))
    steps = [
        mcp(engine, "retinue", "spawn_helper", task="a"),
        shell(engine, "retinue request -q helper b"),
    ]
    models.script = {"go": [*steps, shell(engine, "retinue job run 'touch job'"), answer]}
    handler = approving(asked := [])
    result = await runtime.run(coder(engine, delegates=[helper]), "@@go", on_interaction=handler)

    assert "by tool" in result.output and "by shell" in result.output
    assert "spawn_helper" in models.requests[0].text
    assert asked[-1].arguments == {"command": "touch job"} and Path("job").exists()
    assert "Report from your child helper" not in models.requests[-1].text
    session = runtime.session(result.session_id)
    assert [view.agent for view in await session.tree()][:3] == ["coder", "helper", "helper"]
    await assert_sound(session)


async def test_a_background_report_reaches_it_after_its_answer(engine, models, runtime):
    helper = Agent("helper", model=ScriptedModel(["@@report"]))
    start = mcp(engine, "retinue", "spawn_helper", task="a", background=True)
    models.script = {"go": [start, "waiting"], "report": ["got it"]}
    result = await runtime.run(coder(engine, delegates=[helper]), "@@go")
    assert result.output == "got it" and len(models.asked("report")) == 1


async def test_a_message_steers_the_turn_under_way(engine, models, runtime):
    waits = shell(engine, "while [ ! -e open ]; do sleep 0.05; done")
    models.script = {"go": [waits, "unsteered"], "steer": ["steered"]}
    session = await runtime.start(coder(engine), "@@go", permission_mode="unrestricted")
    await seen(session, "tool_started")
    await session.send("@@steer")
    await seen(session, "message", count=2)
    Path("open").touch()
    result = await session.wait()
    assert (result.output, result.turn) == ("steered", 1)
    assert models.requests[-1].text.count("@@steer") == 1


async def test_stop_ends_the_program_and_what_it_started(engine, models, runtime, tmp_path):
    models.script = {"go": [shell(engine, "touch began; sleep 600")]}
    session = await runtime.start(coder(engine), "@@go", permission_mode="unrestricted")
    await until(Path("began").exists)
    assert processes_in(tmp_path)
    await session.stop()
    assert (await session.wait()).outcome == "abandoned"
    await until(lambda: not processes_in(tmp_path))
    await assert_sound(session)


async def test_a_command_left_in_the_background_does_not_hold_the_turn(models, runtime, tmp_path):
    models.script = {"go": [call("Bash", command="sleep 600", run_in_background=True), "done"]}
    result = await runtime.run(coder("claude"), "@@go", permission_mode="unrestricted", timeout=60)
    assert result.output == "done" and not processes_in(tmp_path)


@pytest.mark.parametrize("limits", [Limits(tokens=300), Limits(steps=3)])
async def test_limits_end_a_program_that_goes_on_and_on(engine, models, runtime, limits):
    models.script = {"go": [shell(engine, "sleep 0.1")]}
    with pytest.raises(TurnFailed) as failure:
        await runtime.run(coder(engine), "@@go", limits=limits, permission_mode="unrestricted")
    assert failure.value.result.outcome == "limit-reached"
    assert 3 <= len(models.requests) < 10
    await assert_sound(runtime.session(failure.value.result.session_id))


async def test_a_usd_limit_needs_a_price(models, runtime):
    with pytest.raises(TurnFailed, match="needs a price"):
        await runtime.run(coder("codex", model="own"), "@@go", limits=Limits(usd=1))
    assert not models.requests
    priced = coder("codex", model="own", options={"price": {"input": 1000, "output": 0}})
    assert (await runtime.run(priced, "@@go", limits=Limits(usd=1))).usage.usd == pytest.approx(0.1)


async def test_a_refused_request_is_an_api_error_and_can_be_retried(engine, models, runtime):
    refusal = {"error": {"type": "invalid_request_error", "message": "no such luck"}}
    models.script = {"go": [lambda _: web.json_response(refusal, status=400)]}
    with pytest.raises(TurnFailed, match="no such luck") as failure:
        await runtime.run(coder(engine), "@@go", id="job")
    assert failure.value.result.outcome == "api-error"
    models.script = {"go": ["fine"]}
    assert (await runtime.run(coder(engine), "@@go", id="job", retry=True)).output == "fine"


async def test_a_conversation_that_the_program_has_lost_is_a_hangup(engine, runtime):
    first = await runtime.run(engine, "hello")
    shutil.rmtree(Path.home() / f".{engine}")
    with pytest.raises(TurnFailed, match="cannot be resumed") as failure:
        await runtime.run(engine, "again", session=first.session_id)
    assert failure.value.result.outcome == "hangup"


class Verdict(BaseModel):
    ok: bool


async def test_output_type_is_validated_with_a_reminder(models, runtime):
    models.script = {
        "go": [lambda asked: '{"ok": true}' if "Send only JSON" in asked.text else "yes"]
    }
    assert (await runtime.run(coder("claude", output_type=Verdict), "@@go")).output == Verdict(
        ok=True
    )


async def test_in_a_sandbox_it_holds_only_a_placeholder_key(engine, models, runtime, home):
    look = f"env -0 | tr '\\0' ' '; ls {home}/retinue.db; touch made"
    models.script = {"go": [shell(engine, look), answer], "again": ["resumed"]}
    agent = coder(engine, environment=Environment(name="box", sandbox=True))
    result = await runtime.run(agent, "@@go")
    assert Path("made").exists() and "No such file" in result.output
    assert {request.key for request in models.requests} == {KEY}
    assert not any(KEY in request.text for request in models.requests)
    assert (await runtime.run(agent, "@@again", session=result.session_id)).output == "resumed"


@pytest.mark.parametrize(
    ("engine", "fields", "message"),
    [
        (
            "claude",
            {"model_settings": {"temperature": 0}},
            "cannot honour model_settings.temperature",
        ),
        ("claude", {"tools": ["shell"]}, 'cannot honour the tool "shell"'),
        ("claude", {"options": {"setings": {}}}, 'Did you mean "settings"'),
        ("codex", {"confirm_before": ["shell"]}, 'cannot honour confirm_before "shell"'),
        ("codex", {"fallback_models": ["other"]}, "cannot honour fallback_models"),
        ("codex", {"env": {"A": "${UNSET}"}}, "needs the variable UNSET"),
    ],
)
async def test_what_an_engine_cannot_honour_is_refused(engine, fields, message, runtime):
    with pytest.raises(DefinitionError, match=message):
        await runtime.run(coder(engine, **fields), "go")


async def test_a_missing_extra_names_the_install_command(engine, runtime, monkeypatch):
    for package in ("claude_agent_sdk", "codex_cli_bin"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(DefinitionError, match=rf"pip install .*\[{engine}\]"):
        await runtime.run(engine, "go")


async def test_an_edited_chat_goes_on_in_a_new_conversation(runtime, models, engine):
    asked = []
    models.script = {
        "one": ["Plum."],
        "two": ["Pear."],
        "three": [lambda a: asked.append(a) or "Fig."],
    }
    chat = await runtime.start(coder(engine), "@@one", chat=True)
    await chat.wait()
    caller = runtime.caller()
    await dispatching.send_message(caller, SendMessage(session=chat.id, prompt="@@two", id="b"))
    await runtime.session(chat.id).wait()
    edited = SendMessage(session=chat.id, prompt="@@three", id="b")
    fork = await chats.start_over(caller, edited, earlier=(), is_edit=True)
    assert (await runtime.session(fork.session_id).wait()).output == "Fig."
    said = asked[0].text
    assert "You: Plum." in said and said.count("@@one") == 1 and "Pear" not in said
