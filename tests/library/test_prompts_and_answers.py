import itertools

import pytest
from pydantic import BaseModel
from support.trees import relay, results, said

from retinue import Agent, Refused, Retry, TurnFailed, tool, workflow
from retinue.testing import ScriptedModel, call

ticks = itertools.count()


def clock():
    return f"Tick {next(ticks)}."


async def customer(ctx):
    return f"{ctx.user} has {ctx.deps}."


@tool(confirm=True)
def pay() -> str:
    return "Paid."


async def test_a_prompt_function_runs_once_a_turn_and_is_kept_across_a_restart():
    model = ScriptedModel([call("pay"), "Done.", "Again."])
    agent = Agent(
        "a", model=model, tools=[pay], system_prompt=[clock, "Be kind.", customer, lambda: None]
    )
    start = next(ticks)
    with pytest.raises(TurnFailed):
        await agent.run("Go.", id="x", user="ada", deps=1, instructions="In French.")
    result = await agent.run("Go.", id="x", user="ada", deps=2, on_interaction=lambda _: True)
    await agent.run("More.", session=result.session_id, deps=3)
    first = f"Be kind.\n\nTick {start + 1}.\n\nada has 1.\n\nIn French."
    later = f"Be kind.\n\nTick {start + 2}.\n\nada has 3."
    assert [request.system for request in model.requests] == [first, first, later]


async def test_the_fixed_text_is_cached_by_itself(provider):
    provider.script["m"] = lambda _: "Hello."
    agent = Agent("a", model="anthropic:m", system_prompt=["Be kind.", customer])
    for user in ("ada", "bo"):
        await agent.run("Hi.", user=user)
    first, second = (seen.body["system"] for seen in provider.requests)
    assert first[0] == second[0] and "cache_control" in first[0]
    assert [first[1]["text"], second[1]["text"]] == ["ada has None.", "bo has None."]


async def test_what_has_no_prompt_takes_no_instructions():
    @workflow
    async def flow(ctx, task): ...

    with pytest.raises(Refused, match="has no prompt"):
        await flow.run("Go.", instructions="Hurry.")


class Query(BaseModel):
    sql: str


def only_select(ctx, output):
    if not output.sql.startswith("SELECT"):
        raise Retry(f"{ctx.user} may only read.")
    output.sql += ";"
    return output


async def test_a_validator_asks_again_and_may_change_the_answer():
    model = ScriptedModel([{"sql": "DROP"}, {"sql": "SELECT 1"}])
    agent = Agent("a", model=model, output_type=Query, output_validator=only_select)
    assert (await agent.run("Go.", user="ada")).output == Query(sql="SELECT 1;")
    assert "ada may only read." in said(model.requests[1])

    stubborn = ScriptedModel(lambda _: {"sql": "DROP"})
    with pytest.raises(TurnFailed, match="may only read"):
        await Agent("a", model=stubborn, output_type=Query, output_validator=only_select).run("Go.")
    assert len(stubborn.requests) == 3


@tool(final=True)
def submit(sql: str) -> Query:
    if not sql:
        raise Retry("Give a query.")
    return Query(sql=sql)


async def test_a_final_tool_ends_the_turn_unless_it_fails_or_its_answer_is_refused():
    model = ScriptedModel(relay(*(call("submit", sql=sql) for sql in ("", "DROP", "SELECT 2"))))
    agent = Agent("a", model=model, tools=[submit], output_type=Query, output_validator=only_select)
    assert (await agent.run("Go.")).output == Query(sql="SELECT 2;")
    assert len(model.requests) == 3 and results(model.requests[1]) == ["Give a query."]
