"""The subagents that a program starts itself, as children in the tree."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from support.coding import coder, mcp, shell, subagent, until
from support.programs_provider import answer
from support.provider import never
from support.trees import assert_sound, relay, seen

from retinue import Agent, Limits, Runtime, TurnFailed
from retinue.errors import Refused
from retinue.testing import ScriptedModel, call


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


async def test_nested_subagents_appear_with_their_work_and_ask_through_us(engine, models, runtime):
    models.script = {
        "go": [*subagent(engine, "mid"), "all done"],
        "mid": [*subagent(engine, "leaf"), "mid done"],
        "leaf": [shell(engine, "touch made"), "leaf done"],
    }
    session = await runtime.start(coder(engine), "@@go", limits=Limits(depth=1, fanout=1))
    waiting = await session.wait(quiet=True)
    assert waiting.outcome == "pending" and len(waiting.interactions[0].path) == 3
    root, mid, leaf = await session.tree()
    assert (mid.parent_id, leaf.parent_id, leaf.depth) == (root.id, mid.id, 2)
    assert (leaf.state, leaf.engine, leaf.operations) == ("NEEDS_INPUT", engine, ("stop",))
    with pytest.raises(Refused, match="own subagent"):
        await runtime.session(leaf.id).send("hello")

    await runtime.respond(waiting.interactions[0], True)
    result = await session.wait()
    assert result.output == "all done" and Path("made").exists()
    root, mid, leaf = await session.tree()
    assert (mid.summary, leaf.summary, leaf.operations) == ("mid done", "leaf done", ())
    assert (leaf.usage.input_tokens, leaf.usage.requests) == (200, 2)
    assert result.usage.tokens == 110 * len(models.requests)
    assert "Report from your child" not in models.requests[-1].text
    events = [e for e in await assert_sound(session) if e.session_id == leaf.id]
    assert {"message", "reply", "tool_started", "tool_result"} <= {e.type for e in events}


async def test_stopping_one_subagent_leaves_its_parent_to_go_on(engine, models, runtime):
    models.script = {
        "go": [*subagent(engine, "slow"), "went on"],
        "slow": [shell(engine, "touch x")],
    }
    session = await runtime.start(coder(engine), "@@go")
    asked = await seen(session, "asked")
    assert await runtime.session(asked.session_id).stop()
    assert (await session.wait(60)).output == "went on"
    assert [view.outcome for view in await session.tree()] == ["result", "abandoned"]
    assert not Path("x").exists()
    await assert_sound(session)


async def test_the_turn_waits_for_a_background_subagent_and_hears_of_it(engine, models, runtime):
    async def late(_):
        while not any(len(asked.results) for asked in models.asked("go")):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.3)
        return "LATE NEWS"

    def final(asked):
        return "heard" if "LATE NEWS" in asked.text else "not yet"

    models.script = {"go": [*subagent(engine, "late", background=True), final], "late": [late]}
    models.script[None] = [final]
    result = await runtime.run(coder(engine), "@@go")
    assert result.output == "heard"
    await assert_sound(runtime.session(result.session_id))


async def test_codex_subagents_of_the_older_dialect(models, runtime):
    def wait(asked):
        return call("multi_agent_v1.wait_agent", targets=[asked.results[0].split('"')[3]])

    spawn = call("multi_agent_v1.spawn_agent", message="@@kid")
    models.script = {"go": [spawn, wait, "done"], "kid": ["kid done"]}
    result = await runtime.run(coder("codex", model="gpt-5.6-luna"), "@@go")
    _, kid = await runtime.session(result.session_id).tree()
    assert (kid.title, kid.summary, kid.usage.tokens) == ("@@kid", "kid done", 110)


async def test_a_subagent_that_is_given_more_work_gets_another_turn(models, runtime):
    more = call("collaboration.followup_task", target="kid", message="@@more")
    spawn, wait = subagent("codex", "kid")
    models.script = {"go": [spawn, wait, more, wait, "done"], "kid": ["one"], "more": ["two"]}
    result = await runtime.run(coder("codex"), "@@go")
    _, kid = await runtime.session(result.session_id).tree()
    assert (kid.turns, kid.summary) == (2, "two")


async def test_a_subagent_delegates_as_its_agent_may(engine, models, runtime):
    helper = Agent("helper", model=ScriptedModel(["helped"]))
    models.script = {
        "go": [*subagent(engine, "kid"), "done"],
        "kid": [mcp(engine, "retinue", "spawn_helper", task="help"), answer],
    }
    result = await runtime.run(coder(engine, delegates=[helper]), "@@go")
    _, kid, child = await runtime.session(result.session_id).tree()
    assert child.parent_id == kid.id and "helped" in kid.summary


async def test_a_subagents_usage_spends_the_budget(engine, models, runtime):
    models.script = {"go": [*subagent(engine, "kid"), "done"], "kid": [shell(engine, "sleep 0.1")]}
    with pytest.raises(TurnFailed, match="tokens limit") as failure:
        await runtime.run(
            coder(engine), "@@go", limits=Limits(tokens=500), permission_mode="unrestricted"
        )
    await assert_sound(runtime.session(failure.value.result.session_id))


async def test_a_program_holds_its_slot_while_its_subagent_works_but_not_while_it_delegates(
    models, runtime, monkeypatch
):
    monkeypatch.setenv("RETINUE_MAX_PROCESSES", "1")
    work = shell("claude", "touch began; while [ ! -e open ]; do sleep 0.05; done")
    models.script = {
        "go": [*subagent("claude", "kid"), "done"],
        "kid": [work, mcp("claude", "retinue", "spawn_helper", task="@@help"), answer],
        "help": ["helped"],
    }
    lead = coder("claude", delegates=[coder("codex", "helper")])
    first = await runtime.start(lead, "@@go", permission_mode="unrestricted")
    await until(Path("began").exists)
    second = await runtime.start("codex", "@@other")
    assert (await second.wait(1.5)).outcome == "pending" and not models.asked("other")
    Path("open").touch()
    assert (await first.wait(90)).output == "done" and (await second.wait(90)).outcome == "result"


async def test_a_mixed_tree_in_separate_worktrees(models, runtime):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "start"], check=True)
    models.script = {
        "build": [*subagent("claude", "maker"), "Claude built it."],
        "maker": [shell("claude", "echo new > feature.txt"), "made"],
        "review": [*subagent("codex", "reader"), "Codex reviewed it."],
        "reader": [never],
    }
    both = [call("spawn_builder", task="@@build"), call("spawn_reviewer", task="@@review")]
    team = [
        coder("claude", "builder", isolation="worktree"),
        coder("codex", "reviewer", isolation="worktree"),
    ]
    session = await runtime.start(
        Agent("lead", model=ScriptedModel(relay(both)), delegates=team), "go"
    )

    asked = (await seen(session, "asked")).event.interaction
    await until(lambda: models.asked("reader"))
    await seen(session, "turn_started", agent="reader")
    views = {view.agent: view for view in await session.tree()}
    assert asked.path == ("lead", "builder", "general-purpose")
    assert (views["reader"].depth, views["reader"].operations) == (2, ("stop",))
    await runtime.session(views["reader"].id).stop()
    await runtime.respond(asked, True)

    result = await session.wait(60)
    branch = f"retinue/builder-{views['builder'].id}"
    for text in ("Claude built it.", "Codex reviewed it.", branch, "feature.txt"):
        assert text in result.output
    assert subprocess.check_output(["git", "show", f"{branch}:feature.txt"]) == b"new\n"
    assert not Path("feature.txt").exists()
    outcomes = {view.agent: view.outcome for view in await session.tree()}
    assert (outcomes.pop("reader"), set(outcomes.values())) == ("abandoned", {"result"})
    await assert_sound(session)
