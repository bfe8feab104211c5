import asyncio
import threading
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel
from support.trees import Gate, assert_sound, relay, results, said, seen

from retinue import Agent, DefinitionError, Limits, Refused, ToolContext, TurnFailed, tool
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel, call


async def lookup(query: str, depth: Literal["shallow", "deep"] = "shallow") -> str:
    """Look a query up.

    Args:
        query: What to find.
    """
    return f"{depth} facts on {query}"


async def test_a_child_sees_only_its_task_and_its_own_tools(runtime):
    child = ScriptedModel([call("lookup", query="crdt"), "They merge."])
    researcher = Agent("researcher", description="Finds facts.", model=child, tools=[lookup])
    parent = ScriptedModel(relay(call("spawn_researcher", task="Explain CRDTs.")))
    result = await runtime.run(
        Agent("lead", model=parent, delegates=[researcher]), "A secret brief."
    )

    assert (result.output, result.outcome, result.usage.requests) == ("They merge.", "result", 4)
    assert said(child.requests[0]) == "Explain CRDTs."
    assert [tool.name for tool in child.requests[0].tools] == ["lookup"]
    assert (
        child.requests[0].tools[0].parameters["properties"]["query"]["description"]
        == "What to find."
    )
    assert "Finds facts." in parent.requests[0].tools[0].description
    lead, below = await runtime.session(result.session_id).tree()
    assert (lead.usage.requests, lead.total.requests, below.depth) == (2, 4, 1)
    await assert_sound(runtime.session(result.session_id))


def test_run_sync_and_a_continued_conversation():
    model = ScriptedModel(["Hello.", "Again."])
    agent = Agent("solo", model=model)
    first = agent.run_sync("Hi.")
    second = agent.run_sync("More.", session=first.session_id)
    assert (second.turn, second.usage.requests) == (2, 1)
    assert said(model.requests[1]) == "Hi.\nHello.\nMore."


async def test_the_same_id_returns_the_stored_outcome_and_refuses_another_task(runtime):
    agent = Agent("solo", model=ScriptedModel(["once"]))
    runs = await asyncio.gather(*(runtime.run(agent, "go", id="job") for _ in range(3)))
    assert [run.output for run in runs] == ["once"] * 3
    assert (await runtime.session("job").result()).output == "once"
    with pytest.raises(Refused, match="different task"):
        await runtime.run(agent, "other", id="job")


async def test_delegations_overlap_and_one_failure_spares_its_siblings(runtime):
    together = asyncio.Barrier(3)

    async def work(request):
        await together.wait()
        return ModelError("boom") if said(request) == "b" else said(request).upper()

    worker = Agent("worker", model=ScriptedModel(work))
    parent = ScriptedModel(relay([call("spawn_worker", task=task) for task in "abc"]))
    result = await runtime.run(Agent("lead", model=parent, delegates=[worker]), "go")
    a, b, c = result.output.split(" | ")
    assert (a, c) == ("A", "C")
    assert "api-error" in b and "boom" in b


@pytest.mark.parametrize(("mode", "order"), [("sequential", "aAbB"), ("parallel", "abAB")])
async def test_tools_run_in_order_unless_parallel(mode, order):
    log, both = [], asyncio.Barrier(2 if mode == "parallel" else 1)

    async def mark(name: str):
        log.append(name)
        await both.wait()
        log.append(name.upper())

    model = ScriptedModel([[call("mark", name="a"), call("mark", name="b")], "ok"])
    await Agent("solo", model=model, tools=[mark], tool_execution=mode).run("go")
    assert log[:2] == list(order[:2]) and sorted(log) == sorted(order)


async def test_mistaken_calls_go_back_to_the_model():
    def broken():
        raise ValueError("no luck")

    mistakes = [call("lookup", querry="x"), call("lookupp"), call("broken")]
    result = await Agent("solo", model=ScriptedModel(relay(mistakes)), tools=[lookup, broken]).run(
        "go"
    )
    invalid, unknown, raised = result.output.split(" | ")
    assert "query: Field required" in invalid
    assert 'Did you mean "lookup"?' in unknown
    assert raised == "ValueError: no luck"


