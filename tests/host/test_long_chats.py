"""A chat goes on from what its process remembers, and holds no more than its model sees."""

import asyncio
import random
import re
import tracemalloc
from contextlib import aclosing

from support.trees import relay

from retinue import Agent, ModelDefinition, Runtime
from retinue.testing import ScriptedModel, call

MEGABYTE = 2**20


async def fetch(size: int) -> str:
    return "x" * size


async def test_a_chat_sends_the_same_whether_or_not_its_process_restarts(database, provider):
    """Through tool calls, cut results and compactions."""

    def reply(seen):
        task = seen.said[-1]
        if not task.startswith("Fetch"):
            return "A summary of it all. " * 10
        is_answered = seen.messages[-1]["role"] == "tool"
        return "word " * 100 if is_answered else call("fetch", size=int(task.split()[1]))

    async def requests(name, restarts):
        provider.script[name] = reply
        model = ModelDefinition(name="m", model=f"openai-chat:{name}", context_tokens=20_000)
        agent, sizes, session = Agent("solo", model=model, tools=[fetch]), random.Random(7), None
        tasks = [f"Fetch {sizes.choice([10, 10, 3000, 70_000])}" for _ in range(24)]
        for batch in [[task] for task in tasks] if restarts else [tasks]:
            async with Runtime() as runtime:
                for task in batch:
                    session = (await runtime.run(agent, task, session=session)).session_id
        return [
            (
                [re.sub(r"call_\w+", "", text) for text in seen.said],
                seen.steps,
                seen.tools,
                [len(result) for result in seen.results],
            )
            for seen in provider.asked(name)
        ]

    remembered = await requests("one", restarts=False)
    assert remembered == await requests("two", restarts=True)
    assert any("A summary" in said[0] for said, *_ in remembered)


async def test_an_id_that_is_used_again_after_erasure_remembers_nothing(runtime):
    model = ScriptedModel(lambda _: "word " * 2000)
    agent = Agent("solo", model=model)
    for word in ("old", "new"):
        id = (await runtime.run(agent, word, id="same")).session_id
        for _ in range(3):
            await runtime.run(agent, word, session=id)
        assert [item.text for item in model.requests[-1].items[::2]] == [word] * 4
        await runtime.session(id).delete()


async def test_large_results_and_stalled_readers_hold_little_memory():
    agent = Agent(
        "solo",
        model=ScriptedModel(relay(*[call("fetch", size=2 * MEGABYTE)] * 20, "Done.")),
        tools=[fetch],
    )
    async with Runtime() as runtime:
        tracemalloc.start()
        try:
            session = await runtime.start(agent, "go")
            await session.wait()
            assert tracemalloc.get_traced_memory()[1] < 25 * MEGABYTE

            tracemalloc.clear_traces()
            readers = [session.events(live=False) for _ in range(5)]
            await asyncio.gather(*map(anext, readers))
            assert tracemalloc.get_traced_memory()[0] < 5 * 3 * MEGABYTE
        finally:
            tracemalloc.stop()
        for reader in readers:
            async with aclosing(reader):
                sizes = [len(e.event.text) async for e in reader if e.type == "tool_result"]
            assert sizes == [2 * MEGABYTE] * 20
