"""How quickly a tree moves on, and what waiting costs. SQLite, with a scripted model.

The first figure runs from a child's model giving its answer to the parent's next model request. The
second runs from another process starting to commit an approval to the request that follows the
approved tool. The third is this process's CPU while 1,000 children wait for approval.
"""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time

from retinue import Agent, Limits, Runtime, tool
from retinue.testing import ScriptedModel, call

ROUNDS = 40
MANY = Limits(steps=1000, fanout=1000, sessions=2000)


@tool(confirm=True)
async def act() -> None:
    """Needs approval."""


async def child_to_parent(runtime: Runtime) -> float:
    answered, gaps = [], []

    def parent(_):
        if answered:
            gaps.append(time.monotonic() - answered.pop())
        return call("spawn_child", task="Go.") if len(gaps) < ROUNDS else "Done."

    child = Agent(
        "child", model=ScriptedModel(lambda _: answered.append(time.monotonic()) or "Ok.")
    )
    await runtime.run(
        Agent("parent", model=ScriptedModel(parent), delegates=[child]), "Go.", limits=MANY
    )
    return statistics.median(gaps)


async def approve_elsewhere() -> None:
    async with Runtime() as runtime:
        for _ in range(ROUNDS):
            while not (pending := await runtime.interactions()):
                await asyncio.sleep(0.01)
            await asyncio.sleep(random.uniform(0.03, 0.1))
            print(time.monotonic())
            await runtime.respond(pending[0], True)


async def answer_to_request(runtime: Runtime) -> float:
    asked = []

    def reply(_):
        asked.append(time.monotonic())
        return call("act") if len(asked) <= ROUNDS else "Done."

    other = await asyncio.create_subprocess_exec(sys.executable, __file__, "approve", stdout=-1)
    session = await runtime.start(
        Agent("asker", model=ScriptedModel(reply), tools=[act]), "Go.", limits=MANY
    )
    await session.wait(attended=True)
    answered = map(float, (await other.communicate())[0].split())
    return statistics.median(then - first for first, then in zip(answered, asked[1:], strict=True))


async def idle_share(runtime: Runtime) -> float:
    child = Agent("child", model=ScriptedModel(lambda _: call("act")), tools=[act])
    model = ScriptedModel([[call("spawn_child", task="Go.")] * 1000])
    session = await runtime.start(
        Agent("parent", model=model, delegates=[child]), "Go.", limits=MANY
    )
    await session.wait()
    cpu = time.process_time()
    await asyncio.sleep(10)
    return (time.process_time() - cpu) / 10


async def main() -> None:
    async with Runtime() as runtime:
        print(f"child to parent: {await child_to_parent(runtime) * 1000:.1f} ms (target: under 20)")
        gap = await answer_to_request(runtime)
        print(f"answer from another process: {gap * 1000:.0f} ms (target: under 100)")
        print(
            f"1,000 waiting sessions: {await idle_share(runtime):.2%} of a core (target: under 1%)"
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["approve"]:
        asyncio.run(approve_elsewhere())
    else:
        with tempfile.TemporaryDirectory() as home:
            os.environ["RETINUE_HOME"] = home
            os.environ.pop("RETINUE_DATABASE_URL", None)
            asyncio.run(main())
