import asyncio
import re

import pytest
from aiohttp import web
from support.provider import never
from support.trees import Gate, assert_sound, relay, results, said, seen, steps

from retinue import Agent, Limits, Refused, TurnFailed
from retinue.engines.loop.compaction import REQUEST
from retinue.testing import ScriptedModel, call


async def fetch(size: int = 4) -> str:
    return "x" * size


def tower(levels, model, **limits):
    agent = Agent(f"a{levels}", model=model)
    for level in reversed(range(levels)):
        agent = Agent(
            f"a{level}", model=model, delegates=[agent], limits=None if level else Limits(**limits)
        )
    return agent


async def capped(awaitable):
    with pytest.raises(TurnFailed) as failure:
        await awaitable
    assert failure.value.result.outcome == "limit-reached"
    return failure.value.result


async def test_the_default_caps_end_a_tree_where_every_reply_delegates(runtime):
    def reply(request):
        return (
            [call(request.tools[0].name, task="t")] * 5
            if request.tools and steps(request) < 2
            else "ok"
        )

    result = await runtime.run(tower(8, ScriptedModel(reply)), "go")
    views = await runtime.session(result.session_id).tree()
    assert len(views) == 200 and max(view.depth for view in views) <= 5


async def test_a_dispatch_past_the_depth_names_the_cap_and_the_chain():
    model = ScriptedModel(lambda r: results(r)[0] if steps(r) else call(r.tools[0].name, task="t"))
    output = (await tower(7, model).run("go")).output
    assert re.search(r"depth cap of 5: a0 \(\w+\) -> .* -> a5 \(\w+\) -> a6", output)


async def test_blocking_calls_queue_for_fanout_and_background_ones_are_refused(runtime):
    live, peak = set(), []

    async def work(request):
        live.add(said(request))
        peak.append(len(live))
        await asyncio.sleep(0.01)
        live.remove(said(request))
        return "ok"

    worker = Agent("worker", model=ScriptedModel(work))
    calls = [call("spawn_worker", task=str(i)) for i in range(9)]
    await runtime.run(
        Agent("lead", model=ScriptedModel(relay(calls)), delegates=[worker]),
        "go",
        limits={"fanout": 2},
    )
    assert len(peak) == 9 and max(peak) <= 2

    calls = [call("spawn_worker", task="t", background=True)] * 3
    lead = Agent(
        "lead",
        model=ScriptedModel(relay(calls)),
        delegates=[Agent("worker", model=ScriptedModel(Gate()))],
    )
    session = await runtime.start(lead, "go", limits={"fanout": 2}, chat=True)
    assert "fanout cap of 2" in (await session.wait()).output


async def test_a_child_cannot_raise_a_cap_but_can_lower_one():
    def team(child_steps):
        worker = Agent(
            "worker",
            model=ScriptedModel(lambda r: call("fetch") if r.may_call else "partial"),
            tools=[fetch],
            limits=Limits(steps=child_steps),
        )
        return Agent(
            "lead",
            model=ScriptedModel(relay(call("spawn_worker", task="t"))),
            delegates=[worker],
            limits=Limits(steps=4),
        )

    assert "steps limit of 4" in (await team(99).run("go")).output
    assert "steps limit of 2" in (await team(2).run("go")).output


async def test_a_budget_spent_inside_a_child_stops_the_tree_and_a_higher_one_goes_on(runtime):
    child = ScriptedModel(
        lambda r: [f"note {steps(r)}", call("fetch")] if steps(r) < 5 else "whole", usd=1
    )
    script = [
        call("spawn_worker", task="t"),
        call("manage_children", action="wait"),
    ]
    model = ScriptedModel([*script, lambda r: results(r)[-1].splitlines()[-1]], usd=1)
    lead = Agent("lead", model=model, delegates=[Agent("worker", model=child, tools=[fetch])])
    result = await capped(runtime.run(lead, "go", id="job", limits={"usd": 3}))
    assert (result.usage.usd, len(model.requests), len(child.requests)) == (3, 1, 2)
    assert "note 1" in result.output and "usd limit of $3" in result.error
    assert (await capped(runtime.run(lead, "go", id="job"))).turn == 1
    result = await runtime.run(lead, "go", id="job", retry=True, limits={"usd": 20})
    assert (result.output, result.usage.usd, len(child.requests)) == ("whole", 9, 6)
    await assert_sound(runtime.session("job"))


async def test_a_childs_own_budget_ends_only_that_child():
    worker = Agent(
        "worker",
        model=ScriptedModel(lambda r: call("fetch"), usd=1),
        tools=[fetch],
        limits=Limits(usd=2),
    )
    lead = Agent(
        "lead", model=ScriptedModel(relay(call("spawn_worker", task="t"))), delegates=[worker]
    )
    result = await lead.run("go")
    assert "limit-reached" in result.output and result.usage.usd == 2


