"""The five strategies, and what happens when a participant, plan or route goes wrong."""

import asyncio
import json
import re

import pytest
from support.paths import ROOT
from support.programs import retinue_json
from support.trees import Gate, assert_sound, orchestration_run, relay, said, seen

from retinue import Agent, DefinitionError, Limits, Orchestration, TurnFailed, tool
from retinue.models.protocol import ModelError
from retinue.service import operations, runs
from retinue.testing import ScriptedModel, call

EXAMPLES = ROOT / "examples"
DOWN = ModelError("down")


def agent(name, script=None, usd=0, **fields):
    model = ScriptedModel(script or (lambda _: f"<{name}>"), usd=usd)
    made = Agent(name, model=model, **fields)
    vars(made)["requests"] = model.requests
    return made


def of(strategy, *participants, **settings):
    return Orchestration(strategy, strategy=strategy, participants=participants, **settings)


def plan(*items):
    return json.dumps([dict(zip(("agent", "task", "depends_on"), i, strict=False)) for i in items])


async def failure(run):
    with pytest.raises(TurnFailed) as caught:
        await run
    return caught.value.result


async def test_one_that_speaks_again_gets_only_what_is_new():
    writer, critic = agent("writer", ["draft", "final"]), agent("critic")
    assert (await of("sequential", writer, critic, writer).run("Write.")).output == "final"
    first, draft, new = (item.text for item in writer.requests[1].items)
    assert "writer, critic" in first and draft == "draft"
    assert "<critic>" in new and "draft" not in new and "Participants" not in new


async def test_a_sequence_ends_at_a_failure_and_a_retry_goes_on_from_it(runtime):
    a, b, c = agent("a"), agent("b", [DOWN, "<b>"]), agent("c")
    line = of("sequential", a, b, c)
    result = await failure(line.run("go", id="run"))
    assert result.error == "b failed (api-error): down" and "<a>" in result.output
    assert not c.requests
    assert (await line.run("go", id="run", retry=True)).output == "<c>"
    run = await orchestration_run(runtime, "run")
    assert len(a.requests) == 1 and len(run["handoffs"]) == 3
    assert [each["output"] for each in run["contributions"]] == ["<a>", "<b>", "<c>"]


async def test_a_sequence_waits_for_an_approval(runtime):
    @tool(confirm=True)
    def send() -> str:
        """Send."""
        return "sent"

    first, second = agent("first", relay(call("send")), tools=[send]), agent("second")
    session = await runtime.start(of("sequential", first, second), "go")
    (interaction,) = (await session.wait()).interactions
    assert (await orchestration_run(runtime, session.id))[
        "status"
    ] == "needs_input" and not second.requests
    await session.respond(interaction, True)
    assert (await session.wait(attended=True)).output == "<second>"


async def test_parallel_keeps_to_its_concurrency_and_to_participant_order(runtime):
    gates = [Gate(f"<{name}>") for name in "abc"]
    agents = [agent(name, [gate]) for name, gate in zip("abc", gates, strict=True)]
    session = await runtime.start(of("parallel", *agents, max_concurrency=2), "go")
    await gates[0].reached.wait(), await gates[1].reached.wait()
    assert len(await session.children()) == 2
    gates[1].open.set(), gates[2].open.set()
    await seen(session, "turn_ended", "c")
    gates[0].open.set()
    assert (await session.wait()).output == "[a]\n<a>\n\n[b]\n<b>\n\n[c]\n<c>"
    assert "<b>" not in said(agents[2].requests[0])


@pytest.mark.parametrize(
    ("strategy", "role"),
    [("parallel", "aggregator"), ("debate", "judge"), ("hierarchical", "manager")],
)
async def test_a_failure_is_named_to_the_coordinator_and_all_failing_fails(runtime, strategy, role):
    def boss(*workers):
        planned = [plan(*((name, "work") for name in workers))] * (role == "manager")
        return agent("boss", [*planned, "verdict"])

    bad, chief = agent("bad", lambda _: DOWN), boss("good", "bad")
    result = await of(strategy, agent("good"), bad, (chief, role)).run("go")
    assert "bad failed (api-error): down" in said(chief.requests[-1])
    run = await orchestration_run(runtime, result.session_id)
    assert ("bad", "down") in [(each["agent"], each["error"]) for each in run["contributions"]]
    result = await failure(of(strategy, bad, (boss("bad"), role)).run("go"))
    assert result.outcome == "failed" and "every participant failed" in result.error


