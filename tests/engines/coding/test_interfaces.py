"""Coding agents through the daemon, the HTTP API and an orchestration."""

import pytest
from support.coding import coder, shell, subagent
from support.programs import eventually, retinue, retinue_json
from support.programs_provider import answer
from support.provider import never
from support.server import Server, ok

from retinue import Orchestration


@pytest.fixture
def server(database, models):
    with Server() as running:
        yield running


def test_a_request_from_a_shell_and_its_follow_up(engine, models):
    back = shell(engine, "retinue session return --await ready")
    models.script = {"go": [back, answer], "more": ["and more"]}
    first = retinue_json("request", "-q", engine, "@@go")
    assert first["output"] == "ready"
    assert retinue("request", "-q", "-c", first["session_id"], "@@more").stdout == "and more\n"


async def test_as_participants(models):
    models.script = {"go": [lambda asked: "second" if "quince" in asked.text else "quince"]}
    pair = [coder("claude", "one"), coder("codex", "two")]
    result = await Orchestration("pair", strategy="sequential", participants=pair).run("@@go")
    assert result.output == "second"


def test_a_subagent_is_a_child_run_that_can_be_stopped(models, server):
    models.script = {"go": [*subagent("claude", "kid"), "went on"], "kid": [never]}
    api = server.api
    ok(api.post("/agents", json={"name": "coder", "engine": "claude"}))
    id = ok(api.post("/agents/coder/conversations", json={}))["session_id"]
    with api.stream("POST", f"/sessions/{id}/ai-stream", json={"content": "@@go"}) as stream:
        assert stream.is_success
    eventually(lambda: models.asked("kid"))
    [kid] = eventually(lambda: ok(api.get(f"/sessions/{id}/child-runs"))["child_runs"])
    assert (kid["agent"], kid["depth"], kid["operations"]) == ("general-purpose", 1, ["stop"])
    ok(api.post(f"/sessions/{id}/child-runs/{kid['child_run_id']}/stop"))
    eventually(lambda: "went on" in api.get(f"/sessions/{id}/messages").text)
