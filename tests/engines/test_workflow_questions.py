import pytest
from support.trees import said

from retinue import Agent, Deny, NeedsInput, Question, Refused, Runtime, TurnFailed, workflow
from retinue.testing import ScriptedModel


async def test_questions_and_a_childs_conversation_survive_restarts(database):
    model = ScriptedModel(lambda request: said(request).replace("\n", "/"))
    writer = Agent("writer", model=model)

    @workflow
    async def edit(ctx, task):
        await ctx.run(writer, task, conversation="draft")
        wish = await ctx.ask("What should change?")
        draft = await ctx.run(writer, wish, conversation="draft")
        apart = await ctx.run(writer, wish, conversation="other")
        form = await ctx.ask(
            "Details", questions=[Question("tone", "Tone", "select", ("dry", "warm"))]
        )
        return f"{draft} {apart} {form} {await ctx.confirm('Publish?')}"

    for answer in ("b", {"tone": "dry"}, Deny()):
        with pytest.raises(NeedsInput) as waiting:
            await edit.run("a", id="x")
        async with Runtime() as runtime:
            await runtime.respond(waiting.value.interactions[0], answer)
    assert (await edit.run("a", id="x")).output == "a/a/b b {'tone': 'dry'} False"
    assert len(model.requests) == 3


async def test_a_retry_keeps_an_answer_and_declining_raises():
    attempts, asked = [], []

    @workflow
    async def flow(ctx, task):
        name = await ctx.ask("Name?")
        attempts.append(name)
        if len(attempts) == 1:
            raise ValueError("not yet")
        try:
            return await ctx.ask("Age?")
        except Refused as error:
            return f"{name}: {error}"

    def person(interaction):
        asked.append(interaction.questions[0].label)
        return "Ada" if len(asked) == 1 else Deny("Private.")

    with pytest.raises(TurnFailed, match="not yet"):
        await flow.run("Go.", id="x", on_interaction=person)
    result = await flow.run("Go.", id="x", retry=True, on_interaction=person)
    assert (result.output, asked) == ("Ada: the question was declined. Private.", ["Name?", "Age?"])