@pytest.mark.parametrize(
    ("rule", "text", "matches"),
    [
        ("bug", "I was debugging", False),
        ("bug", "Two BUGS!", True),
        ("bug", "a bugle", False),
        ("query", "slow queries", True),
        ("crash", "it crashes", True),
        ("credit card", "my Credit\ncards", True),
        ("credit card", "credit for a card", False),
        ("c++", "help with C++.", True),
        ("退款", "我要退款谢谢", True),
        ("bug", "有一个bug需要修", True),
        ("คืนเงิน", "ขอคืนเงินครับ", True),
        ("größe", "GRÖSSE", True),
        ("caf", "cafe\u0301", False),
        ("कम", "कमी", False),
    ],
)
async def test_rules_match_whole_words(rule, text, matches):
    desk = of("router", agent("hit"), (agent("other"), "default"), router_rules={rule: "hit"})
    assert (await desk.run(text)).output == ("<hit>" if matches else "<other>")


async def test_the_first_declared_rule_wins_and_no_route_fails(runtime):
    await runtime.save(of("router", agent("a"), agent("b"), router_rules={"zoo": "b", "ant": "a"}))
    assert (await runtime.run("router", "An ant in a zoo")).output == "<b>"
    assert "no router rule matches" in (await failure(runtime.run("router", "Hello"))).error


@pytest.mark.parametrize(
    "replies",
    [
        ["**Tech Support**."],
        ['{"agent": "tech-support"}'],
        ["This is not for billing, so tech_support should take it.", "`tech_support`"],
        ["<think>billing could</think>\ntech-support"],
        ["I would not choose\nbilling", "tech-support"],
        ["billing or tech-support", "nobody", "tech-support"],
    ],
)
async def test_a_routers_reply_is_one_name_alone_or_asked_for_again(replies):
    picker = agent("picker", replies)
    desks = agent("billing"), agent("support"), agent("tech-support", description="Fixes things.")
    assert (await of("router", *desks, router_agent=picker).run("Help")).output == "<tech-support>"
    assert len(picker.requests) == len(replies)
    assert "tech-support: Fixes things." in picker.requests[-1].items[-1].text


async def test_a_router_that_never_chooses_does_not_fall_back():
    desk = of("router", agent("a"), router_agent=agent("picker", lambda _: "Hm."), default="a")
    assert "picker gave no usable choice" in (await failure(desk.run("Help"))).error


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (f"<think>[1]</think>\n```json\n{plan(('worker', 'x'))}\n```", None),
        (f'{{"plan": {plan(("Worker", "x"))}}}', None),
        ('[{"agent": "worker", "task": "x", "after": [2]}]', 'the key "after"'),
        ("I will do it myself.", "not JSON"),
        ("[]", "1 to 200 items"),
        (plan(("worker", "x"), ("worker", "y"))[:-4], "not JSON alone"),
        (plan(("wroker", "x")), 'Did you mean "worker"'),
        (plan(("worker", "x", [7])), "not an item"),
        (plan(("worker", "x", [2]), ("worker", "y", [1])), "wait for each other"),
    ],
)
async def test_a_plan_is_read_or_sent_back_with_its_error(reply, complaint):
    boss = agent("boss", [reply, *([plan(("worker", "x"))] if complaint else []), "done"])
    assert (await of("hierarchical", agent("worker"), manager=boss).run("go")).output == "done"
    assert (complaint or "<worker>") in boss.requests[1].items[-1].text


async def test_a_manager_that_cannot_plan_fails_and_is_asked_again_on_retry():
    team = of("hierarchical", agent("w"), manager=agent("boss", [*"???", plan(("w", "x")), "done"]))
    assert (
        "boss gave no usable plan: it is not JSON" in (await failure(team.run("go", id="r"))).error
    )
    assert (await team.run("go", id="r", retry=True)).output == "done"


async def test_a_second_plan_is_not_taken_for_the_answer():
    boss = agent("boss", [plan(("w", "x")), plan(("w", "y")), "done"])
    assert (await of("hierarchical", agent("w"), manager=boss).run("go")).output == "done"
    (only,) = boss.requests[2].items
    assert "<w>" in only.text and "JSON" not in only.text


