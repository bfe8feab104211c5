import asyncio
import dataclasses
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.programs import retinue, retinue_json
from support.trees import Gate, assert_sound, relay, results, said

from retinue import (
    Agent,
    Approve,
    Blocked,
    DefinitionError,
    File,
    Limits,
    Middleware,
    Orchestration,
    Refused,
    Retry,
    Runtime,
    TurnFailed,
    tool,
    workflow,
)
from retinue.testing import ScriptedModel, call


class NoSecrets(Middleware):
    async def on_input(self, ctx, text):
        if "forbidden" in text:
            raise Blocked("That topic is closed.")
        return text.replace("4111", "[card]")


class NoLeaks(Middleware):
    async def on_output(self, ctx, output):
        if "swordfish" in str(output):
            raise Blocked("It gave the password away.")
        return output + " (checked)" if isinstance(output, str) else None


class SmallAmounts(Middleware):
    async def around_tool(self, ctx, call, proceed):
        if call.arguments.get("amount", 0) > 100:
            raise Blocked("That is too much.")
        return await proceed(call)


def pay(amount: int) -> str:
    return f"Paid {amount}."


async def stored(runtime, id):
    return repr([event.event async for event in runtime.session(id).events(live=False)])


async def test_input_is_rewritten_or_blocked_before_it_is_stored_and_the_chat_goes_on(runtime):
    model = ScriptedModel(["One.", "Two."])
    agent = Agent("desk", model=model, middleware=[NoSecrets()])
    first = await agent.run("My card is 4111.", id="a")
    with pytest.raises(TurnFailed, match="That topic is closed") as failure:
        await agent.run("A forbidden thing.", session=first.session_id, id="b")
    assert (failure.value.result.outcome, failure.value.result.blocked) == ("failed", True)
    with pytest.raises(TurnFailed, match="closed"):
        await agent.run("A forbidden thing.", session=first.session_id, id="b", retry=True)
    assert (await agent.run("Next.", session=first.session_id)).output == "Two."
    assert said(model.requests[1]) == "My card is [card].\nOne.\nNext."
    everything = await stored(runtime, "a") + (await runtime.session("a").info()).title
    assert "4111" not in everything and "forbidden" not in everything
    assert (await agent.run("My card is 4111.", id="a")).output == "One."
    with pytest.raises(Refused, match="different task"):
        await agent.run("My card is 4112.", id="a")


async def test_a_message_to_a_running_turn_is_screened_too(runtime):
    gate = Gate(call("pay", amount=1))
    model = ScriptedModel([gate, "Done."])
    session = await runtime.start(
        Agent("desk", model=model, tools=[pay], middleware=[NoSecrets()]), "Go."
    )
    await gate.reached.wait()
    with pytest.raises(Refused, match="closed"):
        await session.send("forbidden")
    await session.send("Use 4111.")
    gate.open.set()
    await session.wait()
    assert model.requests[1].items[-1].text == "Use [card]."


async def test_it_applies_to_the_whole_subtree_outermost_first():
    order = []

    class Note(Middleware):
        def __init__(self, name):
            self.name = name

        async def around_model(self, ctx, request, proceed):
            order.append((self.name, ctx.agent, ctx.depth, ctx.deps))
            return await proceed(request)

    model = ScriptedModel(relay(call("pay", amount=500), call("pay", amount=5)))
    worker = Agent("worker", model=model, tools=[pay], middleware=[Note("inner")])

    @workflow
    async def flow(ctx, task):
        return await ctx.run(worker, f"{task} 4111")

    lead = Agent(
        "lead",
        model=ScriptedModel(relay(call("spawn_flow", task="Pay"))),
        delegates=[flow],
        middleware=[Note("outer"), SmallAmounts(), NoSecrets()],
    )
    assert (await lead.run("Go.", deps=7)).output == "Blocked: That is too much. | Paid 5."
    assert model.requests[0].items[0].text == "Pay [card]"
    assert order[:3] == [
        ("outer", "lead", 0, 7),
        ("outer", "worker", 2, 7),
        ("inner", "worker", 2, 7),
    ]


