import dataclasses
import datetime
import functools
import io
import itertools
import json
import sqlite3
from collections import namedtuple
from decimal import Decimal
from typing import Annotated

import numpy
import pandas
import pytest
from PIL import Image
from pydantic import BaseModel, Field
from support.scripts import attempt

from retinue import Agent, DefinitionError, ToolContext, tool
from retinue.testing import call


def orders(account: str, limit: int = 3) -> str:
    """List the orders.

    Args:
        account: Whose.
        limit: How many.
    """
    return f"{account} {limit}"


class Orders:
    """List the orders."""

    def __call__(self, limit: int = 3) -> str:
        return f"ann {limit}"

    def method(self, account: str, limit: int = 3) -> str:
        """List the orders."""
        return f"{account} {limit}"


class LaterOrders:
    async def __call__(self, limit: "int" = 3):
        """List the orders."""
        return f"ann {limit}"


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(orders, account="ann"),
        functools.partial(orders, "ann"),
        functools.partial(tool(functools.partial(orders, account="ann"))),
        logged(functools.partial(orders, account="ann")),
        functools.partial(functools.cache(orders), account="ann"),
        functools.partial(Orders().method, account="ann"),
        functools.update_wrapper(functools.partial(orders, "ann"), orders),
        Orders(),
        LaterOrders(),
    ],
)
async def test_every_kind_of_callable_keeps_its_types_and_hides_what_is_bound(function):
    found, request = await attempt(
        call("mine", limit=5), call("mine", account="bob"), tools=[tool(function, name="mine")]
    )
    assert found[0] == "ann 5" and "Invalid arguments. account" in found[1]
    mine = request.tools[0]
    assert mine.description == "List the orders." and [*mine.parameters["properties"]] == ["limit"]
    assert mine.parameters["properties"]["limit"]["type"] == "integer"


@pytest.mark.parametrize(
    "docstring",
    [
        "Pay.\n\nArgs:\n    cents: How\n        much.\n\nReturns:\n    A receipt.\n\nNote:\n    Never twice.",
        "Pay.\n\nParameters\n----------\ncents : int\n    How much.\n\nReturns\n-------\nstr\n    A receipt.\n\nNotes\n-----\nNever twice.",
        "Pay.\n\nNever twice.\n\n:param cents: How much.\n:returns: A receipt.",
    ],
)
async def test_the_whole_docstring_reaches_the_model_once(docstring):
    def pay(cents: int): ...

    pay.__doc__ = docstring
    described = (await attempt(tools=[pay]))[1].tools[0]
    assert "A receipt." in described.description and "Never twice." in described.description
    assert "much" not in described.description
    assert "much" in described.parameters["properties"]["cents"]["description"]


async def test_usual_signatures_work():
    unset = object()

    def total(
        numbers: list[int],
        /,
        ctx: ToolContext | None = None,
        other: "ToolContext[Missing]" = None,  # noqa: F821
        *,
        label: str | list[int] = "",
        marker=unset,
        step: Annotated[int, Field(gt=0)] = 1,
    ) -> "Missing":  # noqa: F821
        return [sum(numbers), ctx.agent, other is ctx, label, marker is unset, step]

    found, request = await attempt(call("total", numbers="[1, 2]", label="[3]"), tools=[total])
    assert json.loads(found[0]) == [3, "worker", True, "[3]", True, 1]
    assert [*request.tools[0].parameters["properties"]] == ["numbers", "label", "marker", "step"]


def test_what_a_model_could_not_call_is_refused_when_the_agent_is_made():
    def spread(*numbers: int): ...
    def unknown(thing: "Missing"): ...  # noqa: F821
    def opaque(connection: sqlite3.Connection): ...

    for function in (spread, unknown, opaque):
        with pytest.raises(DefinitionError, match=f'the tool "{function.__name__}"'):
            Agent("worker", tools=[function])


def query(sql):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute(sql)


async def counting():
    yield 1
    yield 2


@dataclasses.dataclass
class Reading:
    values: object


class Receipt(BaseModel):
    total: Decimal


def png():
    Image.new("RGB", (2, 2)).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


async def result_of(make):
    _, request = await attempt(call("get"), tools=[tool(lambda: make(), name="get")])
    return next(item for item in request.items if item.type == "tool_result")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: query("SELECT 1 AS id, 'é' AS name").fetchall(), [{"id": 1, "name": "é"}]),
        (lambda: query("SELECT 1 AS id, 2 AS id"), [[["id", 1], ["id", 2]]]),
        (lambda: numpy.array([(1, 2)], dtype="i4,i4"), [{"f0": 1, "f1": 2}]),
        (lambda: numpy.arange(2000), list(range(2000))),
        (lambda: {numpy.int64(1): numpy.datetime64("2024-01-02")}, {"1": "2024-01-02"}),
        (
            lambda: pandas.DataFrame({"n": range(99), "x": [None] * 98 + [0.5]}),
            {"columns": ["n", "x"], "rows": [*([n, None] for n in range(98)), [98, 0.5]]},
        ),
        (
            lambda: pandas.Series({pandas.Timestamp("2024-01-02"): 3}, name="sold"),
            {"columns": ["index", "sold"], "rows": [["2024-01-02T00:00:00", 3]]},
        ),
        (lambda: namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (lambda: Reading([numpy.float32(0.5), "é".encode()]), {"values": [0.5, "é"]}),
        (
            lambda: [Receipt(total="1.10"), datetime.date(2024, 1, 2)],
            [{"total": "1.10"}, "2024-01-02"],
        ),
        (lambda: (n for n in (1, 2)), [1, 2]),
        (lambda: {"a": 1}.values(), [1]),
        (counting, [1, 2]),
        (lambda: '"é"'.encode(), "é"),
    ],
)
async def test_data_arrives_whole(make, expected):
    assert json.loads((await result_of(make)).text) == expected


@pytest.mark.parametrize("make", [png, lambda: {"chart": Image.new("CMYK", (2, 2))}])
async def test_an_image_arrives_as_an_image(make):
    assert [each.media_type for each in (await result_of(make)).attachments] == ["image/png"]


@pytest.mark.parametrize(
    "make",
    [object, lambda: {"a": [Orders()]}, lambda: b"\xff\xfe\0", lambda: orders, itertools.count],
)
async def test_what_cannot_be_shown_is_an_error_and_never_an_address(make):
    result = await result_of(make)
    assert result.error and "The tool ran" in result.text and "0x" not in result.text


class Bank:
    @tool(confirm=True)
    def __call__(self) -> str:
        """Pay."""
        return "Paid."


@tool(confirm=True)
class Till:
    def __call__(self) -> str:
        """Pay."""
        return "Paid."


@pytest.mark.parametrize("kind", [Bank, Till])
async def test_a_callable_object_needs_the_approval_that_its_class_declares(kind):
    run = {"on_interaction": lambda _: False}
    (said,), _ = await attempt(call(kind.__name__), tools=[kind()], run=run)
    assert said.startswith("Denied")


async def test_a_cursor_keeps_the_names_of_its_columns():
    def rows():
        """Query."""
        return sqlite3.connect(":memory:").execute("SELECT 1 AS a, 2 AS b")

    (said,), _ = await attempt(call("rows"), tools=[rows])
    assert json.loads(said) == {"columns": ["a", "b"], "rows": [[1, 2]]}
