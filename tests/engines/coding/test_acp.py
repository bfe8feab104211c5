"""Programs that speak the Agent Client Protocol: one on its Python SDK, and opencode."""

import json
import sys
from pathlib import Path

import pytest
import support
from support.opencode import opencode
from support.programs_provider import answer
from support.trees import assert_sound, seen

from retinue import Agent, Runtime, TurnFailed
from retinue.definitions.resources import McpServer
from retinue.errors import Conflict
from retinue.testing import ScriptedModel, call

COMMAND = [sys.executable, str(Path(support.__file__).with_name("acp_agent.py"))]


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


async def test_it_is_configured_and_a_follow_up_loads_its_session(runtime):
    Path("tidy").mkdir()
    Path("tidy/SKILL.md").write_text("---\nname: tidy\ndescription: How to tidy.\n---\nDo.")
    fields = {"system_prompt": "BE BRIEF", "model": "large", "skills": ["tidy"]}
    agent = Agent(
        "a",
        engine="acp",
        command=COMMAND,
        mcp_servers=[McpServer(name="words", command="true")],
        **fields,
    )
    first = await runtime.run(agent, "describe")
    assert (first.usage.input_tokens, first.usage.output_tokens) == (20, 10)
    second = await runtime.run(agent, "describe", session=first.session_id)
    assert second.usage.tokens == 30
    state = json.loads(second.output)
    assert (state["mode"], state["model"], state["servers"]) == ("default", "large", ["words"])
    assert "BE BRIEF" in state["prompts"][0] and "How to tidy." in state["prompts"][0]
    assert state["prompts"][1] == "describe"
    with pytest.raises(TurnFailed, match="no model huge"):
        await runtime.run(agent, "describe", model="huge")


async def test_only_a_subagent_that_can_be_stopped_offers_stop(runtime):
    session = await runtime.start(Agent("a", engine="acp", command=COMMAND), "delegate")
    await seen(session, "turn_started", agent="loose")
    _, fixed, loose = await session.tree()
    assert (fixed.operations, loose.operations, loose.parent_id) == ((), ("stop",), fixed.id)
    with pytest.raises(Conflict) as refusal:
        await runtime.session(fixed.id).stop()
    assert refusal.value.code == "CHILD_RUN_CONTROL_UNAVAILABLE"
    await runtime.session(loose.id).stop()
    asked = (await seen(session, "asked", agent="fixed")).event.interaction
    assert (asked.tool, asked.arguments) == ("run", {"command": "ls"})
    await runtime.respond(asked, True)
    assert (await session.wait()).output == "b was stopped"
    assert (await session.tree())[1].summary == "allow_once"
    await assert_sound(session)


async def test_unreadable_events_are_passed_over_and_a_lost_conversation_is_a_hangup(runtime):
    agent = Agent("a", engine="acp", command=[*COMMAND, "--forgetful"])
    result = await runtime.run(agent, "garble")
    assert result.output == "survived"
    events = await assert_sound(runtime.session(result.session_id))
    assert sum("could not be read" in e.event.text for e in events if e.type == "log") == 3
    with pytest.raises(TurnFailed, match="cannot be resumed") as failure:
        await runtime.run(agent, "describe", session=result.session_id)
    assert failure.value.result.outcome == "hangup"


async def test_a_program_that_dies_is_a_hangup_with_its_last_words(runtime):
    with pytest.raises(TurnFailed, match="code 3.*out of cheese") as failure:
        await runtime.run(Agent("a", engine="acp", command=COMMAND), "die")
    assert failure.value.result.outcome == "hangup"


async def test_opencode_asks_delegates_and_resumes(models, runtime):
    helper = Agent("helper", model=ScriptedModel(["helped"]))
    agent = opencode(models, {"bash": "ask"}, model="fake/n", delegates=[helper])
    steps = [
        call("bash", command="touch made", description="x"),
        call("retinue_spawn_helper", task="help"),
    ]
    models.script = {
        "go": [*steps, answer],
        "again": [call("bash", command="retinue session return --finish back")],
    }
    asked = []
    result = await runtime.run(agent, "@@go", on_interaction=lambda each: not asked.append(each))

    assert [(each.tool, each.arguments["command"]) for each in asked] == [("bash", "touch made")]
    assert "helped" in result.output and Path("made").exists() and result.usage.tokens >= 110
    events = await assert_sound(runtime.session(result.session_id))
    assert [e.event.tool for e in events if e.type == "tool_result"] == ["bash", "spawn_helper"]
    assert (await runtime.run(agent, "@@again", session=result.session_id)).output == "back"
    assert (
        "helped" in models.asked("again")[0].text and models.asked("again")[0].body["model"] == "n"
    )


async def test_an_unattended_run_is_pending_when_a_subagent_asks_and_the_cap_ends_one(runtime):
    agent = Agent("a", engine="acp", command=COMMAND)
    session = await runtime.start(agent, "delegate")
    await seen(session, "turn_started", agent="loose")
    await runtime.session((await session.tree())[2].id).stop()
    assert (await session.wait(10)).error == "it waits for a person."
    await session.stop()
    with pytest.raises(TurnFailed, match="limit-reached.*sessions cap of 1"):
        await runtime.run(agent, "delegate", limits={"sessions": 1}, timeout=20)
