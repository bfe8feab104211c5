"""What people said to an old tree, and a budget that is spent, when the tree is run again."""

import asyncio
import sys
from pathlib import Path

import pytest
from support.programs import retinue
from support.reuse import NOTHING, Desk
from support.trees import relay

from retinue import Agent, BudgetDefinition, NeedsInput, Runtime, TurnFailed, workflow
from retinue.testing import Recording, call


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


class Person:
    def __init__(self, approves=True):
        self.asked, self._approves = [], approves

    def __call__(self, interaction):
        self.asked.append(interaction.tool or interaction.kind)
        return {"answer": "Oslo"} if interaction.kind == "form" else self._approves


def save(page):
    with open("saved.log", "a") as log:
        print(page, file=log)


def publishing(desk, prompt="Write.", question="Publish?"):
    writer = desk.writer(prompt)

    @workflow
    async def publish(ctx, task):
        page = await ctx.run(writer, await ctx.ask("Which city?"))
        if await ctx.confirm(question):
            await ctx.step(save, page)
        return page

    return publish


def leading(desk, delegate, attach=None, **fields):
    arguments = {"task": "Go."} | ({"attach": attach} if attach else {})
    model = desk.model("lead", relay(call(f"spawn_{delegate.name}", **arguments)))
    return Agent("lead", model=model, delegates=[delegate], **fields)


async def test_a_replay_and_a_later_fork_ask_nobody_a_workflows_questions(runtime):
    desk = Desk()
    lead = leading(desk, publishing(desk))
    first = await runtime.run(lead, "Go.", on_interaction=Person())
    await runtime.session(first.session_id).record("run.yaml")
    desk.forget()
    assert '"by"' not in Path("run.yaml").read_text()
    assert (await runtime.run(lead, "Go.", reuse=Recording("run.yaml"))).output == first.output
    assert desk.forget() == NOTHING

    fork = await runtime.session(first.session_id).fork(step=2)
    assert ((await fork.wait()).output, desk.forget()) == (first.output, ({"lead": 1}, []))

    assert Path("saved.log").read_text() == f"{first.output}\n"

    other = leading(desk, publishing(desk, question="Print?"))
    with pytest.raises(TurnFailed, match=r'asks "Print\?", which the recording does not have'):
        await runtime.run(other, "Go.", reuse=Recording("run.yaml"))


@pytest.mark.parametrize("approves", [True, False])
async def test_a_step_that_a_replay_runs_needs_its_own_approval(runtime, approves):
    publish, person = publishing(Desk()), Person(approves)
    first = await runtime.run(publish, "Go.", on_interaction=Person())
    await runtime.session(first.session_id).record("run.yaml")
    again = {"reuse": Recording("run.yaml"), "rerun": ["save"]}
    with pytest.raises(NeedsInput) as waiting:
        await runtime.run(publish, "Go.", **again)
    (asked,) = waiting.value.result.interactions
    assert asked.prompt.startswith("Publish?") and '"save" would run for real' in asked.prompt
    assert len(Path("saved.log").read_text().splitlines()) == 1

    result = await (await runtime.start(publish, "Go.", **again)).wait(on_interaction=person)
    assert person.asked == ["approval"]
    assert len(Path("saved.log").read_text().splitlines()) == 1 + approves
    assert result.error == (
        None if approves else '"save" did not run, since "Publish?" was denied.'
    )


async def test_so_does_a_tool_below_the_workflow(runtime):
    desk, person = Desk(), Person(approves=False)
    researcher = desk.researcher()

    @workflow
    async def careful(ctx, task):
        return await ctx.confirm("Look?") and await ctx.run(researcher, task)

    first = await runtime.run(careful, "cats", on_interaction=Person())
    await runtime.session(first.session_id).record("run.yaml")
    with pytest.raises(TurnFailed, match='"lookup" did not run'):
        await runtime.run(
            careful, "cats", reuse=Recording("run.yaml"), rerun=["lookup"], on_interaction=person
        )
    assert (person.asked, desk.effects) == (["approval"], ["cats"])


async def test_so_does_a_step_that_has_changed_before_a_forks_cut(runtime):
    desk, person = Desk(), Person(approves=False)
    Path("page.txt").write_text("Old.")

    @workflow
    async def publish(ctx, task):
        if await ctx.confirm("Publish?"):
            await ctx.step(save, Path("page.txt").read_text())
        return "Done."

    first = await runtime.run(leading(desk, publish), "Go.", on_interaction=Person())
    Path("page.txt").write_text("New.")
    fork = await runtime.session(first.session_id).fork(step=2)
    await fork.wait(on_interaction=person)
    assert (person.asked, Path("saved.log").read_text()) == (["approval"], "Old.\n")


