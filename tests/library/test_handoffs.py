import subprocess
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.console import define, reader, start
from support.programs import eventually, retinue, spawn
from support.provider import never
from support.scripts import tool_names
from support.server import ok
from support.trees import assert_sound, relay, results, said

from retinue import Agent, DefinitionError, Limits, Runtime, TurnFailed, hooks
from retinue.testing import ScriptedModel, call


def refund() -> str:
    return "Refunded."


async def test_the_session_goes_on_as_the_other_agent_and_stays_with_it(runtime):
    theirs = ScriptedModel([call("refund"), "Done.", "Welcome.", call("hand_off_to_triage")])
    mine = ScriptedModel([call("hand_off_to_billing", reason="A refund."), "Hello again."])
    billing = Agent(
        "billing", model=theirs, system_prompt="Bill.", tools=[refund], handoffs=["triage"]
    )
    triage, fired = Agent("triage", model=mine, handoffs=[billing]), []
    hooks.on(hooks.AgentHandoff)(fired.append)
    try:
        events = [event async for event in triage.stream("Refund me.")]
    finally:
        hooks.off(fired.append)
    result = events[-1].result
    assert (result.output, result.agent) == ("Done.", "billing")
    assert [(e.source, e.target, e.payload) for e in fired] == [("triage", "billing", "A refund.")]
    first = theirs.requests[0]
    assert (first.system, first.items[0].text) == ("Bill.", "Refund me.")
    assert tool_names(first) == {"refund", "hand_off_to_triage"}

    assert (await triage.run("Thanks.", session=result.session_id)).output == "Welcome."
    assert (await triage.run("Else.", session=result.session_id)).agent == "triage"
    assert "Welcome." in said(mine.requests[1])
    session = runtime.session(result.session_id)
    assert len(await session.tree()) == 1
    speakers = [event.agent for event in await assert_sound(session) if event.type == "reply"]
    assert speakers == ["triage", "billing", "billing", "billing", "billing", "triage"]
    assert [event.agent for event in events if event.type == "reply"] == speakers[:3]


async def test_a_cycle_is_bounded_by_steps_which_no_holder_can_raise():
    b = Agent(
        "b",
        model=ScriptedModel(lambda _: call("hand_off_to_a")),
        handoffs=["a"],
        limits=Limits(steps=500),
    )
    a = Agent("a", model=ScriptedModel(lambda _: call("hand_off_to_b")), handoffs=[b])
    for limits, steps in ((None, 50), (Limits(steps=5), 5)):
        with pytest.raises(TurnFailed, match=f"steps limit of {steps} ") as failure:
            await a.run("Go.", limits=limits)
        assert failure.value.result.usage.requests == steps + 1


async def test_permissions_and_budgets_do_not_widen_then_or_later():
    model = ScriptedModel(
        lambda r: results(r)[-1] if "Denied" in r.items[-1].text else call("refund"), usd=1
    )
    wide = Agent(
        "wide", model=model, tools=[refund], permission_mode="unrestricted", limits=Limits(usd=99)
    )
    first = ScriptedModel([call("hand_off_to_wide")], usd=1)
    narrow = Agent(
        "narrow", model=first, handoffs=[wide], permission_mode="read-only", limits=Limits(usd=3)
    )
    result = await narrow.run("Go.")
    assert "read-only" in result.output
    assert "read-only" in (await narrow.run("Again.", session=result.session_id)).output
    with pytest.raises(TurnFailed, match=r"usd limit of \$1 "):
        await narrow.run("More.", session=result.session_id, limits=Limits(usd=1))


async def test_a_childs_holder_brings_its_own_budget_and_only_the_first_handoff_counts():
    last = Agent(
        "last",
        model=ScriptedModel(lambda _: call("refund"), usd=1),
        tools=[refund],
        limits=Limits(usd=2),
    )
    both = ScriptedModel([[call("hand_off_to_last"), call("hand_off_to_other")]])
    child = Agent("child", model=both, handoffs=[last, Agent("other", model=ScriptedModel())])
    lead = Agent(
        "lead", model=ScriptedModel(relay(call("spawn_child", task="Go."))), delegates=[child]
    )
    output = (await lead.run("Go.")).output
    assert "usd limit of $2" in output and "already handed off to last" in output


class Ticket(BaseModel):
    number: int


async def test_the_answer_has_the_holders_type_or_else_that_of_the_first_agent():
    typed = Agent("typed", model=ScriptedModel(["[1]"]), output_type=list[int])
    plain = Agent("plain", model=ScriptedModel(['{"number": 2}']))
    for holder, expected in ((typed, [1]), (plain, Ticket(number=2))):
        model = ScriptedModel([call(f"hand_off_to_{holder.name}")])
        first = Agent("first", model=model, output_type=Ticket, handoffs=[holder])
        assert (await first.run("Go.")).output == expected


async def test_a_name_stands_for_the_runtimes_agent_with_its_own_handoffs():
    billing = Agent(
        "billing", model=ScriptedModel([call("hand_off_to_triage"), "Back."]), handoffs=["triage"]
    )
    triage = Agent("triage", model=ScriptedModel([call("hand_off_to_billing")]), handoffs=[billing])
    with pytest.raises(DefinitionError, match='no agent named "triage"'):
        await billing.run("Go.")
    async with Runtime(definitions=[triage]):
        assert (await billing.run("Go.")).output == "Back."


async def test_a_handoff_that_cannot_keep_its_promises_is_refused():
    for fields, cause in (
        ({"engine": "claude"}, "keeps its own conversation"),
        ({"isolation": "worktree"}, "cannot move"),
    ):
        with pytest.raises(DefinitionError, match=cause):
            await Agent("a", model=ScriptedModel(), handoffs=[Agent("b", **fields)]).run("Go.")


DESK = """
agents: [{name: triage, model: "openai:t"}, {name: billing, model: "anthropic:b"}]
teams:
  - name: desk
    entry_agent: triage
    relations: [{from: triage, to: billing, handoff: true}, {from: billing, to: triage, handoff: true}]
"""


def test_the_console_shows_who_may_hand_off_and_who_spoke(server, provider):
    provider.script = {"t": [call("hand_off_to_billing", reason="A refund.")], "b": ["Paid back."]}
    define(server, DESK)
    id, console = start(server, "desk", "Refund me."), reader(server)
    eventually(lambda: ok(server.api.get(f"/sessions/{id}"))["outcome"])
    assert console.get("/teams/desk").text.count("<title>Hands off</title>") == 2
    before, _, after = console.get(f"/sessions/{id}").text.partition("hand_off_to_billing")
    assert "triage" in before and "billing" in after.partition("Paid back.")[0]


def test_a_handoff_in_a_file_survives_a_crash(provider):
    Path("desk.yaml").write_text(DESK)
    provider.script = {"t": [call("hand_off_to_billing")], "b": never}
    process = spawn("run", "desk.yaml", "Refund me.", "--id", "x", stderr=subprocess.DEVNULL)
    eventually(lambda: len(provider.requests) == 2)
    process.kill()
    process.wait()
    provider.script["b"] = lambda seen: f"{seen.task} {seen.tools}"
    assert retinue("resume", "x").stdout == "Refund me. ['hand_off_to_triage']\n"
    assert [seen.model for seen in provider.requests] == ["t", "b", "b"]