async def test_workers_start_as_soon_as_they_can(runtime):
    gate = Gate()
    items = (
        ("slow", "s"),
        ("fast", "f"),
        ("fast", "again", [2]),
        ("bad", "b"),
        ("fast", "never", [4]),
    )
    boss, fast = agent("boss", [plan(*items), "done"]), agent("fast")
    workers = agent("slow", [gate]), fast, agent("bad", [DOWN])
    session = await runtime.start(of("hierarchical", *workers, manager=boss), "go")
    await seen(session, "turn_ended", "fast", 2)
    gate.open.set()
    assert (await session.wait()).output == "done"
    assert [len(request.items) for request in fast.requests] == [1, 3]
    assert "did not start, because item 4 failed" in said(boss.requests[1])


async def test_new_input_to_debaters_grows_linearly():
    async def new_input(rounds):
        debaters = [agent(name, lambda _: "word " * 100) for name in "abcd"]
        transcript = (await of("debate", *debaters, rounds=rounds).run("Why?")).output
        assert transcript.count("word " * 99) == 4 * rounds
        total = 0
        for debater in debaters:
            previous = ""
            for request in debater.requests:
                assert said(request).startswith(previous)
                total, previous = total + len(said(request)) - len(previous), said(request)
        assert previous.count("word " * 99) == 4 * rounds - 1
        return total

    assert await new_input(10) < 2.3 * await new_input(5)


async def test_a_capped_debate_resumes_with_what_was_said(runtime):
    bad, a, b = agent("bad", [DOWN]), agent("a", usd=1), agent("b", usd=1)
    debate = of("debate", bad, a, b, rounds=3)
    result = await failure(debate.run("go", id="run", limits=Limits(usd=3)))
    assert result.outcome == "limit-reached" and result.output.count("<a>") == 2
    assert (await debate.run("go", id="run", retry=True, limits=Limits(usd=6))).usage.usd == 6
    assert [len(each.requests) for each in (bad, a, b)] == [1, 3, 3]


async def test_orchestrations_nest_are_delegated_to_and_stop(runtime):
    gate = Gate()
    inner = of(
        "router",
        agent("bug", [gate]),
        (agent("rest", [gate]), "default"),
        router_rules={"bug": "bug"},
    )
    outer = of("parallel", inner, agent("bug-finder"))
    lead = agent("lead", [call("spawn_parallel", task="Hello")], delegates=[outer])
    session = await runtime.start(lead, "go")
    await gate.reached.wait()
    await session.stop()
    outcomes = {view.agent: view.outcome for view in await session.tree()}
    assert {outcomes[name] for name in ("lead", "parallel", "router", "rest")} == {"abandoned"}
    await assert_sound(session)


async def test_history_is_paged(runtime):
    line = of("sequential", agent("a"))
    ids = [(await line.run(str(number))).session_id for number in range(3)]
    await agent("plain").run("go")
    first = await runs.list_runs(runtime.caller(), operations.ListRuns(limit=2))
    rest = await runs.list_runs(runtime.caller(), operations.ListRuns(cursor=first.next_cursor))
    assert [run.run_id for run in first.items + rest.items] == ids[::-1]


@pytest.mark.parametrize(
    ("strategy", "settings", "message"),
    [
        ("debate", {"round": 2}, 'Did you mean "rounds"'),
        ("debate", {"judge": "nobody"}, 'no agent named "nobody"'),
        ("debate", {"judge": "a"}, "nobody to work with"),
        ("hierarchical", {}, "no manager"),
    ],
)
async def test_a_wrong_orchestration_is_not_saved(runtime, strategy, settings, message):
    with pytest.raises(DefinitionError, match=message):
        await runtime.save(of(strategy, agent("a"), **settings))


@pytest.mark.parametrize("name", ["sequential", "parallel", "router", "hierarchical", "debate"])
async def test_the_examples_run(provider, name):
    def reply(seen):
        return plan(("headliner", "x")) if "JSON" in seen.said[-1] else "billing"

    provider.script, file = {"m": reply}, EXAMPLES / f"{name}.yaml"
    task = re.search(r'yaml "(.*)"', file.read_text())[1]
    result = await asyncio.to_thread(retinue_json, "run", file, task, "--model", "openai:m")
    assert result["output"] == "billing" and len(provider.requests) > 1