async def test_requests_and_replies_are_rewritten_without_changing_the_history(runtime):
    class Rewrite(Middleware):
        async def around_model(self, ctx, request, proceed):
            if request.items[-1].text == "ping":
                return "pong"
            request.items[0].text += "!"
            reply = await proceed(dataclasses.replace(request, system="Rewritten."))
            reply.text = reply.text.upper()
            return reply

    model = ScriptedModel([call("pay", amount=1), "quiet"], usd=1)
    agent = Agent("a", model=model, tools=[pay], middleware=[Rewrite()])
    result = await agent.run("Hi")
    assert (result.output, result.usage.usd) == ("QUIET", 2)
    assert [(r.system, r.items[0].text) for r in model.requests] == [("Rewritten.", "Hi!")] * 2
    assert "quiet" not in await stored(runtime, result.session_id)
    free = await agent.run("ping", session=result.session_id)
    assert (free.output, free.usage.requests) == ("pong", 0)


async def test_replies_that_middleware_drops_are_charged_and_capped():
    class Insist(Middleware):
        async def around_model(self, ctx, request, proceed):
            while True:
                await proceed(request)

    agent = Agent("a", model=ScriptedModel(lambda _: "No.", usd=1), middleware=[Insist()])
    with pytest.raises(TurnFailed, match="usd limit") as failure:
        await agent.run("Go.", limits=Limits(usd=3))
    assert failure.value.result.usage.usd == 3


async def test_tool_calls_and_results_are_rewritten(runtime):
    class Halve(Middleware):
        async def around_tool(self, ctx, call, proceed):
            if "amount" in call.arguments:
                call.arguments["amount"] //= 2
            return f"<{(await proceed(call)).text}>"

    child = Agent("child", model=ScriptedModel(["Hello."]))
    model = ScriptedModel(relay(call("pay", amount=8), call("spawn_child", task="Hi")))
    result = await Agent(
        "a", model=model, tools=[pay], delegates=[child], middleware=[Halve()]
    ).run("Go.")
    assert result.output == "<Paid 4.> | <Hello.>"
    assert "Report from" not in said(model.requests[-1])
    await assert_sound(runtime.session(result.session_id))


async def test_blocked_output_is_never_streamed_stored_or_left_as_partial_work(runtime):
    model = ScriptedModel(["It is swordfish.", "I cannot say."], usd=1)
    agent, events = Agent("a", model=model, middleware=[NoLeaks()]), []
    with pytest.raises(TurnFailed, match="gave the password away") as failure:
        async for event in agent.stream("Password?", id="x"):
            events.append(event)
    result = failure.value.result
    assert (result.output, result.blocked, result.usage.usd) == ("", True, 1)
    assert "swordfish" not in repr(events) + await stored(runtime, "x")
    events = [event async for event in agent.stream("Please?", session=result.session_id)]
    assert events[-1].result.output == "I cannot say. (checked)"
    assert [e.text for e in events if e.type in ("delta", "reply")] == [
        "I cannot say. (checked)"
    ] * 2


class Note(BaseModel):
    text: str


async def test_an_output_check_sees_typed_values_final_tools_workflows_and_closing_answers(runtime):
    model = ScriptedModel(["swordfish, not JSON", '{"text": "fine"}'])
    result = await Agent("a", model=model, output_type=Note, middleware=[NoLeaks()]).run("Go.")
    assert result.output == Note(text="fine")
    assert "swordfish" not in await stored(runtime, result.session_id)

    @tool(final=True)
    def reveal() -> str:
        return "swordfish"

    @workflow(middleware=[NoLeaks()])
    async def flow(ctx, task) -> Note:
        return Note(text="swordfish")

    final = Agent(
        "b", model=ScriptedModel([call("reveal")]), tools=[reveal], middleware=[NoLeaks()]
    )
    closing = ScriptedModel([call("pay", amount=1), "swordfish"])
    capped = Agent("c", model=closing, tools=[pay], limits=Limits(steps=1), middleware=[NoLeaks()])
    member = Agent("d", model=ScriptedModel(["swordfish"]))
    team = Orchestration("e", strategy="sequential", participants=[member], middleware=[NoLeaks()])
    for target in (final, flow, capped, team):
        with pytest.raises(TurnFailed, match="gave the password away") as failure:
            await target.run("Go.")
        assert "swordfish" not in failure.value.result.output


async def test_an_output_check_can_ask_again():
    class Shorter(Middleware):
        async def on_output(self, ctx, output):
            if len(output) > 5:
                raise Retry("Be brief.")

    model = ScriptedModel(["A long answer.", "Short"])
    assert (await Agent("a", model=model, middleware=[Shorter()]).run("Go.")).output == "Short"
    assert "Be brief." in said(model.requests[1])


