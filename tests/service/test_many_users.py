"""Many users' runs overlap, queue, wait for approvals and outlast restarts. Nothing crosses.

Every value of a user holds that user's mark, so a request with two marks is a leak.
"""

import asyncio
import json
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar

import httpx
import pytest
from support.console import define
from support.dispatching import daemon_pid
from support.programs import eventually, retinue, retinue_json
from support.server import ok

from retinue import Agent, Runtime, ToolContext, tool
from retinue.testing import call

USERS = [f"user-{number:02}" for number in range(12)]
tenant = ContextVar("tenant", default="")


def marks(value):
    return set(re.findall(r"user-\d\d", json.dumps(value)))


def script(provider, seed, gated):
    """The lead remembers, recalls and delegates. The clerk makes a call that needs approval."""
    chance = random.Random(seed)

    async def lead(seen):
        await asyncio.sleep(chance.random() / 50)
        if seen.messages[-1]["role"] == "tool":
            return " ".join(seen.results[-3:])
        task = seen.said[-1]
        return [
            call("memory_store", text=task),
            call("memory_recall"),
            call("spawn_clerk", task=task),
        ]

    provider.script = {
        "lead": lead,
        "clerk": lambda seen: f"{seen.task}: {seen.results[0]}" if seen.steps else gated,
    }


def assert_nothing_crossed(provider, outputs, turns):
    for seen in provider.requests:
        assert len(marks([seen.body, seen.headers])) == 1, seen.body
    assert {user: list(map(marks, texts)) for user, texts in outputs.items()} == {
        user: [{user}] * turns for user in outputs
    }


@tool(confirm=True, idempotent=True)
def orders(ctx: ToolContext) -> str:
    """List the caller's orders."""
    return f"of {ctx.user} from {ctx.deps} in {tenant.get()}"


@pytest.mark.parametrize("seed", [1, 2])
async def test_in_an_application(database, provider, seed):
    script(provider, seed, call("orders"))
    chance = random.Random(seed)
    clerk = Agent("clerk", model="openai-chat:clerk", tools=[orders])
    lead = Agent("lead", model="openai-chat:lead", delegates=[clerk], capabilities=["memory"])
    runtime = Runtime(definitions=[lead], deps=lambda user: f"the pool of {user}")

    async def begin(user):
        tenant.set(user)
        await asyncio.sleep(chance.random() / 20)
        await runtime.start(lead, f"1 {user}", id=user, user=user, deps=f"the first of {user}")
        for number in (2, 3):
            options = {"session": user, "user": user, "deps": f"request {number} of {user}"}
            await runtime.start(lead, f"{number} {user}", **options)

    async def approve(count):
        tenant.set(USERS[0])
        while count:
            await asyncio.sleep(0.01)
            if waiting := await runtime.interactions():
                await runtime.respond(chance.choice(waiting), True)
                count -= 1

    for life in range(3):
        async with runtime:
            await asyncio.gather(*map(begin, USERS if life == 0 else []))
            await asyncio.create_task(approve(len(USERS)))
    async with runtime:
        outputs = {
            user: [(await runtime.session(user).wait(turn=turn)).output for turn in (1, 2, 3)]
            for user in USERS
        }
    assert_nothing_crossed(provider, outputs, 3)
    for user, (_, second, third) in outputs.items():
        assert f"from request 2 of {user}" in second or f"from the pool of {user}" in second
        assert "request 2" not in third and "the first" not in second


TEAM = """
agents:
  - {name: lead, model: "openai-chat:lead", capabilities: [memory]}
  - {name: clerk, model: "openai-chat:clerk", tools: [manage_tasks], confirm_before: [manage_tasks]}
teams: [{name: shop, entry_agent: lead, relations: [{from: lead, to: clerk}]}]
"""


def test_on_a_server_that_is_killed(database, server, provider):
    script(provider, 3, call("manage_tasks", action="list"))
    define(server, TEAM)
    backend = server.caller("chat", "approve", "users")

    def person(user):
        wanted = {"scopes": ["chat", "approve"], "user": user}
        client = server.client(ok(backend.post("/tokens", json=wanted))["token"])

        def do(operation, **data):
            def attempt():
                try:
                    return [client.post(f"/operations/{operation}", json=data)]
                except httpx.TransportError:
                    return None

            (response,) = eventually(attempt)
            assert marks(response.text) <= {user}
            return response.json()

        return do

    def use(user, do):
        id = do("start-session", target="shop", prompt=f"1 {user}", id="1")["session_id"]
        do("send-message", session=id, prompt=f"2 {user}", id="2")
        outputs = []
        for turn in (1, 2):
            while (result := do("wait", id=id, turn=turn))["outcome"] == "pending":
                for asked in do("list-pending"):
                    do("respond", id=asked["interaction_id"], answer=True)
            outputs.append(result["output"])
        assert len(do("list-sessions")["items"]) == 1 and do("list-logs")["items"]
        assert len(do("list-memories", agent="lead")) == 2
        return outputs

    with ThreadPoolExecutor(len(USERS)) as threads:
        people = {user: person(user) for user in USERS}
        uses = {user: threads.submit(use, user, do) for user, do in people.items()}
        for requests in (len(USERS), 5 * len(USERS)):
            while len(provider.requests) < requests and wait(uses.values(), 0.01).not_done:
                pass
            server.restart()
    assert_nothing_crossed(provider, {user: each.result() for user, each in uses.items()}, 2)


def test_with_each_shells_own_key_in_one_daemon_that_is_killed(provider, tmp_path):
    provider.script = {
        "clerk": lambda seen: (
            seen.said[-1]
            if seen.messages[-1]["role"] == "tool"
            else call("manage_tasks", action="list")
        ),
    }
    (tmp_path / "team.yaml").write_text(TEAM.rpartition("teams:")[0])
    retinue("apply", "team.yaml")

    def start(user):
        env = os.environ | {"OPENAI_API_KEY": f"sk-made-up-{user}"}
        words = ("job", "run", "--agent", "clerk", user, "--limit", "fanout=3")
        return retinue(*words, env=env).stdout.strip()

    jobs = {user: start(user) for user in USERS[:6]}
    os.kill(daemon_pid(), signal.SIGKILL)
    retinue("job", "list")
    for _ in jobs:
        retinue("approve", eventually(lambda: retinue_json("pending"))[0]["interaction_id"])
    outputs = {user: [retinue("job", "wait", job).stdout] for user, job in jobs.items()}
    assert_nothing_crossed(provider, outputs, 1)
