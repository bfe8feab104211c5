"""SIGKILL at random points of a three-level tree, on real processes."""

import asyncio
import json
import os
import random
import signal
import threading
from collections import Counter
from pathlib import Path

from support.programs import retinue, spawn
from support.trees import assert_sound

from retinue import Runtime
from retinue.testing import call

TEAM = """
agents:
  - {name: top, model: "openai-chat:top"}
  - {name: mid, model: "openai:mid"}
  - {name: leaf, model: "anthropic:leaf", tools: ["effects:act"]}
teams:
  - {name: team, entry_agent: top, relations: [{from: top, to: mid}, {from: mid, to: leaf}]}
"""
EFFECTS = '''
def act(name: str) -> str:
    """Has an effect that must not be repeated."""
    with open("effects.log", "a") as log:
        print(name, file=log)
    return "acted"
'''
LEAVES = [f"{mid}{leaf}" for mid in "abc" for leaf in "123"]


def reply(seen):
    heard = sorted(
        word for text in seen.results + seen.said for word in text.split() if word[0] == "#"
    )
    if seen.model == "leaf":
        return call("act", name=f"{seen.task}.{seen.steps}") if seen.steps < 2 else f"#{seen.task}"
    if seen.steps:
        return " ".join(heard) or "Waiting."
    if seen.model == "top":
        return [call("spawn_mid", task=name) for name in "abc"]
    return [call("spawn_leaf", task=seen.task + n, background=seen.task != "a") for n in "123"]


async def stored(id):
    async with Runtime() as runtime:
        session = runtime.session(id)
        titles = {view.id: view.title for view in await session.tree()}
        return [(titles[e.session_id], e) async for e in session.events(live=False)]


async def test_a_killed_tree_resumes_without_loss_or_repeat(provider, database):
    Path("team.yaml").write_text(TEAM)
    Path("effects.py").write_text(EFFECTS)
    Path("effects.log").touch()  # the kills may come just before every effect
    chance, fuse, process = random.Random(1), 0, None

    def scripted(seen):
        nonlocal fuse
        if (fuse := fuse - 1) == 0:
            threading.Timer(chance.uniform(0, 0.012), process.kill).start()
        return reply(seen)

    provider.script = dict.fromkeys(("top", "mid", "leaf"), scripted)
    before, kills = [], 0
    while True:
        fuse, asked = chance.randint(2, 12) if kills < 6 else -1, len(provider.requests)
        process = spawn("run", "team.yaml", "go", "--id", "run", "--json")
        output, errors = await asyncio.to_thread(process.communicate)
        replies = Counter(title for title, e in before if e.type == "reply")
        assert all(seen.steps >= replies[seen.task] for seen in provider.requests[asked:])
        now = await stored("run")
        assert now[: len(before)] == before
        before = now
        if process.returncode != -signal.SIGKILL:
            break
        kills += 1
        if kills == 1:
            assert "(suspended)" in retinue("list").stdout
            assert "(suspended)" in retinue("tree", "run").stdout

    assert kills and process.returncode == os.EX_OK, errors
    assert json.loads(output)["output"] == " ".join(f"#{leaf}" for leaf in LEAVES)
    effects = Counter(Path("effects.log").read_text().split())
    assert set(effects.values()) <= {1}
    outcomes = [e.text for _, e in before if e.type == "tool_result" and e.event.tool == "act"]
    assert len(outcomes) == 18 and outcomes.count("acted") <= len(effects)
    assert all(text == "acted" or "unknown" in text for text in outcomes)
    async with Runtime() as runtime:
        assert len(await runtime.session("run").tree()) == 13
        await assert_sound(runtime.session("run"))
