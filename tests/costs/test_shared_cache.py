import asyncio
import json

import pytest
from aiohttp import web
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from support.provider import Events, messages_events, never
from support.trees import seen

from retinue import Agent, File, ModelDefinition, Orchestration, workflow
from retinue.models import caching

LONG = "rule " * 1000
DOCUMENT = "fact " * 2000


def mapping(worker, count=4, **options):
    @workflow
    async def all_items(ctx, task: str) -> str:
        results = await ctx.map(worker, [f"question {n}" for n in range(count)], **options)
        return ",".join(each.output or each.outcome for each in results)

    return all_items


def together(count, reply="ok"):
    """Replies that come only once that many requests are in flight."""
    barrier = asyncio.Barrier(count)

    async def answer(seen):
        await barrier.wait()
        return reply

    return [answer] * count


def marked(seen):
    """The text of each block that ends a cached prefix."""
    blocks = [*seen.body.get("system", []), *(b for m in seen.messages for b in m["content"])]
    return [block["text"] for block in blocks if "cache_control" in block]


@pytest.mark.parametrize("model", ["anthropic:m", "openai:m", "openai-chat:m"])
async def test_siblings_wait_for_the_first_byte_and_then_find_the_prefix_warm(provider, model):
    async def first(seen):
        await asyncio.sleep(0.2)
        return f"{len(provider.requests)} sent"

    provider.script["m"] = [first, *together(3), *together(4)]
    job = mapping(Agent("worker", model=model, system_prompt=LONG))

    @workflow
    async def twice(ctx, task: str) -> str:
        return f"{await ctx.run(job, 'one')};{await ctx.run(job, 'two')}"

    result = await twice.run("go", timeout=15)
    assert sorted(result.output.replace(";", ",").split(",")) == ["1 sent", *["ok"] * 7]


async def test_the_first_byte_is_enough(runtime, provider, monkeypatch):
    monkeypatch.setattr(caching, "LONGEST_WAIT", 1000)
    start, *rest = messages_events("slow", [], 1)
    provider.script["m"] = [Events([start, 1000.0, *rest]), "ok", "ok", "ok"]
    job = mapping(Agent("worker", model="anthropic:m", system_prompt=LONG))
    assert await seen(await runtime.start(job, "go"), "reply", count=3)


@pytest.mark.parametrize(
    ("model", "prompt"),
    [
        ("anthropic:m", "short"),
        ("anthropic:claude-haiku-4-5", LONG),
        (ModelDefinition(name="plain", model="anthropic:m", cache_control=False), LONG),
    ],
    ids=["short", "below-the-models-minimum", "off"],
)
async def test_what_would_not_be_cached_never_waits(provider, model, prompt):
    provider.script["m"] = provider.script["claude-haiku-4-5"] = together(4)
    job = mapping(Agent("worker", model=model, system_prompt=prompt))
    assert (await job.run("go", timeout=15)).output == "ok,ok,ok,ok"


async def test_the_wait_ends_when_the_first_request_fails(provider):
    provider.script["m"] = [web.Response(status=401), *together(3)]
    job = mapping(Agent("worker", model="anthropic:m", system_prompt=LONG))
    assert (await job.run("go", timeout=15)).output.count("ok") == 3


async def test_the_wait_is_bounded_and_holds_no_slot(runtime, provider, monkeypatch):
    monkeypatch.setattr(caching, "LONGEST_WAIT", 1.5)
    provider.script["m"] = lambda seen: "ok" if provider.requests[1:] else never(seen)
    model = ModelDefinition(name="narrow", model="anthropic:m", max_concurrency=2)
    worker = Agent("worker", model=model, system_prompt=LONG)
    await runtime.start(worker, "first")
    while not provider.requests:
        await asyncio.sleep(0.01)
    waiting = await runtime.start(worker, "second")
    await runtime.run(Agent("other", model=model), "unrelated")
    await waiting.wait()
    assert [seen.task for seen in provider.requests] == ["first", "unrelated", "second"]


async def test_a_maps_context_comes_first_and_is_marked(runtime, provider):
    provider.script["m"] = "ok"
    context = [DOCUMENT, File("a,b", name="table.csv")]
    await runtime.run(mapping(Agent("worker", model="anthropic:m"), context=context), "go")
    shared = {marked(seen)[0] for seen in provider.requests}
    assert len(shared) == 1 and DOCUMENT in provider.requests[0].task and "a,b" in shared.pop()
    assert sorted(seen.said[1] for seen in provider.requests) == [f"question {n}" for n in range(4)]


async def test_a_strategy_puts_a_long_task_first(provider):
    provider.script["m"] = "ok"
    reader = Agent("reader", model="anthropic:m")
    participants = [(reader, "for"), (reader, "against")]
    await Orchestration("panel", strategy="parallel", participants=participants).run(DOCUMENT)
    assert {marked(seen)[0] for seen in provider.requests} == {f"Task: {DOCUMENT}"}
    assert all(seen.said[1].startswith("You are reader (") for seen in provider.requests)


@pytest.mark.parametrize(
    ("prefix", "params"),
    [("openai", ResponseCreateParamsStreaming), ("openai-chat", CompletionCreateParamsStreaming)],
)
async def test_openai_gets_a_key_marks_and_the_longer_life(provider, prefix, params):
    retention = {"prompt_cache_retention": "24h"}
    newer = {"prompt_cache_options": {"ttl": "12h"}} if prefix == "openai" else retention
    for name, marks, life in (("gpt-5", 0, retention), ("gpt-5.6", 2, newer)):
        provider.script[name], settings = "ok", {"cache_life": "long"}
        worker = Agent("w", model=f"{prefix}:{name}", system_prompt=LONG, model_settings=settings)
        await mapping(worker, 2, context=DOCUMENT).run("go")
        await Agent("short", model=f"{prefix}:{name}").run("go")
        first, second, short = (seen.body for seen in provider.asked(name))
        assert first["prompt_cache_key"] == second["prompt_cache_key"]
        assert life.items() <= first.items() and "prompt_cache" not in json.dumps(short)
        assert json.dumps(first).count("prompt_cache_breakpoint") == marks
        assert TypeAdapter(params).validate_python(first).keys() == first.keys()


async def test_claudes_longer_life_is_asked_for_and_priced(provider):
    start, *rest = messages_events("ok", [], 0)
    start["message"]["usage"] |= {
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    provider.script["m"] = [Events([start, *rest])]
    price = {"input": 1000, "output": 0, "cache_write": 1250}
    model = ModelDefinition(
        name="m", model="anthropic:m", price=price, settings={"cache_life": "long"}
    )
    result = await Agent("solo", model=model, system_prompt=LONG).run("go")
    assert provider.requests[0].body["system"][0]["cache_control"]["ttl"] == "1h"
    assert result.usage.usd == 2
