"""Stored orchestrations, run by name, with one settings block that serves every strategy."""

import json

import pytest
from support.trees import orchestration_run

from retinue import Runtime, hooks
from retinue.definitions.bundle import Definitions
from retinue.errors import NotFound

SETTINGS = {
    "max_concurrency": 4,
    "rounds": 2,
    "manager": "lead",
    "judge": "referee",
    "aggregator": "summarizer",
    "router_agent": "dispatcher",
    "router_rules": {"refund": "billing", "bug": "support"},
    "model": "smart",
}
AGENTS = ("billing", "support", "lead", "referee", "summarizer", "dispatcher")
PLAN = json.dumps([{"agent": "support", "task": "Look into it."}])


def reply(seen):
    if "JSON" in seen.said[-1]:
        return PLAN
    return "support" if seen.system == "dispatcher" else f"{seen.system} has spoken"


@pytest.mark.parametrize(
    ("strategy", "task", "speakers", "coordinator"),
    [
        ("sequential", "Help.", "billing support", None),
        ("parallel", "Help.", "billing support summarizer", "summarizer"),
        ("router", "I want a refund.", "billing", None),
        ("router", "Help.", "dispatcher support", "dispatcher"),
        ("hierarchical", "Help.", "lead support lead", "lead"),
        ("debate", "Help.", "billing support billing support referee", "referee"),
    ],
)
async def test_a_saved_orchestration_runs_by_name(
    runtime, provider, strategy, task, speakers, coordinator
):
    provider.script = {"plain": reply, "clever": reply}
    participants = [{"agent_name": name, "role": "worker"} for name in AGENTS[:2]]
    saved = {
        "name": "desk",
        "strategy": strategy,
        "participants": participants,
        "settings": SETTINGS,
    }
    document = {
        "models": [{"name": "smart", "model": "openai:clever"}],
        "agents": [{"name": name, "system": name, "model": "openai:plain"} for name in AGENTS],
        "orchestrations": [saved],
    }
    await runtime.save(Definitions.parse(document))
    fired = []
    hooks.on("AgentHandoff")(fired.append)
    try:
        result = await runtime.run("desk", task)
    finally:
        hooks.off(fired.append)

    session, speakers = runtime.session(result.session_id), speakers.split()
    run = await orchestration_run(runtime, session.id)
    assert (run["run_id"], run["status"], run["strategy"]) == (session.id, "completed", strategy)
    assert run["output"] == f"{speakers[-1]} has spoken" and run["duration_ms"] > 0
    assert [each["agent"] for each in run["contributions"]] == speakers
    assert run["usage"]["requests"] == len(speakers)
    assert all(
        (seen.model == "clever") == (seen.system == coordinator) for seen in provider.requests
    )
    assert all("billing (worker), support (worker)" in seen.task for seen in provider.requests)
    if strategy != "router":
        assert "\n".join(provider.requests[-1].said).count("has spoken") == len(speakers) - 1 - (
            strategy == "hierarchical"
        )

    handoffs = [(each["from"], each["to"], each["payload"]) for each in run["handoffs"]]
    assert handoffs == [(each.source, each.target, each.payload) for each in fired]
    assert handoffs[0] == (None, speakers[0], handoffs[0][2])
    assert len(speakers) == 1 or handoffs[-1][:2] == tuple(speakers[-2:])
    handed = set()
    async for event in session.events(live=False):
        if event.type == "handoff":
            handed.add(event.event.target)
        assert event.depth == 0 or event.agent in handed

    async with Runtime(app="another") as another:
        with pytest.raises(NotFound):
            await another.run("desk", task)
