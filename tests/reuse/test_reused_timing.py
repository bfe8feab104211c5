"""Reused work takes no time, and a tree still does what it did when each part took its time."""

import asyncio
import hashlib
import random
import re

import pytest
from support.reuse import NOTHING, Desk, child_ids, told
from support.trees import Gate, assert_sound, said, steps

from retinue import Agent, Orchestration, Runtime, workflow
from retinue.testing import ScriptedModel, call


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


async def assert_reused(runtime, desk, target, **options):
    first = await runtime.run(target, "Go.", **options)
    desk.forget()
    same = await runtime.run(target, "Go.", reuse=first.session_id, **options)
    assert desk.forget() == NOTHING
    assert same.usage.reused == first.usage.requests
    await assert_sound(runtime.session(same.session_id))
    return first, same


def sleeper(desk, prompt=""):
    async def script(request):
        await asyncio.sleep(float(request.items[0].text))
        return desk.noisy(f"slept {request.items[0].text}{request.system}")

    return Agent("sleeper", system_prompt=prompt, model=desk.model("sleeper", script))


@pytest.mark.parametrize("chat", [False, True])
async def test_reports_arrive_at_the_steps_that_they_did(database, chat):
    desk = Desk()

    def script(request):
        if not steps(request):
            return [call("spawn_sleeper", task=t, background=True) for t in ("0.3", "0.05", "0.15")]
        return desk.noisy(f"Heard {len(told(request)) - 1}, last from {child_ids(request)[0]}")

    def lead(child):
        return Agent("lead", model=desk.model("lead", script), delegates=[child])

    async with Runtime() as runtime:
        first, same = await assert_reused(runtime, desk, lead(sleeper(desk)), chat=chat)
        (eldest, *_) = await runtime.session(same.session_id).children()
        assert same.output == re.sub("[0-9a-f]{16}", eldest.id, first.output)
        changed = await runtime.run(
            lead(sleeper(desk, "!")), "Go.", reuse=same.session_id, chat=chat
        )
        assert changed.output.startswith("Heard 3") and desk.sent["sleeper"] == 3


async def test_a_parent_lists_steers_and_stops_its_children_as_it_did(runtime):
    desk, at_work = Desk(), asyncio.Event()

    async def slow() -> str:
        desk.effects.append("slow")
        at_work.set()
        await asyncio.sleep(0.3)
        return "Slept."

    async def work(request):
        if request.items[0].text == "endless":
            return await Gate()(request) if steps(request) else call("lookup", topic="x")
        return call("slow") if not steps(request) else desk.noisy(said(request))

    async def script(request):
        if not steps(request):
            return [call("spawn_worker", task=t, background=True) for t in ("endless", "steered")]
        await at_work.wait()
        await asyncio.sleep(0.03)
        endless, steered = child_ids(request)[:2]
        plan = [
            call("manage_children", action="list"),
            call("manage_children", action="message", id=steered[:8], text="Hurry."),
            call("manage_children", action="stop", id=endless),
            call("manage_children", action="wait"),
        ]
        return plan[steps(request) - 1] if steps(request) <= len(plan) else request.items[-1].text

    worker = Agent("worker", model=desk.model("worker", work), tools=[slow, desk.lookup])
    lead = Agent("lead", model=desk.model("lead", script), delegates=[worker])
    _, same = await assert_reused(runtime, desk, lead)
    assert "Hurry." in same.output


async def test_a_long_report_is_read_by_its_new_name(runtime):
    desk = Desk()

    def script(request):
        if not steps(request):
            return call("spawn_long", task="Go.", background=True)
        if named := re.search(r'read_result\(id="(.+?)"', request.items[-1].text):
            return call("read_result", id=named[1], offset=60_000)
        return request.items[-1].text.partition("\n[id: ")[0][-3:]

    long = Agent("long", model=desk.model("long", lambda _: "x" * 70_000 + "end"))
    lead = Agent("lead", model=desk.model("lead", script), delegates=[long])
    assert (await assert_reused(runtime, desk, lead))[1].output == "end"


async def test_a_workflow_gets_its_outcomes_in_the_order_that_it_did(runtime):
    desk = Desk()
    child, writer = sleeper(desk), desk.writer()

    @workflow
    async def race(ctx, task):
        async def chain():
            return await ctx.run(child, "0.01") + await ctx.run(child, "0.02")

        calls = [ctx.run(child, "0.3"), chain(), ctx.run(child, "0.15")]
        ended = [await each for each in asyncio.as_completed(calls)]
        tasks = [asyncio.create_task(ctx.run(child, each)) for each in ("30", "0.05")]
        (winner,), (loser,) = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
        loser.cancel()
        return await ctx.run(writer, f"{ended} {winner.result()}")

    first, same = await assert_reused(runtime, desk, race)
    assert same.output == first.output