async def test_a_member_that_it_cannot_see_inside_is_refused_unless_it_opts_out():
    program = Agent("program", engine="command", command=[sys.executable, "-c", "print('hi')"])
    model = ScriptedModel(lambda _: "Done.")
    with pytest.raises(DefinitionError, match='around_tool cannot be applied to "program"'):
        await Agent("lead", model=model, delegates=[program], middleware=[SmallAmounts()]).run(
            "Go."
        )
    assert not model.requests

    class Lenient(SmallAmounts):
        best_effort = True

    for middleware in (Lenient(), NoSecrets()):
        lead = Agent("lead", model=model, delegates=[program], middleware=[middleware])
        assert (await lead.run("Go.")).output == "Done."


async def test_resuming_without_it_is_refused():
    def make(*middleware):
        model = ScriptedModel(relay(call("pay", amount=5)))
        return Agent("a", model=model, tools=[pay], confirm_before=["pay"], middleware=middleware)

    with pytest.raises(TurnFailed) as waiting:
        await make(SmallAmounts()).run("Go.", id="x")
    async with Runtime(definitions=[make()]) as runtime:
        with pytest.raises(DefinitionError, match="SmallAmounts"):
            await runtime.respond(waiting.value.interactions[0], True)
    with pytest.raises(DefinitionError, match="SmallAmounts"):
        await make().run("Go.", id="x")
    assert (await make(SmallAmounts()).run("Go.", id="x")).output == "Paid 5."


async def test_arguments_that_a_person_edits_pass_through_it_too():
    for amount, expected in ((500, "Blocked: That is too much."), (50, "Paid 50.")):
        model = ScriptedModel([call("pay", amount=5), "Done."])
        agent = Agent(
            "a", model=model, tools=[pay], confirm_before=["pay"], middleware=[SmallAmounts()]
        )
        await agent.run("Go.", on_interaction=lambda _, n=amount: Approve(arguments={"amount": n}))
        assert results(model.requests[1])[0].endswith(expected)


def test_mistakes_in_middleware_are_named():
    class Misspelt(Middleware):
        async def on_ouptut(self, ctx, output): ...

    with pytest.raises(DefinitionError, match='never be called. Did you mean "on_output"'):
        Agent("a", middleware=[Misspelt()])
    with pytest.raises(DefinitionError, match="is not a Middleware"):
        Agent("a", middleware=[asyncio.sleep])


def test_a_file_names_middleware_prompt_functions_and_a_validator(provider):
    Path("guards.py").write_text(
        "from retinue import Blocked, Middleware\n"
        "class Guard(Middleware):\n"
        "    def on_input(self, ctx, text):\n"
        "        if 'bad' in text: raise Blocked('Not that.')\n"
        "def who(ctx): return f'You are {ctx.agent}.'\n"
        "def shout(ctx, output): return output.upper()\n"
    )
    Path("a.yaml").write_text(
        "agents: [{name: a, model: 'openai:m', middleware: ['guards:Guard'],"
        " prompt_functions: ['guards:who'], output_validator: 'guards:shout'}]"
    )
    provider.script["m"] = lambda seen: seen.system
    assert retinue("run", "a.yaml", "Hi", "--instructions", "Hm.").stdout == "YOU ARE A.\n\nHM.\n"
    assert retinue_json("run", "a.yaml", "bad", code=1)["error"] == "Not that."


async def test_it_holds_across_a_handoff_and_the_new_holder_adds_its_own():
    model = ScriptedModel([call("pay", amount=500), lambda r: results(r)[-1], "swordfish"])
    billing = Agent("billing", model=model, tools=[pay], middleware=[NoLeaks()])
    first = ScriptedModel([call("hand_off_to_billing")])
    triage = Agent("triage", model=first, handoffs=[billing], middleware=[SmallAmounts()])
    events = [event async for event in triage.stream("Go.")]
    deltas = [event.text for event in events if event.type == "delta"]
    assert deltas == ["Blocked: That is too much. (checked)"]
    with pytest.raises(TurnFailed, match="gave the password away"):
        await triage.run("Password?", session=events[-1].session_id)


