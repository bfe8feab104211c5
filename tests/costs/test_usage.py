import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from support.programs import retinue, retinue_json
from support.provider import Events, messages_events
from support.server import ok, refused, team

from retinue import Agent, ModelDefinition, Refused
from retinue.testing import ScriptedModel, call

PRICE = {"input": 1000, "output": 0, "cache_read": 100, "cache_write": 1250}
CLAUDE = ModelDefinition(name="claude", model="anthropic:m", price=PRICE)


def cached(read=0, written=0):
    start, *rest = messages_events("ok", [], 0)
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    start["message"]["usage"] |= usage
    return Events([start, *rest])


async def test_the_cost_and_the_savings_add_up_to_the_list_price(runtime, provider):
    provider.script["m"] = [cached(written=1000), cached(read=1000), "ok"]
    agent = Agent("solo", model=CLAUDE)
    first = await runtime.run(agent, "one")
    await runtime.run(agent, "two")
    await runtime.run(agent, "three", batch=True)
    await runtime.run(agent, "one", reuse=first.session_id)
    report = await runtime.usage()
    (row,) = report.rows
    assert (row.agent, row.requests, row.batched_requests, row.reused_requests) == ("solo", 3, 1, 1)
    assert (row.cached_tokens, row.cache_write_tokens, row.input_tokens) == (1000, 1000, 2100)
    assert (row.usd, row.saved_by_cache, row.saved_by_batch, row.saved_by_reuse) == pytest.approx(
        (1.25 + 0.1 + 0.05, 0.9 - 0.25, 0.05, 1.25)
    )
    assert row.cache_hit_rate == report.total.cache_hit_rate == 1000 / 2100
    assert (
        "Saved: $0.6500 by caching, $0.0500 by batches, $1.25 by reuse." in retinue("usage").stdout
    )


async def test_each_request_counts_for_the_agent_model_user_and_day_that_made_it(runtime, provider):
    provider.script |= {"gone": lambda _: web.Response(status=404), "m": [cached(read=1000)]}
    billing = Agent("billing", model="openai:gone", fallback_models=[CLAUDE])
    desk = Agent(
        "desk", model=ScriptedModel([call("hand_off_to_billing")], usd=2), handoffs=[billing]
    )
    await runtime.run(desk, "go", user="ada")
    later = time.time()
    await runtime.run(Agent("desk", model=ScriptedModel(["ok"], usd=4)), "go", user="bob")

    async def costs(by, **options):
        rows = (await runtime.usage(by, **options)).rows
        return [(getattr(row, by), pytest.approx(row.usd)) for row in rows]

    assert await costs("agent") == [("desk", 6), ("billing", 0.1)]
    assert await costs("model") == [("scripted", 6), ("anthropic:m", 0.1)]
    assert await costs("user") == [("bob", 4), ("ada", 2.1)]
    assert await costs("user", since=later) == [("bob", 4)]
    assert await costs("agent", user="ada", since="1h") == [("desk", 2), ("billing", 0.1)]
    assert await costs("user", user="bob", since=timedelta(hours=1)) == [("bob", 4)]
    assert await costs("agent", since=datetime(2200, 1, 1, tzinfo=UTC)) == []
    rows = (await runtime.usage(["day", "user"], since="2020-01-01")).rows
    assert [row.user for row in rows] == ["bob", "ada"]
    assert rows[0].day in {str(datetime.fromtimestamp(t, UTC).date()) for t in (later, time.time())}
    for wrong in ({"since": "lately"}, {"by": "colour"}):
        with pytest.raises(Refused, match=next(iter(wrong))):
            await runtime.usage(**wrong)


def test_a_token_sees_only_the_usage_that_it_may_read(provider, server):
    provider.script["lead"] = "ok"
    team(server, "lead")
    ada, bob = (server.caller("chat", user=user) for user in ("ada", "bob"))
    for client in (ada, bob):
        ok(client.post("/teams/team/chat", json={"message": "go", "stream": False}))
    assert [row["user"] for row in ok(ada.get("/usage?by=user"))["rows"]] == ["ada"]
    assert ok(ada.get("/usage?user=bob"))["rows"] == []
    assert ok(server.api.get("/usage?by=day&by=model")) == retinue_json(
        "usage", "--by", "day", "--by", "model"
    )
    assert "Give an age" in refused(ada.get("/usage?since=soon"), 422)
