"""Reuse, fork and replay of each strategy, whose participants end in another order every time."""

import asyncio
import json
import os
import random
import zlib

import pytest
from support.reuse import NOTHING, Desk, child
from support.trees import assert_sound

from retinue import Agent, Limits, Orchestration, Runtime, TurnFailed
from retinue.core.events import ToolResult
from retinue.errors import Forbidden
from retinue.testing import ModelError, Recording, call

SIZE = int(os.environ.get("SIZE", 3))
ROLES = {
    "sequential": None,
    "parallel": "aggregator",
    "router": "router",
    "hierarchical": "manager",
    "debate": "judge",
}
each_strategy = pytest.mark.parametrize("strategy", ROLES)


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


def digest(request):
    return f"~{zlib.crc32(repr([request.system, *(i.text for i in request.items)]).encode())}"


def orchestration(desk, strategy, changed=None, failing=None):
    """Each reply follows from its request alone. `changed` gets another prompt."""
    names, chance = [f"w{n}" for n in range(SIZE)], random.Random(str(changed))

    async def act(topic: str) -> str:
        await asyncio.sleep(chance.random() / 50)
        return desk.lookup(topic)

    def agent(name, script, **fields):
        prompt = f"{name}{' anew' * (name == changed)}"
        return Agent(name, system_prompt=prompt, model=desk.model(name, script), **fields)

    def work(request):
        if request.system == failing:
            return ModelError("It is down.")
        is_done = isinstance(request.items[-1], ToolResult)
        return digest(request) if is_done else call("act", topic=digest(request))

    def coordinate(request):
        asked = request.items[-1].text
        if "Split the task" in asked:
            plan = [{"agent": name, "task": "Same."} for name in names * 2]
            return json.dumps([*plan, {"agent": "w0", "task": "Last.", "depends_on": [1, 2]}])
        return "w1" if "one name only" in asked else digest(request)

    participants = [agent(name, work, tools=[act]) for name in names]
    if role := ROLES[strategy]:
        participants.append((agent("boss", coordinate), role))
    rounds = {"rounds": 2} if strategy == "debate" else {}
    limits = Limits(sessions=10 * SIZE)
    return Orchestration("o", strategy=strategy, participants=participants, limits=limits, **rounds)


@each_strategy
async def test_only_what_a_change_reaches_is_sent(runtime, strategy):
    desk = Desk()
    first = await runtime.run(orchestration(desk, strategy), "Go.", user="ada")
    _, effects = desk.forget()
    again = await runtime.run(orchestration(desk, strategy), "Go.", reuse=first.session_id)
    assert (again.output, desk.forget()) == (first.output, NOTHING)
    assert again.usage.reused == first.usage.requests
    assert (await runtime.compare(first.session_id, again.session_id)).parting is None
    with pytest.raises(Forbidden):
        await runtime.run(orchestration(desk, strategy), "Go.", reuse=first.session_id, user="bob")

    changed = orchestration(desk, strategy, changed="w1")
    second = await runtime.run(changed, "Go.", reuse=again.session_id)
    sent, new_effects = desk.forget()
    assert sent["w1"] and not set(new_effects) & set(effects)
    assert "w0" not in sent or strategy in ("debate", "hierarchical")
    assert second.output == (await runtime.run(changed, "Go.")).output != first.output
    parting = (await runtime.compare(first.session_id, second.session_id)).parting
    assert (parting.kind, parting.agent, parting.step) == ("request", "w1", 1)
    await assert_sound(runtime.session(second.session_id))


@each_strategy
@pytest.mark.parametrize("failing", [None, "w0"])
async def test_a_fork_of_a_participant_and_a_replay(runtime, strategy, failing):
    if failing and strategy in ("sequential", "router"):
        failing = None
    desk = Desk()
    team = orchestration(desk, strategy, failing=failing)
    first = await runtime.run(team, "Go.")
    await runtime.session(first.session_id).record("run.yaml")
    _, effects = desk.forget()

    replayed = await runtime.run(team, "Go.", reuse=Recording("run.yaml"))
    assert (replayed.output, replayed.failed_calls) == (first.output, first.failed_calls)
    with pytest.raises(TurnFailed, match=r'(?s)request 1 of "w1" differs.*\+ +w1 anew'):
        changed = orchestration(desk, strategy, "w1", failing)
        await runtime.run(changed, "Go.", reuse=Recording("run.yaml"))
    assert desk.forget() == NOTHING

    await runtime.run(team, "Go.", reuse=first.session_id)
    desk.forget()
    cut = await child(runtime, first.session_id, "w1")
    same = await cut.fork(step=2)
    assert (await same.wait()).output == first.output
    sent, _ = desk.forget()
    assert sent["w1"] == (3 if strategy == "debate" else 1) and set(sent) <= {"w1", failing}

    other = await cut.fork(step=2, message="Think again.")
    assert (await other.wait()).output != first.output
    assert not set(desk.forget()[1]) & set(effects)
    await assert_sound(other)

    if ROLES[strategy]:
        boss = await child(runtime, first.session_id, "boss")
        last = await boss.fork(step=len(await boss.requests()))
        assert (await last.wait()).output == first.output
        assert desk.forget() == ({"boss": 1}, [])