async def test_running_out_of_steps_gets_one_closing_call():
    model = ScriptedModel([call("fetch"), call("fetch"), ["Best so far.", call("fetch")]])
    result = await capped(
        Agent("solo", model=model, tools=[fetch], limits=Limits(steps=2)).run("go")
    )
    assert result.output == "Best so far."
    assert [request.may_call for request in model.requests] == [True, True, False]


@pytest.mark.parametrize("limit", ["turn_seconds", "step_seconds"])
async def test_a_slow_tool_or_model_runs_out_of_time(provider, limit):
    async def hang():
        await asyncio.Event().wait()

    provider.script["m"] = [call("hang"), "Best so far.", never, "Still the best."]
    agent = Agent("solo", model="openai:m", tools=[hang], limits={limit: 2})
    for answer in ("Best so far.", "Still the best."):
        result = await capped(agent.run("go"))
        assert result.output == answer and limit in result.error


async def test_waiting_for_people_or_children_is_not_counted_as_time(runtime):
    worker = Agent(
        "worker", model=ScriptedModel(relay(call("fetch"))), tools=[fetch], confirm_before=["fetch"]
    )
    lead = Agent(
        "lead", model=ScriptedModel(relay(call("spawn_worker", task="t"))), delegates=[worker]
    )
    session = await runtime.start(lead, "go", limits={"turn_seconds": 2, "step_seconds": 2})
    asked = await seen(session, "asked")
    await asyncio.sleep(2.2)
    await session.respond(asked.event.interaction, True)
    assert (await session.wait()).output == "xxxx"


async def test_oversized_results_are_capped_and_stay_readable_in_pages():
    text = "".join(f"{number:05}," for number in range(5000))
    pages = []

    def reply(request):
        if not request.tools or request.items[-1].text == REQUEST:
            return "A summary."
        if not steps(request) and not pages:
            return [call("spawn_worker", task=str(i)) for i in range(7)]
        last = results(request)[-1]
        if not pages:
            assert sum(map(len, results(request))) < 9000
            reply.id = re.search(r'id="(\w+)"', last)[1]
        pages.append(last.partition("\n[")[0])
        offset = re.search(r"offset[= ](\d+)", last)
        return call("read_result", id=reply.id, offset=int(offset[1])) if offset else "Read it."

    worker = Agent("worker", model=ScriptedModel(lambda _: text))
    await Agent("lead", model=ScriptedModel(reply, context_tokens=8000), delegates=[worker]).run(
        "go"
    )
    assert "".join(pages) == text


def long_job(calls):
    def reply(seen):
        if not seen.tools or seen.said[-1] == REQUEST:
            return "What happened so far."
        calls.append(seen)
        return [call("fetch", size=700)] * 2 if len(calls) < 30 else "Finished."

    return reply


@pytest.mark.parametrize("prefix", ["openai-chat", "anthropic", "openai"])
async def test_a_childs_context_is_compacted_before_it_overflows(provider, prefix):
    provider.script["m"] = long_job(calls := [])
    worker = Agent("worker", model=f"{prefix}:m", tools=[fetch], limits=Limits(context_tokens=4000))
    lead = Agent(
        "lead",
        model=ScriptedModel(relay(call("spawn_worker", task="The task."))),
        delegates=[worker],
    )
    result = await lead.run("go")
    assert result.output == "Finished." and result.usage.requests == len(provider.requests) + 2
    assert max(len(str(seen.body)) // 4 for seen in provider.requests) < 4000
    assert "What happened so far." in calls[-1].task and calls[-1].said[1] == "The task."


async def test_context_is_compacted_when_the_provider_says_that_it_overflowed(provider):
    job = long_job([])
    error = {"error": {"code": "context_length_exceeded", "message": "Too long."}}
    provider.script["m"] = lambda s: (
        web.json_response(error, status=400) if len(str(s.body)) > 12_000 else job(s)
    )
    assert (
        await Agent("solo", model="openai-chat:m", tools=[fetch]).run("go")
    ).output == "Finished."


async def test_reopening_a_grandchild_cannot_pass_the_fanout_above_it(runtime):
    gate = Gate()
    leaf = Agent("leaf", model=ScriptedModel(["first", gate]))
    mid = Agent("mid", model=ScriptedModel(relay(call("spawn_leaf", task="t"))), delegates=[leaf])
    top = Agent(
        "top", model=ScriptedModel(relay(*[call("spawn_mid", task="t")] * 2)), delegates=[mid]
    )
    session = await runtime.start(top, "go", limits={"fanout": 1})
    await gate.reached.wait()
    with pytest.raises(Refused, match="fanout cap"):
        await runtime.session((await session.children())[1].id).send("More.")
