"""Any request can be shown as the provider got it."""

import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from retinue import Agent, File, Limits, Middleware, Runtime, TurnFailed
from retinue.core.events import Message
from retinue.errors import Refused
from retinue.testing import ScriptedModel, call

MODELS = ("openai:m", "openai-chat:m", "anthropic:m", "google:m", "ollama:m")


def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"Notes on {topic}. " * (9000 if topic == "long" else 60)


def refusal(message):
    return web.json_response({"error": {"message": message}}, status=400)


async def bodies(runtime, id):
    found = await runtime.session(id).requests()
    assert [each.inexact for each in found] == [None] * len(found)
    return [each.body for each in found]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("model", MODELS)
async def test_each_body_is_the_one_that_was_sent(runtime, provider, monkeypatch, model):
    monkeypatch.setenv("GOOGLE_API_KEY", "made-up")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", provider.url)
    monkeypatch.setenv("OLLAMA_HOST", provider.url)
    topics = ["long", *"abcdefghijklmnopqrstuv"]
    provider.script["m"] = [*(call("lookup", topic=each) for each in topics), "Done.", "Again."]
    agent = Agent(
        "a", system_prompt="Be brief.", model=model, tools=[lookup], model_settings={"top_p": 0.5}
    )
    first = await runtime.run(agent, "Go.", files=[File("Some text.", name="notes.txt")])
    await runtime.run(agent, "More.", session=first.session_id)
    assert await bodies(runtime, first.session_id) == [seen.body for seen in provider.requests]


async def test_summaries_failures_and_fallbacks_are_shown_too(runtime, provider):
    def reply(seen):
        if "Summarize" in seen.system + seen.said[-1]:
            return "A summary."
        if len(provider.requests) == 4:
            return refusal("This model's maximum context length is 900 tokens.")
        return call("lookup", topic="x") if len(provider.requests) < 16 else "Done."

    provider.script = {"down": lambda _: web.Response(status=404), "m": reply}
    agent = Agent(
        "a",
        model="anthropic:down",
        fallback_models=["openai-chat:m"],
        tools=[lookup],
        limits=Limits(context_tokens=1500),
    )
    id = (await runtime.run(agent, "Go.")).session_id
    assert await bodies(runtime, id) == [seen.body for seen in provider.asked("m")]
    asides = [each for each in await runtime.session(id).requests() if each.aside]
    assert "maximum context length" in asides[0].error
    assert {each.text for each in asides[1:]} == {"A summary."}


async def test_the_request_that_ended_a_turn_can_be_seen(runtime, provider):
    provider.script["m"] = [call("lookup", topic="x"), web.Response(status=404)]
    with pytest.raises(TurnFailed) as failed:
        await runtime.run(Agent("a", model="anthropic:m", tools=[lookup]), "Go.")
    assert await bodies(runtime, failed.value.result.session_id) == [
        seen.body for seen in provider.requests
    ]


async def test_a_python_model_gets_a_plain_body_and_a_program_none(runtime):
    result = await runtime.run(
        Agent("a", system_prompt="Be brief.", model=ScriptedModel(["Hi."])), "Go."
    )
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    assert await bodies(runtime, result.session_id) == [{"model": "scripted", "messages": said}]
    session = await runtime.start(Agent("sh", engine="command", command=["true"]), "Go.")
    with pytest.raises(Refused, match="runs a program"):
        await session.requests()


class AddsNotes(Middleware):
    async def around_model(self, ctx, request, proceed):
        for item in request.items:
            item.text = item.text.upper()
        request.items = [Message("private " * 2000), *request.items[-20:]]
        return await proceed(request)


async def test_what_middleware_adds_is_stored_once_and_kept_from_event_streams(provider, home):
    provider.script["m"] = lambda seen: (
        call("lookup", topic="x") if len(provider.requests) < 10 else "Done."
    )
    agent = Agent("a", model="openai-chat:m", tools=[lookup], middleware=[AddsNotes()])
    async with Runtime() as runtime:
        id = (await runtime.run(agent, "Go.")).session_id
        assert await bodies(runtime, id) == [seen.body for seen in provider.requests]
        assert "private" not in str([e async for e in runtime.session(id).events(live=False)])
    with closing(sqlite3.connect(home / "retinue.db")) as store:
        stored = "".join(body for (body,) in store.execute("SELECT body FROM events"))
    assert stored.count("private") == 2000 and stored.count("NOTES ON") <= 9 * 60
