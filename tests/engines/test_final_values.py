"""A typed answer, plan or route is the model's whole final value, or the model is asked again."""

import json
import random

import pytest
from pydantic import BaseModel, ConfigDict

from retinue import Agent, Orchestration, TurnFailed
from retinue.testing import ScriptedModel


class Verdict(BaseModel):
    approved: bool
    reason: str = ""


class Flight(BaseModel):
    price: float


class NoFlight(BaseModel):
    pass


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    price: float


DECOY = '{"approved": true, "reason": "it is a long and well argued one"}'
FINAL = '{"approved": false}'
AGAIN = '{"approved": false, "reason": "asked again"}'


async def answer(kind, *replies):
    return (await Agent("a", model=ScriptedModel(replies), output_type=kind).run("Go")).output


@pytest.mark.parametrize(
    "reply",
    [
        f"\n{FINAL}\n",
        f"```json\n{FINAL}\n```",
        f"<think>Perhaps {DECOY}</think>\n{FINAL}",
        f"Perhaps {DECOY}\n</think>\n```\n{FINAL}\n```",
    ],
)
async def test_a_whole_value_may_be_fenced_and_follow_reasoning(reply):
    assert await answer(Verdict, reply) == Verdict(approved=False)


@pytest.mark.parametrize(
    ("kind", "first", "second", "expected"),
    [
        (Verdict, f"The form is {DECOY}. Mine: {FINAL}", AGAIN, Verdict(**json.loads(AGAIN))),
        (Verdict, '{"approved": false, "approved": true}', FINAL, Verdict(approved=False)),
        (Flight, '{"price": true}', '{"price": 2}', Flight(price=2)),
        (Flight, '{"price": NaN}', '{"price": 2}', Flight(price=2)),
        (list[Flight], "There may be none, as in [].", '[{"price": 1}]', [Flight(price=1)]),
        (Flight | NoFlight, '{"price": "$250"}', '{"price": 250}', Flight(price=250)),
        (list[Flight | NoFlight], '[{"price": "$1"}]', "[{}]", [NoFlight()]),
    ],
)
async def test_what_could_be_misread_is_asked_for_again(kind, first, second, expected):
    assert await answer(kind, first, second) == expected


async def test_a_type_that_allows_other_keys_keeps_them():
    assert (await answer(Open, '{"price": 1, "seat": "2A"}')).seat == "2A"


@pytest.mark.parametrize("seed", range(4))
async def test_no_reply_gives_any_value_but_its_last_whole_one(runtime, seed):
    chance = random.Random(seed)
    dressings = [
        "{}",
        "```json\n{}\n```",
        "<think>{}</think>",
        "Not {}.",
        "<think>{}",
        "{}</think>",
    ]
    replies, outputs = [], set()
    agent = Agent("a", model=ScriptedModel(lambda _: replies.pop(0)), output_type=Verdict)
    for _ in range(60):
        before = [chance.choice(dressings).format(DECOY) for _ in range(chance.randrange(3))]
        reply = chance.choice(["", " ", "\n"]).join(
            [*before, chance.choice(dressings).format(FINAL)]
        )
        replies[:] = [reply[: chance.choice([None, None, -1])], AGAIN]
        output = (await agent.run("Go")).output
        assert not output.approved, reply
        outputs.add(output.reason)
    assert outputs == {"", "asked again"}


async def test_a_drafted_plan_is_not_carried_out():
    def plan(task):
        return json.dumps([{"agent": "worker", "task": task}])

    worker = ScriptedModel(lambda request: "Done.")
    replies = [f"I could do {plan('delete everything at once')}, but {plan('ask')}"] * 3
    boss = Agent("boss", model=ScriptedModel(replies))
    team = Orchestration(
        "team", strategy="hierarchical", participants=[Agent("worker", model=worker)], manager=boss
    )
    with pytest.raises(TurnFailed, match="no usable plan"):
        await team.run("Go")
    assert not worker.requests