@pytest.mark.parametrize(
    ("approved", "prompt", "task", "asked"),
    [
        (True, "Write.", "Go.", ["approval"]),
        (False, "Write.", "Go.", []),
        (False, "Rhyme.", "Go.", ["approval"]),
        (False, "Write.", "Another.", ["form", "approval"]),
    ],
)
async def test_reuse_keeps_an_answer_only_where_it_is_sure_to_hold(
    runtime, approved, prompt, task, asked
):
    desk, person = Desk(), Person(approves=False)
    first = await runtime.run(publishing(desk), "Go.", on_interaction=Person(approved))
    await runtime.run(publishing(desk, prompt), task, reuse=first.session_id, on_interaction=person)
    assert person.asked == asked


async def test_a_question_that_lost_a_race_replays(runtime):
    @workflow
    async def impatient(ctx, task):
        asking = asyncio.ensure_future(ctx.confirm("Wait?"))
        await asyncio.wait([asking], timeout=0.1)
        return "Answered." if asking.done() else "Went on."

    session = await runtime.start(impatient, "Go.")
    async for event in session.events():
        if event.type == "turn_ended":
            break
    await session.record("run.yaml")
    again = await runtime.start(impatient, "Go.", reuse=Recording("run.yaml"))
    async for event in again.events():
        if event.type == "turn_ended":
            break
    assert (await again.wait()).output == "Went on."


async def test_an_approved_attachment_does_not_approve_its_delegation(runtime):
    desk, person = Desk(), Person()
    Path("notes.txt").write_text("Notes.")
    lead = leading(desk, desk.writer(), ["notes.txt"])
    first = await runtime.run(lead, "Go.", on_interaction=person)
    careful = leading(desk, desk.writer(), ["notes.txt"], confirm_before=["spawn_writer"])
    await runtime.run(careful, "Go.", reuse=first.session_id, on_interaction=person)
    assert person.asked == ["read_file", "spawn_writer"]


@pytest.mark.parametrize("approves", [True, False])
@pytest.mark.parametrize("confirm", [[], ["spawn_writer"]])
async def test_a_delegations_answers_last_from_one_reuse_to_the_next(runtime, approves, confirm):
    desk = Desk()
    Path("notes.txt").write_text("Notes.")
    lead = leading(desk, desk.writer(), ["notes.txt"], confirm_before=confirm)
    last = first = await runtime.run(lead, "Go.", on_interaction=Person(approves))
    desk.forget()
    for _ in range(2):
        last = await runtime.run(lead, "Go.", reuse=last.session_id)
    await runtime.session(last.session_id).record("run.yaml")
    replayed = await runtime.run(lead, "Go.", reuse=Recording("run.yaml"))
    assert (replayed.output, desk.forget()) == (first.output, NOTHING)


async def test_a_spent_budget_stops_only_new_work():
    desk = Desk()
    writer = desk.writer()
    command = [sys.executable, "-c", "open('ran', 'w')"]
    calls = [writer]

    @workflow
    async def write(ctx, task):
        return await ctx.run(calls[-1], task)

    budget = BudgetDefinition(name="daily", per="user", period="day", usd=0.01)
    async with Runtime(definitions=[budget]) as runtime:
        first = await runtime.run(write, "Go.")
        assert (await runtime.run(write, "Go.", reuse=first.session_id)).output == first.output
        for new in (desk.writer("Rhyme."), Agent("job", engine="command", command=command)):
            calls.append(new)
            with pytest.raises(TurnFailed, match='limit-reached: the budget "daily"'):
                await runtime.run(write, "Go.", reuse=first.session_id)
    assert (desk.forget(), Path("ran").exists()) == (({"writer": 1}, []), False)


async def test_compare_sees_no_difference_in_what_is_yet_to_come(runtime):
    desk = Desk()
    lead = leading(desk, publishing(desk))
    whole = await runtime.run(lead, "Go.", on_interaction=Person())
    with pytest.raises(NeedsInput) as waiting:
        await runtime.run(lead, "Go.", reuse=whole.session_id)
    ids = (whole.session_id, waiting.value.result.session_id)
    assert "lead > publish asks: Publish?" in retinue("pending").stdout
    for pair in (ids, ids[::-1]):
        assert "They have done the same so far." in retinue("compare", *pair).stdout
    await runtime.session(ids[1]).stop()
    assert "They first part at the outcome of publish" in retinue("compare", *ids).stdout