async def test_tools_of_every_shape():
    class Point(BaseModel):
        x: int

    class Store:
        def get(self, json: Point, _id: int = 3) -> dict:
            return {"x": json.x, "id": _id, "main": threading.current_thread().name == "MainThread"}

    def add(a: int, b: int) -> int:
        return a + b

    calls = [call("get", json={"x": 1}), call("add", b=2), call("named", query="q")]
    tools = [Store().get, partial(add, a=5), tool(name="named")(lookup)]
    result = await Agent("solo", model=ScriptedModel(relay(calls)), tools=tools).run("go")
    assert result.output == '{"x":1,"id":3,"main":false} | 7 | shallow facts on q'


async def test_user_and_deps_reach_a_grandchild_but_not_its_model(runtime):
    def whoami(ctx: ToolContext) -> str:
        return f"{ctx.user} {ctx.deps['db']} {ctx.agent}"

    model = ScriptedModel(relay(call("whoami")))
    leaf = Agent("leaf", model=model, tools=[whoami])
    mid = Agent("mid", model=ScriptedModel(relay(call("spawn_leaf", task="t"))), delegates=[leaf])
    top = Agent("top", model=ScriptedModel(relay(call("spawn_mid", task="t"))), delegates=[mid])
    assert (await runtime.run(top, "go", user="ada", deps={"db": 7})).output == "ada 7 leaf"
    assert model.requests[0].tools[0].parameters["properties"] == {}


async def test_output_type_is_validated_and_asked_for_again():
    class Verdict(BaseModel):
        score: int

    model = ScriptedModel(['{"score": "high"}', '```json\n{"score": 4}\n```'])
    assert (await Agent("judge", model=model, output_type=Verdict).run("go")).output == Verdict(
        score=4
    )
    assert "valid integer" in model.requests[1].items[-1].text


async def test_silence_is_never_an_empty_success():
    model = ScriptedModel(["", " ", ""])
    with pytest.raises(TurnFailed) as failure:
        await Agent("mute", model=model).run("go")
    assert failure.value.result.outcome == "failed-unreturned"
    model.assert_finished()


async def test_stream_gives_deltas_then_whole_replies_then_the_result(database):
    worker = Agent("worker", model=ScriptedModel([["in ", "parts"]]))
    lead = Agent(
        "lead", model=ScriptedModel(relay(call("spawn_worker", task="t"))), delegates=[worker]
    )
    events = [event async for event in lead.stream("go")]
    below = [(e.type, e.text) for e in events if e.depth == 1 and e.type in ("delta", "reply")]
    assert below == [("delta", "in "), ("delta", "parts"), ("reply", "in parts")]
    assert events[-1].result.output == "in parts"


async def test_stream_misses_no_delta_of_a_root_that_answers_at_once(runtime):
    agent = Agent("quick", model=ScriptedModel([["in ", "parts"], ["and ", "more"]]))
    first = [event async for event in runtime.stream(agent, "go")]
    second = [event async for event in runtime.stream(agent, "on", session=first[-1].session_id)]
    deltas = [event.text for event in first + second if event.type == "delta"]
    assert deltas == ["in ", "parts", "and ", "more"]


async def test_overlapping_streams_of_a_chat_each_give_their_own_turn(runtime):
    async def leads(request):
        last = request.items[-1].text
        if last in ("one", "two", "three"):
            return call("spawn_worker", task=last)
        return ["re: ", last]

    async def works(request):
        await asyncio.sleep(0.02)
        return f"{request.items[-1].text}!"

    worker = Agent("worker", model=ScriptedModel(works))
    lead = Agent("lead", model=ScriptedModel(leads), delegates=[worker])
    chat = (await runtime.run(lead, "hello")).session_id

    async def read(task):
        events = [event async for event in runtime.stream(lead, task, session=chat)]
        deltas = [event for event in events if event.type == "delta"]
        return ["".join(e.text for e in deltas if e.depth == depth) for depth in (0, 1)]

    tasks = ("one", "two", "three")
    assert await asyncio.gather(*map(read, tasks)) == [[f"re: {t}!", f"{t}!"] for t in tasks]


