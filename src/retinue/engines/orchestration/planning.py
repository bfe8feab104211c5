"""A manager's plan: asking for it, and reading it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from retinue.engines.final_value import final_json
from retinue.errors import suggestion

MAX_ITEMS = 200
_KEYS = {"id", "agent", "task", "depends_on", "dependencies"}


@dataclass(eq=False)
class Item:
    id: str
    agent: str
    task: str
    needs: list["Item"] = field(default_factory=list)


def plan_request(workers: str, first: str) -> str:
    example = json.dumps([{"agent": first, "task": "WHAT TO DO"}])
    return (
        f"Split the task among these workers:\n{workers}\n\n"
        f"Reply with only a JSON list, such as {example}. Items run "
        'at once. If one needs the results of others, add "depends_on": [their numbers, from 1].'
    )


def read_plan(reply: str, workers: Sequence[str]) -> list[Item]:
    """The items, each after those that it needs. Raises `ValueError` with what to correct."""
    listed = _listed(reply)
    items: dict[str, Item] = {}
    for number, data in enumerate(listed, 1):
        agent, task = (data.get("agent"), data.get("task")) if isinstance(data, dict) else (0, 0)
        if not isinstance(agent, str) or not isinstance(task, str) or not task.strip():
            raise ValueError(f'item {number} needs "agent" and "task", both as text.')
        for key in data.keys() - _KEYS:
            raise ValueError(f'item {number} has the key "{key[:80]}".{suggestion(key, _KEYS)}')
        if (name := agent.strip().lower()) not in workers:
            hint = suggestion(name, workers)
            raise ValueError(f'item {number} names "{agent[:80]}", which is not a worker.{hint}')
        if (id := str(data.get("id", number))) in items:
            raise ValueError(f'two items have the id "{id}".')
        items[id] = Item(id, name, task)
    for item, data in zip(items.values(), listed, strict=True):
        for reference in _references(data):
            named = [each for each in items.values() if each.agent == reference and each != item]
            if not (needed := [items[reference]] if reference in items else named):
                raise ValueError(
                    f'item {item.id} depends on "{reference[:80]}", which is not an item. '
                    f"The items are: {', '.join(items)}."
                )
            item.needs += needed
    try:
        return list(TopologicalSorter({i: i.needs for i in items.values()}).static_order())
    except CycleError as error:
        cycle = " -> ".join(item.id for item in error.args[1])
        raise ValueError(f"these items wait for each other: {cycle}.") from None


def is_plan(reply: str, workers: Sequence[str]) -> bool:
    try:
        return bool(read_plan(reply, workers))
    except ValueError:
        return False


def _listed(reply: str) -> list[Any]:
    _, data = final_json(reply)
    if isinstance(data, dict):
        is_wrapper = len(data) == 1
        data = next(iter(data.values())) if is_wrapper else [data]
    if not isinstance(data, list) or not 0 < len(data) <= MAX_ITEMS:
        raise ValueError(f"it must be a JSON list of 1 to {MAX_ITEMS} items.")
    return data


def _references(data: dict[str, Any]) -> list[str]:
    references: list[Any] = []
    for given in (data.get("depends_on"), data.get("dependencies")):
        references += given if isinstance(given, list) else [] if given in (None, "") else [given]
    return [str(each) for each in references]
