"""Runs share what is built from the same definitions, and never what differs."""

from retinue import Agent, Runtime
from retinue.testing import call


async def test_a_run_uses_the_variables_as_they_are_now(provider, monkeypatch):
    provider.script["m"] = lambda seen: seen.headers["Authorization"][-5:]
    agent = Agent("agent", model="openai-chat:m")
    async with Runtime() as runtime:
        for key in ("first", "other", "first"):
            monkeypatch.setenv("OPENAI_API_KEY", f"sk-made-up-key-{key}")
            assert (await runtime.run(agent, "Go.")).output == key


async def test_agents_that_look_alike_keep_their_own_functions(provider):
    def agent_of(tenant):
        async def whose() -> str:
            """Name the tenant."""
            return tenant

        return Agent("agent", model="openai-chat:m", tools=[whose])

    provider.script["m"] = lambda seen: seen.results[0] if seen.steps else call("whose")
    async with Runtime() as runtime:
        for tenant in map(str, range(20)):
            assert (await runtime.run(agent_of(tenant), "Go.")).output == tenant
