"""A typed answer, plan or route is the model's whole final value, or the model is asked again."""

import json
import random
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, StringConstraints
from typing_extensions import TypedDict

from retinue import Agent, Middleware, Orchestration, Refused, TurnFailed, workflow
from retinue.testing import ScriptedModel, call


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


@pytest.mark.parametrize(
    ("kind", "first", "second", "value"),
    [
        (
            Decimal,
            "12345678901234567.89",
            '"12345678901234567.89"',
            Decimal("12345678901234567.89"),
        ),
        (list[float], "[1e999]", "[0.1]", [0.1]),
        (date, "0", '"2024-01-02"', date(2024, 1, 2)),
        (list[Decimal], "[true]", "[19.99, 0.0]", [Decimal("19.99"), 0]),
    ],
)
async def test_a_number_that_its_type_would_change_is_asked_for_again(kind, first, second, value):
    assert await answer(kind, first, second) == value


async def test_a_stored_answer_is_not_read_as_a_type_that_it_no_longer_fits():
    class Renamed(BaseModel):
        accepted: bool = False

    class Fewer(BaseModel):
        approved: bool

    def run(kind):
        return Agent("a", model=ScriptedModel([DECOY]), output_type=kind).run("Go", id="once")

    await run(Verdict)
    for kind in (Renamed, Flight):
        with pytest.raises(Refused, match="does not fit the output type as it is now"):
            await run(kind)
    assert (await run(Fewer)).output.approved


class Shown(BaseModel):
    total: int = Field(0, serialization_alias="Total")


class Read(BaseModel):
    total: int = Field(0, validation_alias="Total")


class Login(BaseModel):
    token: SecretStr


def carriers(value):
    """Each way in which a program's own value passes through the store."""
    kind = type(value)

    @workflow
    async def stepping(ctx, task):
        return str(await ctx.step(lambda: value, key="value") == value)

    @workflow
    async def returning(ctx, task) -> kind:
        return value

    model = ScriptedModel(['{"token": "other"}' if kind is Login else "{}"])
    validated = Agent("a", model=model, output_type=kind, output_validator=lambda ctx, _: value)
    return stepping, returning, validated


async def test_a_value_that_is_written_under_another_name_comes_back_whole():
    value = Shown(total=5)
    assert [(await each.run("Go")).output for each in carriers(value)] == ["True", value, value]


@pytest.mark.parametrize(("value", "part"), [(Read(Total=5), "total"), (Login(token="x"), "token")])
async def test_a_value_that_would_come_back_changed_is_refused(value, part):
    for each in carriers(value):
        with pytest.raises(TurnFailed, match=f"{part} would come back as another value"):
            await each.run("Go")


class Seat(BaseModel, frozen=True):
    row: int


class Plan(BaseModel, populate_by_name=True):
    names: dict[int, str] = Field({}, validation_alias="Names")


class Table(TypedDict):
    title: str
    rows: dict[int, str]


Lower = Annotated[str, StringConstraints(to_lower=True)]
TWICE, ONCE = {"1": "a", "01": "b"}, {"1": "a", "2": "b"}
COLLAPSING = [
    (dict[int, str], TWICE, ONCE),
    (dict[float, str], {"1": "a", "1.0": "a"}, ONCE),
    (dict[bool, int], {"yes": 1, "true": 2}, {"true": 2}),
    (RootModel[dict[Lower, int]], {"a": 1, "A": 2}, {"A": 2}),
    (dict[Lower, dict[int, str]], {"A": TWICE}, {"A": ONCE}),
    (dict[int, list[dict[int, str]]], {"7": [TWICE]}, {"7": [ONCE]}),
    (RootModel[dict[int, str]] | None, TWICE, ONCE),
    (Plan, {"Names": TWICE}, {"Names": ONCE}),
    (Table, {"rows": TWICE, "title": ""}, {"rows": ONCE, "title": ""}),
    (set[int], [1, "01"], [1, 2]),
    (frozenset[Seat], [{"row": 1}, {"row": "1"}], [{"row": 1}, {"row": 2}]),
    (set[frozenset[int]], [[1, "1"], [2]], [[1], [2]]),
]


@pytest.mark.parametrize(("kind", "merged", "distinct"), COLLAPSING)
async def test_what_a_type_would_merge_is_asked_for_again(kind, merged, distinct):
    model = ScriptedModel([json.dumps(merged), json.dumps(distinct)])
    await Agent("a", model=model, output_type=kind).run("Go")
    assert "would merge" in model.requests[1].items[-1].text


async def test_a_field_under_both_its_names_and_a_truth_value_under_a_number_are_asked_again():
    assert (await answer(Plan, {"Names": {}, "names": ONCE}, {"names": ONCE})).names[2] == "b"
    assert await answer(dict[int, float], '{"1": true}', '{"1": 2}') == {1: 2}


@pytest.mark.parametrize(
    ("kind", "merged", "distinct"), [*COLLAPSING, (dict, {1: "a", "1": "b"}, ONCE)]
)
async def test_a_step_or_workflow_whose_value_would_be_merged_fails(kind, merged, distinct):
    def give(is_sound: bool) -> kind:
        return distinct if is_sound else merged

    @workflow
    async def stepping(ctx, task):
        await ctx.step(give, task == "sound", key="give")

    @workflow
    async def returning(ctx, task) -> kind:
        return give(task == "sound")

    for each in (stepping, returning):
        await each.run("sound")
        with pytest.raises(TurnFailed, match=r'would merge|the key "1" twice'):
            await each.run("merged")


@pytest.mark.parametrize("kind", [Verdict, None])
async def test_an_answer_that_middleware_gives_another_type_fails_with_its_name(kind, caplog):
    class Guard(Middleware):
        async def on_output(self, ctx, output):
            return ["swordfish"]

    agent = Agent("a", model=ScriptedModel([FINAL]), output_type=kind, middleware=[Guard()])
    with pytest.raises(TurnFailed, match=r"Guard\.on_output gave a value of the type list") as end:
        await agent.run("Go")
    assert "swordfish" not in end.value.result.error and not caplog.text


async def test_a_step_may_return_more_keys_than_its_typed_dict_names():
    def fetch() -> Table:
        return {"title": "", "rows": ONCE, "etag": "x"}

    @workflow
    async def stepping(ctx, task) -> Table:
        return {**await ctx.step(fetch), "more": 1}

    assert (await stepping.run("Go")).output == {"title": "", "rows": {1: "a", 2: "b"}}


@pytest.mark.parametrize(
    ("kind", "merged", "distinct"),
    [
        *COLLAPSING,
        (tuple[int, dict[int, str]], [1, TWICE], [1, ONCE]),
        (dict[Annotated[Lower, Field(pattern="^[aA]$")], int], {"a": 1, "A": 2}, {"A": 2}),
    ],
)
async def test_a_tool_does_not_run_with_keys_that_its_types_would_merge(kind, merged, distinct):
    def seat(default: kind) -> str:  # a name that is also a keyword of a schema
        return "Seated."

    model = ScriptedModel([call("seat", default=merged), call("seat", default=distinct), "Done."])
    await Agent("a", model=model, tools=[seat]).run("Go")
    refused, done = (request.items[-1].text for request in model.requests[1:])
    assert "would merge" in refused and done == "Seated."