def test_a_blocked_chat_over_http_says_so_streams_nothing_and_goes_on(server, provider):
    Path("guards.py").write_text(
        "from retinue import Blocked, Middleware\n"
        "class Guard(Middleware):\n"
        "    def on_output(self, ctx, output):\n"
        "        if 'swordfish' in output: raise Blocked('Not that.')\n"
    )
    Path("team.yaml").write_text(
        "agents: [{name: a, model: 'openai:m', middleware: ['guards:Guard']}]\n"
        "teams: [{name: team, entry_agent: a}]"
    )
    retinue("apply", "team.yaml")
    provider.script["m"] = ["swordfish", "swordfish", "Fine."]
    chat = server.caller("chat")
    blocked = chat.post("/teams/team/chat", json={"message": "Hi.", "stream": False}).json()
    assert (blocked["blocked"], blocked["error"], blocked["output"]) == (True, "Not that.", "")
    again = {"message": "Please.", "session_id": blocked["session_id"]}
    streamed = chat.post("/teams/team/chat", json=again).text
    assert "Not that." in streamed and "swordfish" not in streamed
    assert "Fine." in chat.post("/teams/team/chat", json=again).text


async def test_text_beside_a_tool_call_is_checked_before_it_is_stored_or_streamed(runtime):
    paying = call("pay", amount=1)
    model = ScriptedModel([["One moment.", paying], ["It is swordfish.", paying]], usd=1)
    agent, events = Agent("a", model=model, tools=[pay], middleware=[NoLeaks()]), []
    with pytest.raises(TurnFailed, match="gave the password away") as failure:
        async for event in agent.stream("Go.", id="x"):
            events.append(event)
    assert [event.text for event in events if event.type == "delta"] == ["One moment. (checked)"]
    assert "swordfish" not in repr(events) + await stored(runtime, "x")
    assert failure.value.result.usage.usd == 2

    model = ScriptedModel([["It is swordfish.", paying], {"text": "Paid."}])
    typed = Agent("b", model=model, tools=[pay], output_type=Note, middleware=[NoLeaks()])
    assert (await typed.run("Go.", id="y")).output == Note(text="Paid.")
    assert "swordfish" not in await stored(runtime, "y")


async def test_a_final_tools_result_is_checked_once_before_it_is_stored(runtime):
    @tool(final=True)
    def reveal(secret: bool) -> str:
        return "swordfish" if secret else "Nothing."

    model = ScriptedModel([call("reveal", secret=True), call("reveal", secret=False)])
    agent = Agent("a", model=model, tools=[reveal], middleware=[NoLeaks()])
    with pytest.raises(TurnFailed, match="gave the password away"):
        await agent.run("Go.", id="x")
    assert "swordfish" not in await stored(runtime, "x")
    assert (await agent.run("Go.", id="y")).output == "Nothing. (checked)"
    assert (await agent.run("Go.", reuse="y")).output == "Nothing. (checked)"


async def test_a_text_file_is_screened_as_a_message_is():
    model = ScriptedModel(["Read."])
    agent = Agent("a", model=model, middleware=[NoSecrets()])
    await agent.run("Read it.", files=[File("Card 4111.", name="a.txt")])
    (file,) = model.requests[0].items[0].attachments
    assert (file.name, file.content) == ("a.txt", b"Card [card].")
    with pytest.raises(TurnFailed, match="That topic is closed"):
        await agent.run("Read it.", files=[File("A forbidden thing.")])


async def test_proceed_may_be_returned_without_awaiting_it():
    class Passing(Middleware):
        async def around_tool(self, ctx, call, proceed):
            return proceed(call)

    model = ScriptedModel(relay(call("pay", amount=5)))
    agent = Agent("a", model=model, tools=[pay], middleware=[Passing()])
    assert (await agent.run("Go.")).output == "Paid 5."


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_what_around_model_hides_is_streamed_only_if_it_says_so(runtime, is_streamed):
    reading, heard, text = asyncio.Event(), asyncio.Event(), ""

    class Redact(Middleware):
        async def around_model(self, ctx, request, proceed):
            await reading.wait()
            reply = await proceed(request)
            await asyncio.wait(
                [asyncio.create_task(heard.wait())], timeout=5 if is_streamed else 0.1
            )
            return reply.text.replace("swordfish", "[hidden]")

    if is_streamed:
        Redact.streams = True
    agent = Agent("a", model=ScriptedModel(["It is swordfish."]), middleware=[Redact()])
    async for event in agent.stream("Go."):
        reading.set()
        if event.type == "delta":
            text += event.text
            heard.set()
    assert ("swordfish" in text) == is_streamed and text.endswith("It is [hidden].")
