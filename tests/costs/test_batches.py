import asyncio
import json
from pathlib import Path

import anthropic
import openai
import pytest
from aiohttp import web
from pydantic import BaseModel, TypeAdapter
from support.batch_provider import EXPIRED, Failed
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import KEY, never
from support.server import ok, team
from support.trees import assert_sound, seen

from retinue import Agent, DefinitionError, ModelDefinition, Runtime, TurnFailed, workflow
from retinue.testing import call

PREFIXES = ["anthropic", "openai", "openai-chat"]


def priced(prefix="anthropic", **fields):
    """A reply costs $2 at the list price."""
    price = {"input": 10_000, "output": 100_000}
    return ModelDefinition(name="priced", model=f"{prefix}:m", price=price, **fields)


async def double(number: int) -> int:
    return number * 2


def doubling(seen):
    return seen.results[0] if seen.steps else call("double", number=int(seen.task))


def mapping(worker, count, **options):
    @workflow
    async def all_items(ctx, task: str) -> str:
        results = await ctx.map(worker, map(str, range(count)), **options)
        return ",".join(each.output or each.outcome for each in results)

    return all_items


def sizes(provider):
    return [len(batch.requests) for batch in provider.batches]


async def until(probe):
    await asyncio.to_thread(eventually, probe)


@pytest.mark.parametrize("prefix", PREFIXES)
async def test_a_map_goes_in_one_batch_a_step_at_half_the_price(runtime, provider, prefix):
    provider.script["m"] = doubling
    worker = Agent("worker", model=priced(prefix), tools=[double])
    result = await runtime.run(mapping(worker, 20, batch=True), "go")
    assert result.output == ",".join(str(n * 2) for n in range(20))
    assert sizes(provider) == [20, 20] and result.usage.usd == pytest.approx(40)
    total = (await runtime.usage()).total
    assert (total.batched_requests, total.saved_by_batch) == (40, pytest.approx(40))
    shown = await runtime.batches(session=result.session_id)
    assert [(b.provider_id, b.state, b.succeeded) for b in shown] == [
        ("batch_1", "ended", 20),
        ("batch_0", "ended", 20),
    ]
    session = runtime.session(result.session_id)
    logs = [e.event.text for e in await assert_sound(session) if e.type == "log"]
    assert "20 of 20 answered in the batch batch_0." in logs
    child = runtime.session((await session.tree())[1].id)
    assert (await child.requests())[0].body in [seen.body for seen in provider.requests]
    await session.delete()
    assert await runtime.batches() == []


async def test_a_whole_tree_is_batched_with_delegation_approvals_and_a_typed_answer(
    runtime, provider
):
    class Sum(BaseModel):
        total: int

    provider.script["m"] = doubling
    provider.script["lead"] = [
        [call("spawn_worker", task="1"), call("spawn_worker", task="2")],
        lambda seen: json.dumps({"total": sum(map(int, seen.results))}),
    ]
    worker = Agent("worker", model="openai:m", tools=[double], confirm_before=["double"])
    lead = Agent("lead", model="anthropic:lead", delegates=[worker], output_type=Sum)
    result = await runtime.run(lead, "go", batch=True, on_interaction=lambda _: True)
    assert result.output == Sum(total=6)
    assert sum(sizes(provider)) == len(provider.requests) == 6


@pytest.mark.parametrize("prefix", PREFIXES)
async def test_what_is_sent_and_read_fits_the_makers_sdk(provider, prefix):
    provider.script["m"] = doubling
    await Agent("solo", model=f"{prefix}:m", tools=[double]).run("4", batch=True)
    if prefix == "anthropic":
        sent = TypeAdapter(anthropic.types.messages.BatchCreateParams)
        requests = list(sent.validate_python(provider.posted[1])["requests"])
        async with anthropic.AsyncAnthropic(_strict_response_validation=True) as client:
            listed = [batch.id async for batch in client.messages.batches.list()]
            (line,) = [each async for each in await client.messages.batches.results("batch_1")]
        assert (line.custom_id, line.result.message.content[0].text) == (
            requests[0]["custom_id"],
            "8",
        )
    else:
        sent = TypeAdapter(openai.types.BatchCreateParams).validate_python(provider.posted[1])
        assert sent == provider.posted[1]
        async with openai.AsyncOpenAI(_strict_response_validation=True) as client:
            batches = [batch async for batch in client.batches.list()]
            line = (await client.files.content(batches[0].output_file_id)).json()
        listed = [batch.id for batch in batches]
        assert line["custom_id"] == provider.files[sent["input_file_id"]][0]["custom_id"]
    assert listed == ["batch_1", "batch_0"]


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
async def test_only_what_expired_or_failed_is_sent_again(provider, prefix):
    trouble = {"1": [EXPIRED], "2": [Failed(500, "overloaded")], "3": [Failed(400, "no")] * 9}
    provider.script["m"] = lambda seen: (trouble.get(seen.task) or ["fine"]).pop()
    result = await mapping(Agent("worker", model=priced(prefix)), 5, batch=True).run("go")
    assert result.output == "fine,fine,fine,api-error,fine"
    assert sorted(seen.task for seen in provider.requests) == list("0112234")
    assert result.usage.usd == pytest.approx(4)