async def test_cancelling_suspends_and_the_same_id_resumes_with_the_old_definitions(database):
    gate, ran = Gate(), []

    def charge():
        ran.append(1)

    def team(prompt, *replies):
        child = Agent("worker", model=ScriptedModel(replies), tools=[charge], system_prompt=prompt)
        model = ScriptedModel(relay(call("spawn_worker", task="t")))
        return Agent("lead", model=model, delegates=[child])

    run = asyncio.create_task(team("old", call("charge"), gate).run("go", id="r"))
    await gate.reached.wait()
    run.cancel()
    await asyncio.wait([run])
    result = await team("new", lambda request: request.system).run("go", id="r")
    assert (result.output, result.turn, ran) == ("old", 1, [1])


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_tool_in_flight_runs_again_only_if_idempotent(idempotent):
    keys, entered = [], asyncio.Event()

    @tool(idempotent=idempotent)
    async def pay(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        entered.set()
        if len(keys) == 1:
            await asyncio.Event().wait()

    script = relay([call("pay"), call("lookup", query="q")])
    agent = Agent("solo", model=ScriptedModel(script), tools=[pay, lookup])
    run = asyncio.create_task(agent.run("go", id="r"))
    await entered.wait()
    run.cancel()
    await asyncio.wait([run])
    first, second = (await agent.run("go", id="r")).output.split(" | ")
    assert second == "shallow facts on q"
    assert (
        (first, keys) == ("Done.", keys[:1] * 2)
        if idempotent
        else "unknown" in first and len(keys) == 1
    )


async def test_stop_during_a_slow_tool_leaves_a_valid_history(runtime):
    async def slow():
        await asyncio.Event().wait()

    model = ScriptedModel([call("slow"), "after"])
    session = await runtime.start(Agent("solo", model=model, tools=[slow]), "go")
    await seen(session, "tool_started")
    assert await session.stop()
    assert (await session.wait()).outcome == "abandoned"
    assert (await (await session.send("again")).wait()).output == "after"
    assert len(results(model.requests[1])) == 1
    await assert_sound(session)
    await session.close()
    with pytest.raises(Refused, match="closed"):
        await session.send("more")


async def test_turns_of_one_session_queue_in_order(runtime):
    gate = Gate("one")
    agent = Agent("solo", model=ScriptedModel([gate, "two", "three"]))
    first = await runtime.start(agent, "1")
    later = [await runtime.start(agent, task, session=first.id) for task in "23"]
    gate.open.set()
    assert [(await each.wait()).output for each in (first, *later)] == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Agent("Bad Name"), "not a valid name"),
        (lambda: Agent("a", sytem_prompt="x"), 'Did you mean "system_prompt"'),
        (lambda: Agent("a", delegates=[Agent("b"), Agent("b")]), "two different things"),
        (lambda: Agent("a", tools=[lambda *args: 1]), "cannot be passed by name"),
        (lambda: Agent("a", model="opnai:x").run_sync("go"), 'Did you mean "openai"'),
        (lambda: Agent("a", model="anthropic:x").run_sync("go"), "Set ANTHROPIC_API_KEY"),
        (
            lambda: Agent(
                "a", model=ScriptedModel(), tools=[lookup], confirm_before=["lokup"]
            ).run_sync("go"),
            'Did you mean "lookup"',
        ),
    ],
)
def test_a_wrong_agent_is_refused_with_the_fix(make, message):
    with pytest.raises(DefinitionError, match=message):
        make()


async def test_a_usd_limit_needs_a_price_for_every_reachable_model(provider):
    child = Agent("child", model="openai-chat:unlisted")
    with pytest.raises(DefinitionError, match="none is known for openai-chat:unlisted"):
        await Agent("lead", model="openai:gpt-5", delegates=[child], limits=Limits(usd=1)).run("go")
    assert provider.requests == []


async def test_a_tool_that_swallows_cancellation_cannot_keep_a_run_alive():
    entered = asyncio.Event()

    async def stubborn():
        entered.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "tidied up"

    model = ScriptedModel(relay(call("stubborn")))
    agent = Agent("solo", model=model, tools=[stubborn])
    run = asyncio.create_task(agent.run("go", id="r"))
    await entered.wait()
    run.cancel()
    await asyncio.wait([run])
    assert len(model.requests) == 1
    assert (await agent.run("go", id="r")).output == "tidied up"