done = []


def publish(text):
    done.append(text)
    if text == "risky":
        raise ValueError("no")
    return len(done)


async def test_unchanged_steps_do_not_run(runtime):
    desk = Desk()

    def flow(writer):
        @workflow
        async def press(ctx, task):
            counts = [await ctx.step(publish, "notice") for _ in range(2)]
            with pytest.raises(ValueError, match="no"):
                await ctx.step(publish, "risky")
            draft = await ctx.run(writer, f"{counts}")
            await ctx.step(publish, draft[:5])
            await ctx.step(publish, draft[:4], key="headline")
            return draft

        return press

    done.clear()
    first, _ = await assert_reused(runtime, desk, flow(desk.writer()))
    assert done == ["notice", "notice", "risky", "Write", "Writ"]
    await runtime.run(flow(desk.writer("Rhyme.")), "Other.", reuse=first.session_id)
    assert done[5:] == ["Rhyme", "Rhym"]
    await runtime.run(flow(desk.writer()), "Go.", reuse=first.session_id, rerun=["publish"])
    assert len(done) == 12


class Forest:
    """Random trees of agents, orchestrations and workflows on a model that is a function of its
    request. Which report comes first is left to chance, and changes no final answer."""

    def __init__(self, seed):
        self.seed, self.names, self.effects, self.sent = seed, [], [], 0

    def build(self, changed=None):
        self.names.clear()
        return self._node(random.Random(self.seed), "n", 0, changed)

    def _node(self, chance, name, depth, changed):
        count = chance.randint(1, 3) if depth < 2 else 0
        children = [self._node(chance, f"{name}{n}", depth + 1, changed) for n in range(count)]
        kind = chance.choice(["agent", "agent", "workflow", "parallel", "sequential", "debate"])
        if kind == "agent" or not children:
            self.names.append(name)
            background = [chance.random() < 0.5 for _ in children]
            return self._agent(name, children, background, chance.randint(0, 2), changed)
        if kind != "workflow":
            return Orchestration(name, strategy=kind, participants=children * (1 + (count < 2)))

        async def function(ctx, task):
            outputs = await asyncio.gather(*(ctx.run(each, task) for each in children * 2))
            return await ctx.step(digest, outputs)

        return workflow(function, name=name)

    def _agent(self, name, children, background, calls, changed):
        def act(what: str) -> str:
            self.effects.append(what)
            return digest(what)

        async def script(request):
            self.sent += 1
            await asyncio.sleep(random.random() / 200)
            start = max(
                n
                for n, item in enumerate(request.items)
                if getattr(item, "source", "") in ("user", "parent")
            )
            task, items = digest(request.items[start].text), request.items[start:]
            step = sum(item.type == "reply" for item in items)
            if step < calls:
                return call("act", what=f"{request.system} {task} {step}")
            if step == calls and children:
                return [
                    call(f"spawn_{each.name}", task=f"{task} {n}", background=behind)
                    for n, (each, behind) in enumerate(zip(children, background, strict=True))
                ]
            heard = " ".join(item.text for item in items if item.type != "reply")
            return digest([request.system, task, sorted(re.findall(r"#\w+", heard))])

        prompt = f"{name} changed" if name == changed else name
        model = ScriptedModel(script)
        return Agent(name, system_prompt=prompt, model=model, tools=[act], delegates=children)


def digest(value):
    return "#" + hashlib.sha256(repr(value).encode()).hexdigest()[:20]


@pytest.mark.parametrize("seed", range(15))
async def test_an_unchanged_rerun_sends_nothing_and_a_changed_one_is_a_fresh_run(runtime, seed):
    forest = Forest(seed)
    first = await runtime.run(forest.build(), "Go.")
    old_effects, forest.effects, forest.sent = forest.effects, [], 0
    same = await runtime.run(forest.build(), "Go.", reuse=first.session_id)
    assert (same.output, forest.sent, forest.effects) == (first.output, 0, [])
    assert (await runtime.compare(first.session_id, same.session_id)).parting is None

    changed = random.Random(seed).choice(forest.names)
    rerun = await runtime.run(forest.build(changed), "Go.", reuse=same.session_id)
    new_effects, forest.effects = forest.effects, []
    fresh = await runtime.run(forest.build(changed), "Go.")
    assert rerun.output == fresh.output != first.output
    assert set(forest.effects) - set(old_effects) <= set(new_effects) <= set(forest.effects)
    await assert_sound(runtime.session(rerun.session_id))
