import asyncio
import gc
import subprocess
import sys

import pytest

from retinue import Agent
from retinue.testing import ScriptedModel, call


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_importing_leaves_the_collector_as_it_was(switch):
    state = "print(gc.isenabled(), gc.get_threshold())"
    program = f"import gc; gc.{switch}(); {state}; from retinue import Agent; {state}"
    before, after = subprocess.check_output([sys.executable, "-c", program]).splitlines()
    assert before == after


async def test_only_a_wide_tree_raises_the_threshold_and_only_while_it_runs(home):
    usual = gc.get_threshold()

    async def thresholds(width):
        everyone, seen = asyncio.Barrier(width), set()

        async def answer(request):
            await everyone.wait()
            seen.add(gc.get_threshold())
            return "Done."

        model = ScriptedModel([[call("spawn_worker", task="t")] * width, "Done."])
        worker = Agent("worker", model=ScriptedModel(answer))
        await Agent("lead", model=model, delegates=[worker], limits={"fanout": width}).run("go")
        return seen

    assert await thresholds(10) == {usual}
    assert await thresholds(70) == {(50_000, *usual[1:])}
    assert gc.get_threshold() == usual
