"""A new tree takes from an old one all that is the same."""

import sys
from pathlib import Path

import pytest
import support
from aiohttp import web
from support.reuse import NOTHING, Desk
from support.scripts import git, repository
from support.trees import Gate, assert_sound, relay

from retinue import Agent, Approve, File, Limits, Middleware, Refused, Runtime, TurnFailed, tool
from retinue.errors import Forbidden, NotFound
from retinue.testing import ScriptedModel, call

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


async def test_only_what_a_change_reaches_is_sent(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    assert desk.forget() == ({"lead": 3, "researcher": 4, "writer": 1}, ["cats", "dogs"])

    same = await runtime.run(desk.lead(), "Go.", reuse=first.session_id, limits=Limits(usd=0.001))
    assert (same.output, desk.forget()) == (first.output, NOTHING)
    assert (same.usage.requests, same.usage.tokens, same.usage.usd or 0) == (0, 0, 0)
    assert same.usage.savings == "reused 8 of 8 requests, saved $0.08"

    lead = desk.lead(writer=desk.writer("Rhyme."))
    changed = await runtime.run(lead, "Go.", reuse=same.session_id)
    assert desk.forget() == ({"writer": 1, "lead": 1}, [])
    assert changed.output.startswith("Rhyme. notes on cats")
    assert changed.usage.savings == "reused 6 of 8 requests, saved $0.06"
    events = await assert_sound(session := runtime.session(changed.session_id))
    assert [view.usage.reused for view in await session.tree()] == [2, 2, 2, 0]
    assert [each.reused for each in await session.requests()] == [True, True, False]
    assert {e.event.tool for e in events if e.type == "tool_result" and e.event.reused} == {
        "lookup"
    }


@on_sqlite
async def test_what_is_the_same_again_after_a_change_is_reused_again(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    desk.forget()
    again = await runtime.run(desk.lead(system_prompt="New."), "Go on.", reuse=first.session_id)
    assert (again.output, desk.forget()) == (first.output, ({"lead": 3}, []))


@on_sqlite
async def test_no_part_of_a_request_is_overlooked(runtime, provider):
    provider.script = dict.fromkeys("mn", lambda _: "1")

    def other(topic: str) -> str:
        """Another tool."""

    async def is_sent(task="Go.", files=None, run=None, **fields):
        before, agent = len(provider.requests), Agent("a", **{"model": "openai:m"} | fields)
        files = [files or File("one", name="a.txt")]
        await runtime.run(agent, task, files=files, reuse=first.session_id, **run or {})
        return len(provider.requests) > before

    first = await runtime.run(
        Agent("a", model="openai:m"), "Go.", files=[File("one", name="a.txt")]
    )
    assert not await is_sent() and not await is_sent(description="Not sent to it.")
    assert await is_sent("Go!") and await is_sent(files=File("two", name="a.txt"))
    assert await is_sent(files=File("one", name="b.txt"))
    assert await is_sent(model="openai:n") and await is_sent(model="anthropic:m")
    assert await is_sent(model_settings={"temperature": 1}) and await is_sent(output_type=int)
    assert await is_sent(system_prompt="Hm.") and await is_sent(system_prompt=[lambda: "Hm."])
    assert await is_sent(tools=[other]) and await is_sent(run={"instructions": "Hm."})


@on_sqlite
async def test_a_hex_word_that_is_no_session_is_no_id(runtime):
    agent = Agent("a", model=(model := ScriptedModel(lambda r: r.items[0].text)))
    first = await runtime.run(agent, "0123456789abcdef")
    assert (await runtime.run(agent, "fedcba9876543210", reuse=first.session_id)).output[0] == "f"
    assert len(model.requests) == 2


async def test_equal_requests_keep_their_own_replies_and_each_is_taken_once(runtime):
    desk = Desk()

    def lead(count):
        script = relay([call("spawn_researcher", task="cats")] * count)
        return Agent("lead", model=ScriptedModel(script), delegates=[desk.researcher()])

    first = await runtime.run(lead(5), "Go.")
    desk.forget()
    assert (await runtime.run(lead(5), "Go.", reuse=first.session_id)).output == first.output
    more = await runtime.run(lead(6), "One more.", reuse=first.session_id)
    assert desk.forget() == ({"researcher": 2}, ["cats"])
    assert len(set(more.output.split(" | "))) == 6


@on_sqlite
@pytest.mark.parametrize("name", ["lookup", "researcher"])
async def test_rerun_names_a_tool_or_its_agent(runtime, name):
    desk = Desk()
    first = await runtime.run(desk.lead(), "Go.")
    desk.forget()
    await runtime.run(desk.lead(), "Go.", reuse=first.session_id, rerun=[name])
    assert desk.forget() == ({}, ["cats", "dogs"])
    with pytest.raises(Refused, match='named "lookpu". Did you mean "lookup"'):
        await runtime.run(desk.lead(), "Go.", reuse=first.session_id, rerun=["lookpu"])
    with pytest.raises(Refused, match="Give that run"):
        await runtime.run(desk.lead(), "Go.", rerun=["lookup"])


@on_sqlite
async def test_a_reused_call_asks_nobody_and_a_new_one_needs_its_own_approval(runtime):
    paid, asked = [], []

    @tool(confirm=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    def answer(interaction):
        asked.append(interaction.tool)
        is_delegation = interaction.tool == "spawn_payer"
        return Approve(arguments={"task": "edited"}) if is_delegation else len(asked) != 3

    async def run(prompt="", **options):
        script = relay(call("pay", amount=1), call("pay", amount=2))
        payer = Agent("payer", system_prompt=prompt, model=ScriptedModel(script), tools=[pay])
        lead = Agent(
            "lead",
            model=ScriptedModel(relay(call("spawn_payer", task="Pay."))),
            delegates=[payer],
            confirm_before=["spawn_payer"],
        )
        return await runtime.run(lead, "Go.", on_interaction=answer, **options)

    first = await run()
    assert (paid, len(asked)) == ([1], 3)
    same = await run(reuse=first.session_id)
    assert (same.output, same.usage.requests, paid, len(asked)) == (first.output, 0, [1], 3)
    await run("Changed.", reuse=first.session_id)
    assert (paid, asked[3:]) == ([1, 1, 2], ["pay", "pay"])


@on_sqlite
async def test_a_call_that_was_cut_off_is_not_made_again(runtime):
    began, gate = [], Gate()

    async def send(to: str) -> str:
        began.append(to)
        return await gate(None) if to == "a" else "Sent."

    script = relay([call("send", to="a"), call("send", to="b")])
    agent = Agent("a", model=ScriptedModel(script), tools=[send])
    session = await runtime.start(agent, "Go.")
    await gate.reached.wait()
    await session.stop()
    again = await runtime.run(agent, "Go.", reuse=session.id)
    assert began == ["a", "b"] and "outcome is unknown" in again.output


@on_sqlite
async def test_summaries_overflows_fallbacks_and_long_results_are_reused(runtime, provider):
    def lookup(size: int) -> str:
        return "word " * size

    def reply(seen):
        if "Summarize" in seen.system + seen.said[-1]:
            return f"Summary {len(provider.requests)}."
        if len(provider.requests) == 5:
            return web.json_response({"error": {"message": "maximum context length"}}, status=400)
        size = 20_000 if len(provider.requests) == 7 else 300
        return call("lookup", size=size) if len(provider.requests) < 24 else "Done."

    provider.script = {"down": lambda _: web.Response(status=404), "m": reply, "up": ["New."]}
    fields = {
        "fallback_models": ["openai:m"],
        "tools": [lookup],
        "limits": {"context_tokens": 3000},
    }
    agent = Agent("a", model="openai:down", **fields)
    first = await runtime.run(agent, "Go.")
    sent = len(provider.requests)
    same = await runtime.run(agent, "Go.", reuse=first.session_id)
    assert (same.output, len(provider.requests), same.usage.reused) == ("Done.", sent, sent - 1)
    other = await runtime.run(Agent("a", model="openai:up", **fields), "Go.", reuse=same.session_id)
    assert other.output == "New."


@on_sqlite
async def test_a_request_that_failed_for_good_is_sent_again(runtime, provider):
    provider.script["m"] = [
        call("manage_tasks", action="create", title="T"),
        web.Response(status=404),
    ]
    agent = Agent("a", model="openai:m", tools=["manage_tasks"])
    with pytest.raises(TurnFailed) as failed:
        await runtime.run(agent, "Go.")
    provider.script["m"] = [call("manage_tasks", action="list"), lambda seen: seen.results[-1]]
    again = await runtime.run(agent, "Go.", reuse=failed.value.result.session_id)
    assert (again.usage.reused, again.output) == (1, "#1 T (pending, normal)")


class Wraps(Middleware):
    def __init__(self, mark="*"):
        self.mark = mark

    async def around_model(self, ctx, request, proceed):
        request.system += " Be kind."
        request.items[0].text += " Please."
        reply = await proceed(request)
        return reply if reply.calls else await proceed(request)

    async def around_tool(self, ctx, call, proceed):
        if "topic" in call.arguments:
            call.arguments["topic"] += "!"
        return f"<{(await proceed(call)).text}>"

    async def on_output(self, ctx, output):
        return output + self.mark


@on_sqlite
async def test_middleware_acts_once_on_what_is_reused(runtime):
    desk = Desk()
    first = await runtime.run(desk.lead(middleware=[Wraps()]), "Go.")
    desk.forget()
    same = await runtime.run(desk.lead(middleware=[Wraps()]), "Go.", reuse=first.session_id)
    assert (same.output, desk.forget()) == (first.output, NOTHING)
    assert same.usage.reused == first.usage.requests
    other = await runtime.run(desk.lead(middleware=[Wraps("+")]), "Go.", reuse=same.session_id)
    assert "*" not in other.output and desk.forget() == ({"lead": 3, "writer": 2}, [])


@on_sqlite
async def test_requests_are_exact_and_reused_through_middleware_and_a_handoff(runtime, provider):
    desk = Desk()
    provider.script["m"] = lambda seen: (
        "Done."
        if seen.steps > 1
        else call("lookup", topic="x")
        if seen.steps
        else call(seen.tools[0])
    )
    billing = Agent("billing", system_prompt="Bill.", model="anthropic:m", tools=[desk.lookup])
    front = Agent(
        "front",
        system_prompt=["Greet.", lambda ctx: f"You are in {ctx.session_id}."],
        model="openai:m",
        handoffs=[billing],
        middleware=[Wraps()],
    )
    first = await runtime.run(front, "Go.")
    sent = [seen.body for seen in provider.requests]
    assert [each.body for each in await runtime.session(first.session_id).requests()] == sent
    same = runtime.session((await runtime.run(front, "Go.", reuse=first.session_id)).session_id)
    assert (len(provider.requests), desk.effects) == (4, ["x!"])
    assert (await same.info()).agent == "billing"


async def test_erasing_either_tree_leaves_the_other_whole(runtime, home):
    gate = Gate()

    def photo() -> File:
        return File(b"\x89PNG of a cat")

    def lead(first_child):
        waits = Agent(
            "waits", system_prompt=str(first_child is gate), model=ScriptedModel([first_child])
        )
        script = relay(call("spawn_waits", task="Wait."), call("photo"), "Done.")
        return Agent("lead", model=ScriptedModel(script), delegates=[waits], tools=[photo])

    old = await runtime.run(lead("through"), "Go.")
    new = await runtime.start(lead(gate), "Go.", reuse=old.session_id, id="new")
    await gate.reached.wait()
    await runtime.session(old.session_id).delete()
    gate.open.set()
    assert (await new.wait()).usage.reused == 3
    assert "data:image/png" in str((await new.requests())[-1].body)
    assert (await runtime.run(lead(gate), "Go.", reuse=old.session_id, id="new")).output == "Done."

    third = await runtime.run(lead(gate), "Go.", reuse=new.id)
    await runtime.session(third.session_id).delete()
    assert "data:image/png" in str((await new.requests())[-1].body)


async def test_what_was_not_reused_is_gone_with_the_old_tree(home):
    async with Runtime() as runtime:
        agent = Agent("a", model=ScriptedModel(lambda request: "Noted."))
        old = await runtime.run(agent, "My password is swordfish.")
        await runtime.run(agent, "Hello.", reuse=old.session_id)
        await runtime.session(old.session_id).delete()
    assert not [f for f in home.rglob("*") if f.is_file() and b"swordfish" in f.read_bytes()]


@on_sqlite
async def test_one_user_takes_nothing_from_another(runtime):
    desk = Desk()
    adas = await runtime.run(desk.lead(), "Go.", user="ada")
    with pytest.raises(Forbidden, match="not this user's"):
        await runtime.run(desk.lead(), "Go.", user="bob", reuse=adas.session_id)
    async with Runtime(app="another") as another:
        with pytest.raises(NotFound):
            await another.run(desk.lead(), "Go.", reuse=adas.session_id)
    assert (await runtime.run(desk.lead(), "Go.", user="ada", reuse=adas.session_id)).usage.reused
    for _ in range(2):
        unnamed = await runtime.run(desk.lead(), "Go.", id="again", reuse=adas.session_id)
        assert (await runtime.session(unnamed.session_id).info()).user == "ada"


@on_sqlite
async def test_a_command_is_reused_whole_or_run_whole(runtime):
    desk = Desk()

    async def run(writer=None, word="one", **options):
        script = 'echo ran >> runs; retinue session return --finish "$(retinue request writer Go)"'
        writers = [writer or desk.writer()]
        sh = Agent(
            "sh", engine="command", command=["sh", "-c", script], delegates=writers, env={"W": word}
        )
        result = await runtime.run(sh, "Go.", **options)
        return result, len(Path("runs").read_text().split())

    first, _ = await run()
    same, runs = await run(reuse=first.session_id)
    assert (same.output, runs, same.usage.savings) == (
        first.output,
        1,
        "reused 1 of 1 request, saved $0.01",
    )
    again, runs = await run(reuse=first.session_id, word="two")
    assert (again.output, runs, desk.sent["writer"]) == (first.output, 2, 1)
    changed, runs = await run(desk.writer("Rhyme."), reuse=same.session_id)
    assert (changed.output[:6], runs) == ("Rhyme.", 3)
    assert (await run(reuse=same.session_id, rerun=["sh"]))[1] == 4


@on_sqlite
async def test_a_coding_agent_is_reused_turn_by_turn(runtime):
    command = [sys.executable, str(Path(support.__file__).with_name("acp_agent.py"))]
    coder = Agent("coder", engine="acp", command=command, lifecycle="persistent")
    script = relay(*[call("spawn_coder", task="describe")] * 2)
    lead = Agent("lead", model=ScriptedModel(script), delegates=[coder])
    first = await runtime.run(lead, "Go.")
    same = await runtime.run(lead, "Go.", reuse=first.session_id)
    events = await assert_sound(runtime.session(same.session_id))
    assert (same.output, same.usage.tokens) == (first.output, 0)
    assert "program_started" not in {event.type for event in events}


@on_sqlite
async def test_edits_are_made_again_only_in_a_new_worktree(runtime, tmp_path):
    folder = repository(tmp_path / "project", {"a.txt": "old\n"})
    model = ScriptedModel(relay(call("write_file", path="b.txt", content="new\n"), "Done."))
    fields = {"model": model, "tools": ["write_file"], "permission_mode": "accept-edits"}

    isolated = Agent("a", isolation="worktree", **fields)
    first = await runtime.run(isolated, "Go.", workspace=folder)
    same = await runtime.run(isolated, "Go.", workspace=folder, reuse=first.session_id)
    assert same.usage.reused == 2
    assert git(folder, "show", f"retinue/a-{same.session_id}:b.txt") == "new"

    first = await runtime.run(Agent("a", **fields), "Go.", workspace=folder)
    (folder / "b.txt").unlink()
    await runtime.run(Agent("a", **fields), "Go.", workspace=folder, reuse=first.session_id)
    assert not (folder / "b.txt").exists()