async def test_a_set_fanout_binds_a_batch_and_its_wait_is_not_working_time(provider):
    async def slowly(seen):
        await asyncio.sleep(0.3)
        return doubling(seen)

    provider.script["m"] = slowly
    worker = Agent("worker", model="openai:m", tools=[double], limits={"turn_seconds": 0.6})
    result = await mapping(worker, 2).run("go", batch=True, limits={"fanout": 1})
    assert result.output == "0,2" and sizes(provider) == [1] * 4


async def test_a_provider_or_engine_without_batches_is_refused_at_the_start(provider, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    monkeypatch.setenv("GROQ_BASE_URL", provider.url)
    for worker, cause in (
        (Agent("worker", model="groq:m"), "no batch API for groq:m"),
        (Agent("worker", model="openai:m", fallback_models=["groq:m"]), "no batch API"),
        (Agent("worker", engine="claude"), "cannot be batched"),
    ):
        with pytest.raises(DefinitionError, match=cause):
            await Agent("lead", model="openai:m", delegates=[worker]).run("go", batch=True)
    with pytest.raises(TurnFailed, match="no batch API"):
        await mapping("groq:m", 2, batch=True).run("go")
    assert not provider.requests and not provider.batches


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
@pytest.mark.parametrize("arrives", [True, False])
async def test_a_batch_whose_id_is_lost_is_sent_again_only_if_it_never_arrived(
    provider, prefix, arrives
):
    provider.script["m"] = "fine"
    agent = Agent("solo", model=f"{prefix}:m")
    async with Runtime(database_url="sqlite:///elsewhere.db") as elsewhere:
        for task in ("foreign", "also foreign"):
            await elsewhere.run(agent, task, batch=True)
    failures = [None, web.Response(status=502)]
    setattr(provider, "after_creating" if arrives else "before_creating", failures.pop)
    assert (await agent.run("mine", batch=True)).output == "fine"
    assert len(provider.batches) == len(provider.requests) == 3


async def test_a_batch_that_cannot_be_read_is_waited_for_and_a_refused_one_fails(runtime, provider):
    provider.script["m"] = "fine"
    agent, refusal = Agent("solo", model="openai:m"), {"error": {"message": f"bad key {KEY}"}}
    provider.before_reading = lambda: web.json_response(refusal, status=401)
    session = await runtime.start(agent, "go", batch=True)
    assert "bad key [secret]" in (await seen(session, "log")).event.text
    assert "bad key [secret]" in (await runtime.batches())[0].error
    provider.before_creating, provider.before_reading = provider.before_reading, lambda: None
    assert (await session.wait()).output == "fine"
    with pytest.raises(TurnFailed, match="HTTP 401"):
        await runtime.run(agent, "go", batch=True)
    assert len(provider.batches) == 1


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
async def test_a_batch_that_the_provider_has_lost_is_sent_again(provider, prefix, monkeypatch):
    monkeypatch.setattr("retinue.host.batch_following.GONE_SECONDS", 0.1)
    provider.script["m"] = "fine"
    provider.before_reading = lambda: None if provider.batches[1:] else web.Response(status=404)
    assert (await Agent("solo", model=f"{prefix}:m").run("go", batch=True)).output == "fine"
    assert sizes(provider) == [1, 1]


async def test_a_batch_that_only_another_key_cannot_see_is_not_given_up(provider, monkeypatch):
    monkeypatch.setattr("retinue.host.batch_following.GONE_SECONDS", 0)
    provider.script["m"], provider.holds = "fine", True
    agent = Agent("solo", model="openai:m")
    async with Runtime() as runtime:
        await seen(await runtime.start(agent, "go", batch=True, id="once"), "log")
    reads = []
    provider.before_reading = lambda: reads.append(1) or web.Response(status=404)
    with monkeypatch.context() as other:
        other.setenv("OPENAI_API_KEY", "sk-of-another-account")
        async with Runtime(definitions=[agent]) as runtime:
            await until(lambda: len(reads) > 1)
            assert "sent with another key" in (await runtime.batches())[0].error
    provider.before_reading, provider.holds = lambda: None, False
    assert (await agent.run("go", batch=True, id="once")).output == "fine"
    assert sizes(provider) == [1]


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
async def test_stop_cancels_and_another_trees_requests_go_on(runtime, provider, prefix):
    provider.script["m"], provider.holds = "fine", True
    worker = Agent("worker", model=f"{prefix}:m")
    stopped, other = await asyncio.gather(
        runtime.start(mapping(worker, 3), "go", batch=True), runtime.start(worker, "o", batch=True)
    )
    await seen(other, "log")
    await stopped.stop()
    await until(lambda: provider.batches[0].cancelled)
    provider.holds = False
    assert (await other.wait()).output == "fine"
    assert [seen.task for seen in provider.requests] == ["o"]


async def test_a_batch_stays_within_a_budget_and_holds_it_while_no_process_runs(database, provider):
    provider.script["m"], provider.holds = "fine", True
    worker = Agent("worker", model=priced(settings={"max_tokens": 10}))
    job = mapping(worker, 30, batch=True)
    async with Runtime() as runtime:
        await runtime.start(job, "go", id="job", limits={"usd": 5})
        await until(lambda: provider.batches)
    provider.holds = False
    with pytest.raises(TurnFailed, match=r"usd limit of \$5") as failure:
        await job.run("go", id="job")
    assert not provider.batches[0].cancelled
    assert failure.value.result.usage.usd == pytest.approx(len(provider.requests))
    assert 3 <= len(provider.requests) <= 6 + 3  # each has ten times the input that it seems to


def write_agent():
    Path("solo.yaml").write_text("agents: [{name: solo, model: 'anthropic:m'}]")
    return "run", "solo.yaml", "go", "--batch", "--id", "job"


def test_a_process_that_is_killed_as_it_sends_pays_once(database, provider):
    provider.script["m"], provider.after_creating = "fine", lambda: never(None)
    with spawn(*write_agent()) as process:
        eventually(lambda: provider.batches)
        process.kill()
    assert retinue("resume", "job").stdout == "fine\n"
    assert len(provider.batches) == len(provider.requests) == 1


def test_the_command_may_exit_while_a_batch_is_out_and_stop_still_cancels_it(provider):
    provider.holds = True
    with spawn(*write_agent()) as process:
        assert "0 of 1 answered in the batch batch_0" in process.stderr.readline()
        process.terminate()
    assert "batch_0  anthropic:m  running  0 of 1" in retinue("batches", "job").stdout
    assert not provider.batches[0].cancelled
    retinue("stop", "job")
    assert provider.batches[0].cancelled
    assert retinue_json("batches")[0]["state"] == "cancelling"


def test_a_server_collects_a_batch_after_it_is_killed(database, provider, server):
    provider.script["lead"], provider.holds = "fine", True
    team(server, "lead")
    started = {"target": "team", "prompt": "go", "batch": True}
    id = ok(server.api.post("/operations/start-session", json=started))["session_id"]
    eventually(lambda: [b for b in ok(server.api.get("/batches")) if b["state"] == "running"])
    assert ok(server.caller("chat").get("/batches")) == []
    server.restart()
    provider.holds = False
    assert ok(server.api.post("/operations/wait", json={"id": id}))["output"] == "fine"
    assert len(provider.batches) == 1


async def test_a_rerun_puts_only_its_new_items_in_a_batch(runtime, provider):
    provider.script["m"] = lambda _: "Read."
    worker = Agent("worker", model="anthropic:m")

    @workflow
    async def each_word(ctx, task: str) -> str:
        results = await ctx.map(worker, task.split(), context="Shared.", batch=True)
        return " ".join(each.output for each in results)

    first = await runtime.run(each_word, "a b c")
    more = await runtime.run(each_word, "c a d b", reuse=first.session_id)
    assert (more.output, more.usage.reused) == ("Read. Read. Read. Read.", 3)
    assert sizes(provider) == [3, 1]
