"""A fork is the old tree up to one request of one session."""

import asyncio
import itertools

import pytest
from support.reuse import Desk, child, child_ids, told
from support.trees import Gate, assert_sound, relay, steps

from retinue import Agent, Blocked, Middleware, Refused, Runtime, TurnFailed, workflow
from retinue.errors import DefinitionError, NotFound
from retinue.service import forking, operations
from retinue.testing import ModelError, Recording, ScriptedModel, call

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


async def stored(session):
    return [event async for event in session.events(live=False)]


async def test_one_session_goes_its_own_way_and_its_ancestors_go_on(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    before = await stored(runtime.session(first.session_id))
    desk.forget()

    dogs = await child(runtime, first.session_id, "researcher", 1)
    fork = await dogs.fork(step=2, message="Say woof.")
    result = await fork.wait()
    assert desk.forget() == ({"researcher": 1, "writer": 1, "lead": 2}, [])
    assert "notes on cats" in result.output and "Say woof." in result.output
    assert result.usage.savings == "reused 4 of 8 requests, saved $0.04"
    assert await stored(runtime.session(first.session_id)) == before
    await assert_sound(fork)
    assert (await fork.info()).reused_from == first.session_id

    comparison = await runtime.compare(first.session_id, fork.id)
    parting = comparison.parting
    assert (parting.kind, parting.agent, parting.a, parting.step) == (
        "request",
        "researcher",
        dogs.id,
        2,
    )
    assert parting.diff.endswith("+user:\n+    Say woof.")
    assert (comparison.a.output, comparison.b.output) == (first.output, result.output)
    assert (comparison.a.usage.requests, comparison.b.usage.requests) == (8, 4)


@on_sqlite
async def test_a_message_at_the_first_request_replaces_the_task(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    desk.forget()
    fork = await (await child(runtime, first.session_id, "researcher")).fork(1, message="birds")
    assert "notes on birds" in (await fork.wait()).output
    assert desk.effects == ["birds"]
    (request, _) = await (await child(runtime, fork.id, "researcher")).requests()
    assert [each["content"] for each in request.body["messages"]] == ["birds"]


@on_sqlite
async def test_with_no_change_the_request_is_asked_again(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    desk.forget()
    fork = await (await child(runtime, first.session_id, "writer")).fork(step=1)
    assert (await fork.wait()).output != first.output
    assert desk.forget() == ({"writer": 1, "lead": 1}, [])
    parting = (await runtime.compare(first.session_id, fork.id)).parting
    assert (parting.kind, parting.agent) == ("reply", "writer")

    again = await runtime.session(first.session_id).fork(step=1)
    assert (await again.wait()).output == first.output
    assert desk.forget() == ({"lead": 3}, [])


@on_sqlite
async def test_another_model_takes_over_at_the_cut(runtime, provider):
    desk = Desk()
    provider.script["m"] = [call("lookup", topic="x"), "Old."]
    provider.script["n"] = ["New.", "Still new."]
    first = await runtime.run(Agent("a", model="openai:m", tools=[desk.lookup]), "Go.")
    fork = await runtime.session(first.session_id).fork(2, model="anthropic:n")
    assert (await fork.wait()).output == "New."
    assert (await (await fork.send("More.")).wait()).output == "Still new."
    assert (provider.asked("n")[0].results, desk.effects) == (["notes on x"], ["x"])
    assert [each.model for each in await fork.requests()] == ["openai:m", *["anthropic:n"] * 2]


@on_sqlite
@pytest.mark.parametrize("name", ["writer", "poet"])
async def test_another_definition_is_that_one_sessions_for_good(runtime, name):
    desk = Desk()

    @workflow
    async def twice(ctx, task):
        drafts = [await ctx.run(steady, text) for text in ("one", "two", "three")]
        return " / ".join([*drafts, await ctx.run(team, "Go.")])

    model = desk.model("writer", lambda r: f"{r.system} {len(told(r))}")
    steady = Agent("writer", system_prompt="Write.", model=model, lifecycle="persistent")
    team = Agent(
        "other", model=ScriptedModel(relay(call("spawn_writer", task="x"))), delegates=[steady]
    )
    first = await runtime.run(twice, "Go.")
    poet = Agent(
        name,
        system_prompt="Rhyme.",
        model=desk.model("poet", lambda r: f"{r.system} {len(told(r))}"),
    )
    fork = await (await child(runtime, first.session_id, "writer")).fork(2, target=poet)
    assert (await fork.wait()).output == "Write. 1 / Rhyme. 2 / Rhyme. 3 / Write. 1"


@on_sqlite
async def test_a_lead_that_is_replaced_brings_its_own_delegates(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    desk.forget()
    new = desk.lead(writer=desk.writer("Rhyme."), system_prompt="New.")
    fork = await runtime.session(first.session_id).fork(2, target=new)
    assert (await fork.wait()).output.startswith("Rhyme. notes on cats")
    assert desk.forget() == ({"lead": 2, "writer": 1}, [])


async def test_a_chat_is_regenerated_or_edited_and_earlier_turns_end_as_they_did(runtime):
    desk, gate, numbers = Desk(), Gate(), itertools.count(1)

    async def stuck() -> str:
        desk.effects.append("stuck")
        return await gate(None)

    def script(request):
        last = request.items[-1].text
        if last == "fails":
            return ModelError("It is down.")
        if last in ("stopped", "looks"):
            return call("stuck") if last == "stopped" else call("lookup", topic="x")
        return f"{next(numbers)}: {told(request)}"

    agent = Agent("a", model=desk.model("a", script), tools=[desk.lookup, stuck])
    chat = await runtime.start(agent, "looks", chat=True)
    await chat.wait()
    assert (await (await chat.send("fails")).wait()).outcome == "api-error"
    await chat.send("stopped")
    await gate.reached.wait()
    await chat.send("joins")
    await chat.stop()
    for text in ("fourth", "fifth"):
        await (await chat.send(text)).wait()
    step = next(each.number for each in await chat.requests() if each.turn == 4)
    desk.forget()

    regenerated = await chat.fork(step)
    heard = (await chat.result(4)).output.partition(": ")[2]
    assert (await regenerated.wait()).output == f"4: {heard}"
    edited = await chat.fork(step, message="edited")
    assert (await edited.wait()).output == f"5: {heard}".replace("fourth", "edited")
    assert desk.forget() == ({"a": 2}, [])
    outcomes = [(await edited.result(turn)).outcome for turn in (1, 2, 3, 4)]
    assert outcomes == ["result", "api-error", "abandoned", "result"]
    await chat.delete()
    assert "fifth" not in (await (await edited.send("more")).wait()).output


@on_sqlite
async def test_a_chats_messages_and_reports_keep_their_order(runtime):
    desk, gate = Desk(), Gate("Found.")

    def script(request):
        if not steps(request):
            return call("spawn_slow", task="Look.", background=True)
        return desk.noisy(str([text[:7] for text in told(request)]))

    slow = Agent("slow", model=desk.model("slow", gate))
    lead = Agent("lead", model=desk.model("lead", script), delegates=[slow])
    chat = await runtime.start(lead, "one", chat=True)
    await chat.wait()
    await (await chat.send("two")).wait()
    gate.open.set()
    await chat.wait(turn=3)
    await (await chat.send("three")).wait()
    desk.forget()
    fork = await chat.fork(5)
    assert (await fork.wait()).output.startswith("['one', 'two', '[Report', 'three']")
    assert desk.forget() == ({"lead": 1}, [])


@on_sqlite
async def test_a_failed_run_is_forked_at_the_request_that_failed(runtime):
    desk = Desk()
    model = ScriptedModel(relay(call("lookup", topic="x"), ModelError("No.")))
    with pytest.raises(TurnFailed) as failed:
        await runtime.run(Agent("a", model=model, tools=[desk.lookup]), "Go.")
    fixed = Agent("a", model=ScriptedModel(["Yes."]))
    fork = await runtime.session(failed.value.result.session_id).fork(2, target=fixed)
    assert ((await fork.wait()).output, desk.effects) == ("Yes.", ["x"])


async def test_a_fork_goes_on_in_another_process_without_the_original(database, provider):
    gate = asyncio.Event()
    provider.script["m"] = lambda seen: (
        call("manage_tasks", action="list") if seen.steps < 2 else "Old."
    )

    async def held(seen):
        provider.script["n"] = lambda seen: " ".join(seen.said)
        loop.call_soon_threadsafe(gate.set)
        await asyncio.Event().wait()

    provider.script["n"], loop = held, asyncio.get_running_loop()
    async with Runtime() as runtime:
        first = await runtime.run(Agent("a", model="openai:m", tools=["manage_tasks"]), "Go.")
        old = runtime.session(first.session_id)
        fork = await old.fork(2, message="Stop.", model="openai:n", id="fork")
        assert (await old.fork(2, message="Stop.", model="openai:n", id="fork")).id == fork.id
        with pytest.raises(Refused, match="used for another run"):
            await old.fork(1, id="fork")
        await gate.wait()
        await old.delete()
    async with Runtime() as runtime:
        assert await (session := runtime.session("fork")).resume()
        assert (await session.wait()).output == "Go. Stop."


class NoCards(Middleware):
    async def on_input(self, ctx, text):
        if "forbidden" in text:
            raise Blocked("Not that.")
        return f"{text.replace('4111', '[card]')}!"


@on_sqlite
async def test_middleware_sees_the_new_message_and_not_the_old_ones_again(runtime):
    agent = Agent("a", model=ScriptedModel(lambda r: str(told(r))), middleware=[NoCards()])
    first = await runtime.run(agent, "one")
    await runtime.run(agent, "two", session=first.session_id)
    fork = await runtime.session(first.session_id).fork(2, message="4111")
    assert (await fork.wait()).output == "['one!', '[card]!']"
    with pytest.raises(Blocked):
        await runtime.session(first.session_id).fork(2, message="forbidden")


@on_sqlite
async def test_what_cannot_be_forked_is_refused_with_its_cause(runtime):
    desk, tasks = Desk(), iter(["first", "second"])

    @workflow
    async def unsteady(ctx, task):
        return await ctx.run(writer, next(tasks))

    writer = desk.writer()
    first = await runtime.run(unsteady, "Go.")
    below = await child(runtime, first.session_id, "writer")
    with pytest.raises(Refused, match="asks no model itself"):
        await runtime.session(first.session_id).fork(1)
    with pytest.raises(NotFound, match="no request 2. The session has made 1"):
        await below.fork(2)
    with pytest.raises(ValueError, match="counted from 1"):
        await below.fork(0)
    with pytest.raises(Refused, match="message is empty"):
        await below.fork(1, message=" ")
    with pytest.raises(DefinitionError, match="needs a key"):
        await below.fork(1, model="openai:gpt-5")
    with pytest.raises(Refused, match="built-in engine"):
        await below.fork(1, target=unsteady)
    assert len(await runtime.sessions()) == 1
    assert "without reaching request 1" in (await (await below.fork(1)).wait()).error


@on_sqlite
async def test_a_run_that_began_with_a_history_is_reused_forked_and_replayed(runtime):
    desk = Desk()
    agent = Agent("a", model=desk.model("a", lambda r: desk.noisy(str(told(r)))))
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    first = await runtime.run(agent, "Go.", history=history)
    old = runtime.session(first.session_id)
    await old.record("run.yaml")
    desk.forget()
    for reuse in (old.id, Recording("run.yaml")):
        assert (
            await runtime.run(agent, "Go.", history=history, reuse=reuse)
        ).output == first.output
    again = await forking.run_again(runtime.caller(), operations.RunAgain(old.id))
    assert (await runtime.session(again.session_id).wait()).output == first.output
    assert desk.forget() == ({}, [])

    fork = await old.fork(1, message="Stop.")
    assert (await fork.wait()).output == "['Hi.', 'Stop.'] ~1"
    other = await runtime.run(agent, "Go.", history=history[:1], reuse=old.id)
    assert other.output == "['Hi.', 'Go.'] ~2"
    assert "-    Hello." in (await runtime.compare(old.id, other.session_id)).parting.diff


@on_sqlite
async def test_earlier_inputs_stay_as_they_were_whatever_the_prompt_is_now(runtime):
    desk, clock = Desk(), itertools.count()

    def script(request):
        last = request.items[-1]
        if last.text == "first":
            return call("spawn_researcher", task="cats")
        return desk.noisy(last.text)

    researcher = desk.researcher(lifecycle="persistent")
    prompt = [lambda ctx: f"It is {next(clock)}."]
    lead = Agent(
        "lead", model=desk.model("lead", script), system_prompt=prompt, delegates=[researcher]
    )
    chat = await runtime.start(lead, "first", chat=True)
    first = await chat.wait()
    await (await chat.send("other")).wait()
    desk.forget()
    fork = await chat.fork(3, message="edited")
    assert (await fork.wait()).output.startswith("edited")
    assert desk.forget() == ({"lead": 1}, [])
    copied = await fork.result(1)
    assert (copied.usage.requests, copied.usage.reused) == (0, first.usage.requests)
    await chat.delete()
    await assert_sound(fork)
    assert [each.inexact for each in await fork.requests()] == [None] * 3
    await fork.record("run.yaml")


@on_sqlite
async def test_a_copied_child_is_continued_by_its_new_id_before_the_cut(runtime):
    desk = Desk()

    def script(request):
        last = request.items[-1].text
        if last == "first":
            return call("spawn_researcher", task="cats", background=True)
        if last == "second":
            id = child_ids(request)[0][:8]
            return call("manage_children", action="follow_up", id=id, text="dogs")
        return desk.noisy("Fine.")

    lead = Agent("lead", model=desk.model("lead", script), delegates=[desk.researcher()])
    chat = await runtime.start(lead, "first", chat=True)
    await chat.wait(quiet=True)
    for text in ("second", "other", "second"):
        await (await chat.send(text)).wait(quiet=True)
    desk.forget()
    fork = await chat.fork(len(await chat.requests()))
    assert (await fork.wait()).output.startswith("Fine.")
    assert desk.forget() == ({"lead": 1}, [])
    assert [view.turns for view in await fork.tree()] == [view.turns for view in await chat.tree()]
    await assert_sound(fork)
