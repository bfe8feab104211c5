import asyncio
import os
from pathlib import Path

import pytest
from support.programs import retinue
from support.provider import KEY, never
from support.server import ok, refused, team

from retinue import Agent, DefinitionError, ModelDefinition, Refused, Runtime
from retinue.testing import call

OWN = "sk-adas-own-key-0123456789"
KEYS = {"OPENAI_API_KEY": OWN}


def used(provider):
    return [seen.headers["Authorization"].removeprefix("Bearer ") for seen in provider.requests]


async def test_a_tree_runs_on_its_own_keys_beside_one_that_does_not(runtime, provider, home):
    provider.script["lead"] = lambda seen: OWN if seen.steps else call("spawn_worker", task="t")
    provider.script["m"] = "ok"
    saved = ModelDefinition(name="saved", model="openai:m", api_key="sk-the-operators-key")
    lead = Agent("lead", model="openai:lead", delegates=[Agent("worker", model=saved)])
    result, _ = await asyncio.gather(
        runtime.run(lead, "go", keys=KEYS), runtime.run(Agent("solo", model="openai:m"), "go")
    )
    assert sorted(used(provider)) == [OWN] * 3 + [KEY] and result.output == "[secret]"


@pytest.mark.parametrize("model", ["anthropic:m", "bedrock:m", "vertex:gemini-3-pro"])
async def test_it_never_falls_back_to_the_processs(provider, monkeypatch, model):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", provider.url)
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", provider.url)
    lead = Agent("lead", model="openai:m", delegates=[Agent("worker", model=model)])
    with pytest.raises(DefinitionError, match=f"its own keys, and has none for {model}"):
        await lead.run("go", keys=KEYS)
    assert not provider.requests


async def test_mistakes_are_named(provider):
    agent = Agent("solo", model="openai:m")
    with pytest.raises(Refused, match='Did you mean "OPENAI_API_KEY"'):
        await agent.run("go", keys={"OPENAI_KEY": OWN})
    with pytest.raises(TypeError, match="keys= takes"):
        await agent.run("go", keys={"OPENAI_API_KEY": None})
    with pytest.raises(DefinitionError, match="this machine's login"):
        await Agent("coder", engine="claude").run("go", keys=KEYS)


async def test_they_outlast_a_restart_and_a_follow_up_needs_them_again(database, provider, home):
    provider.script["m"], agent = [never, "one", "two"], Agent("solo", model="openai:m")
    async with Runtime() as runtime:
        await runtime.start(agent, "go", id="job", keys=KEYS)
        while not provider.requests:
            await asyncio.sleep(0.01)
    assert not any(OWN.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
    for _ in range(2):
        assert (await agent.run("go", id="job")).output == "one"
    with pytest.raises(DefinitionError, match="Give OPENAI_API_KEY in keys"):
        await agent.run("more", session="job")
    await agent.run("more", session="job", keys=KEYS)
    assert used(provider) == [OWN] * 3


def test_a_token_brings_keys_and_a_chat_keeps_them(database, provider, server):
    provider.script["lead"] = "ok"
    team(server, "lead")
    ada, message = server.caller("chat", user="ada"), {"message": "go", "stream": False}
    id = ok(ada.post("/teams/team/chat", json=message | {"keys": KEYS}))["session_id"]
    ok(ada.post("/teams/team/chat", json=message | {"session_id": id}))
    assert used(provider) == [OWN, OWN]
    address = {"keys": {"OPENAI_BASE_URL": provider.url}}
    assert "no provider's key" in refused(ada.post("/teams/team/chat", json=message | address), 422)


def test_a_command_names_the_variables(provider):
    provider.script["m"] = "ok"
    Path("solo.yaml").write_text("agents: [{name: solo, model: 'openai:m'}]")
    retinue("request", "openai:m", "go", "--key", "OPENAI_API_KEY", env=os.environ | KEYS)
    failed = retinue("run", "solo.yaml", "go", "--key", "ANTHROPIC_API_KEY", code=2)
    assert used(provider) == [OWN] and "its own keys" in failed.stderr


def test_a_capped_run_is_resumed_with_its_key_and_in_a_batch(provider):
    provider.script["m"] = "ok"
    Path("solo.yaml").write_text("agents: [{name: solo, model: 'openai:m'}]")
    key, env = ("--key", "OPENAI_API_KEY"), os.environ | KEYS
    retinue("run", "solo.yaml", "go", "--id", "job", "--limit", "tokens=1", *key, env=env, code=8)
    resumed = retinue("resume", "job", "--limit", "tokens=100000", "--batch", *key, env=env)
    assert resumed.stdout == "ok\n" and used(provider) == [OWN] and len(provider.batches) == 1
