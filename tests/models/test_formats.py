import json
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import BaseModel
from support.other_formats import aws_frame, candidate, converse_events
from support.provider import Events, chat_events, chunk, messages_events
from support.strictness import signature, walk

from retinue import Agent, ModelDefinition, TurnFailed
from retinue.models.failures import from_response
from retinue.models.protocol import ContextOverflow
from retinue.models.schemas import tool_schema
from retinue.testing import call

MODELS = [
    "openai:gpt-5",
    "openai-chat:gpt-5",
    "anthropic:claude-opus-5",
    "google:gemini-3-pro",
    "vertex:gemini-3-pro",
    "vertex:claude-opus-5",
    "bedrock:us.anthropic.claude-opus-5-v1:0",
    "azure:gpt-5",
    "mistral:m",
    "ollama:m",
]


def echo(text: str = "default", times: int = 1) -> str:
    """Say it back."""
    return text * times


def solo(provider, model, *script, tools=(echo,), **fields):
    name = model if isinstance(model, str) else model.model
    provider.script[name.partition(":")[2]] = list(script)
    return Agent("solo", model=model, tools=list(tools), **fields)


def failure(message, status=400):
    return lambda _: web.json_response({"error": {"message": message}}, status=status)


@pytest.mark.parametrize("model", MODELS)
def test_each_format_makes_parallel_calls_and_counts_usage(provider, model):
    calls = ["Let me see.", call("echo", text="a"), call("echo", text="b")]
    result = solo(provider, model, calls, lambda seen: "".join(seen.results)).run_sync("go")
    assert (result.output, result.usage.output_tokens) == ("ab", 20)
    if model.startswith(("google", "bedrock")):
        assert "SIGNED" in str(provider.requests[1].body)


def test_bedrock_gets_its_thinking_back_from_an_agent_with_no_tools(provider):
    agent = solo(provider, "bedrock:claude-sonnet-4-5", "one", "two", tools=())
    agent.run_sync("more", session=agent.run_sync("go").session_id)
    assert "SIGNED" in str(provider.requests[1].body)


@pytest.mark.parametrize("spare", ["google:gemini-3-pro", "mistral:spare", "bedrock:spare"])
def test_another_provider_takes_over_mid_turn(provider, spare):
    provider.script[spare.partition(":")[2]] = [lambda seen: seen.results[0]]
    script = ["", call("echo", text="a"), failure("gone", 404)]
    assert (
        solo(provider, "openai-chat:m", *script, fallback_models=[spare]).run_sync("go").output
        == "a"
    )


def thinks(text="", **arguments):
    def reply(seen):
        signed = {"type": "signature_delta", "signature": signature(seen.body, seen.messages)}
        calls = [] if text else [(f"id{seen.steps}", "echo", json.dumps(arguments))]
        return Events(
            messages_events(text, calls, 1, [({"type": "thinking", "thinking": ""}, [signed])])
        )

    return reply


def test_thinking_outlives_a_large_result_and_is_left_out_when_the_prompt_changes(provider):
    model = "anthropic:claude-opus-5"
    script, settings = (thinks(times=9000), thinks(), thinks("one")), {"reasoning_effort": "low"}
    first = solo(provider, model, *script, model_settings=settings).run_sync("go")
    changed = solo(provider, model, thinks(), thinks("two"), system_prompt="Be brief.")
    assert changed.run_sync("again", session=first.session_id).output == "two"
    assert [str(seen.body).count("bound:") for seen in provider.requests] == [0, 1, 2, 0, 1]


def test_a_model_that_was_not_asked_to_think_gets_read_result_only_when_it_needs_it(provider):
    script = (thinks(), thinks(times=9000), thinks(), thinks("one"))
    assert solo(provider, "anthropic:claude-opus-5", *script).run_sync("go").output == "one"
    assert ["read_result" in seen.tools for seen in provider.requests] == [0, 0, 1, 1]
    assert [str(seen.body).count("bound:") for seen in provider.requests] == [0, 1, 0, 1]


def test_a_rejected_signature_is_left_out(provider):
    script = [thinks(), failure("Invalid `signature` in `thinking` block"), thinks(), "ok"]
    assert solo(provider, "anthropic:claude-opus-5", *script).run_sync("go").output == "ok"
    assert [str(seen.body).count("bound:") for seen in provider.requests] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("model", "settings", "thinking"),
    [
        (
            "claude-sonnet-4-5",
            {"max_tokens": 8000, "reasoning_effort": "medium"},
            {"type": "enabled", "budget_tokens": 4000},
        ),
        (
            "claude-opus-4-7",
            {"thinking_tokens": 2000, "temperature": 0.2},
            {"type": "adaptive", "display": "summarized"},
        ),
        (
            "claude-new-9",
            {"reasoning_effort": "high"},
            {"type": "adaptive", "display": "summarized"},
        ),
    ],
)
def test_claude_is_told_to_think_in_the_form_that_it_takes(provider, model, settings, thinking):
    solo(provider, f"anthropic:{model}", "ok", model_settings=settings).run_sync("go")
    assert provider.requests[0].body["thinking"] == thinking


CALL = [("a", "echo", "{}")]
REFUSAL = {
    "type": "message_delta",
    "delta": {"stop_reason": "refusal", "stop_details": {"explanation": "Not that."}},
}


@pytest.mark.parametrize(
    ("model", "events", "cause"),
    [
        (
            "anthropic:m",
            [*list(messages_events("Part", CALL, 9))[:-1], REFUSAL, {"type": "message_stop"}],
            "Not that.",
        ),
        ("openai-chat:m", [chunk({"refusal": "Not that."}, "stop")], "Not that."),
        ("google:m", [candidate({"text": "Part"}, finishReason="SAFETY")], "SAFETY"),
        ("google:m", [{"promptFeedback": {"blockReason": "OTHER"}}], "blocked"),
        ("bedrock:m", list(converse_events("Part", CALL, 9, "guardrail_intervened")), "guardrail"),
    ],
)
def test_a_refusal_is_no_answer_but_is_paid_for(provider, model, events, cause):
    with pytest.raises(TurnFailed, match=cause) as failed:
        solo(provider, model, Events(events)).run_sync("go")
    assert len(provider.requests) == failed.value.result.usage.requests == 1
    provider.script["spare"] = [lambda seen: str(seen.results)]
    agent = solo(provider, model, Events(events), fallback_models=["openai:spare"])
    assert agent.run_sync("go").output == "[]"


@pytest.mark.parametrize(
    ("model", "events"),
    [
        ("google:m", [candidate(finishReason="MALFORMED_FUNCTION_CALL")]),
        (
            "bedrock:m",
            [aws_frame("modelStreamErrorException", {"message": "x"}, ":exception-type")],
        ),
    ],
)
def test_a_broken_reply_is_asked_for_again(provider, model, events):
    assert solo(provider, model, Events(events), "ok").run_sync("go").output == "ok"


def test_a_null_chunk_is_skipped_and_a_split_emoji_joined(provider):
    pieces = [chunk({"content": text}) for text in ("a\ud83d", "\ude00b", "\ude00")]
    events = Events([b"data: null\n\n", *pieces, chunk(finish="stop")])
    assert solo(provider, "openai-chat:m", events).run_sync("go").output == "a😀b\ufffd"


def test_an_optional_field_that_is_rejected_is_dropped_once(provider):
    unverified = failure("Your organization must be verified to generate reasoning summaries.")
    settings = {"reasoning_effort": "low"}
    solo(provider, "openai:o3", unverified, call("echo"), "ok", model_settings=settings).run_sync(
        "go"
    )
    assert ["summary" in seen.body["reasoning"] for seen in provider.requests] == [
        True,
        False,
        False,
    ]


def test_unlisted_thinking_and_a_reported_cost_are_counted(provider):
    usage = {
        "prompt_tokens": 12,
        "completion_tokens": 1,
        "total_tokens": 303,
        "num_cached_tokens": 5,
        "cost": 0.25,
    }
    events = Events([chunk({"content": "ok"}, "stop", usage=usage)])
    spent = solo(provider, "openrouter:m", events).run_sync("go").usage
    assert (spent.output_tokens, spent.cached_tokens, spent.usd) == (291, 5, 0.25)


def test_what_a_failure_says_is_used():
    def read(status, headers=None, **error):
        return from_response(status, headers or {}, json.dumps({"error": error}).encode())

    assert read(429, message="slow", details=[{"retryDelay": "37s"}]).wait == 37
    assert not read(500, {"x-should-retry": "false"}, message="no").transient
    assert read(400, {"x-should-retry": "true"}, message="again").transient
    assert "upstream" in str(read(429, message="Provider error", metadata={"raw": "upstream"}))
    assert isinstance(
        read(400, message="Please reduce the length of the messages."), ContextOverflow
    )


def test_alternatives_at_the_top_of_a_tools_schema_become_one_object():
    members = [
        {"properties": {"p": {}, name: {}}, "required": ["p", name]} for name in ("id", "path")
    ]
    fitted = tool_schema({"anyOf": [members[0], {"$ref": "#/$defs/b"}], "$defs": {"b": members[1]}})
    assert (list(fitted["properties"]), fitted["required"]) == (["p", "id", "path"], ["p"])
    assert "anyOf" not in fitted and "p, id; p, path" in fitted["description"]


class Flight(BaseModel):
    price: int = 0


class NoFlight(BaseModel):
    pass


@pytest.mark.parametrize("model", MODELS[:7])
def test_a_union_is_enforced_by_the_provider_beside_tools(provider, model):
    agent = solo(
        provider,
        model,
        call("echo"),
        '{"final_answer": {"price": 250}}',
        output_type=Flight | NoFlight,
    )
    assert agent.run_sync("go").output == Flight(price=250)
    assert all("final_answer" in str(seen.body) for seen in provider.requests)


def test_a_schema_that_cannot_be_enforced_is_only_asked_for(provider):
    assert solo(provider, "openai:gpt-5", '{"a": 1}', output_type=dict[str, int]).run_sync(
        "go"
    ).output == {"a": 1}
    agent = solo(
        provider,
        "openai:gpt-5",
        failure("Invalid schema for response_format"),
        "[1]",
        output_type=list[int],
    )
    assert agent.run_sync("go").output == [1]
    assert ["text" in seen.body for seen in provider.requests] == [False, True, False]


@pytest.mark.parametrize("model", MODELS[:7])
def test_tool_choice_binds_only_the_first_step(provider, model):
    solo(provider, model, call("echo"), "ok", model_settings={"tool_choice": "echo"}).run_sync("go")
    words = ("tool_choice", "toolChoice", "allowedFunctionNames")
    assert [any(word in str(seen.body) for word in words) for seen in provider.requests] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("prefix", "address", "path"),
    [
        ("azure", "/openai/v1/", "/openai/v1/responses"),
        ("azure", "/gate?team=a", "/gate/openai/v1/responses?team=a"),
        (
            "azure",
            "/openai/deployments/m/chat/completions?api-version=2024-10-21",
            "/openai/v1/responses",
        ),
        (
            "azure",
            "/openai/responses?api-version=2025-04-01-preview",
            "/openai/responses?api-version=2025-04-01-preview",
        ),
        (
            "azure-chat",
            "?api-version=2024-10-21",
            "/openai/deployments/m/chat/completions?api-version=2024-10-21",
        ),
        ("google", "/v1beta/openai/", "/v1beta/models/m:streamGenerateContent?alt=sse"),
    ],
)
def test_addresses_as_people_paste_them(provider, prefix, address, path):
    model = ModelDefinition(name="m", model=f"{prefix}:m", base_url=provider.url + address)
    solo(provider, model, "ok").run_sync("go")
    assert provider.requests[0].path == path


def test_gemini_goes_on_from_a_history_in_the_chat_format(provider):
    signed = chunk({"extra_content": {"google": {"thought_signature": "OLD"}}})
    first = solo(
        provider, "openai-chat:m", Events([signed, *chat_events("", CALL, 1)]), "one"
    ).run_sync("go")
    agent = solo(provider, "google:gemini-3-pro", lambda seen: seen.results[0])
    assert agent.run_sync("again", session=first.session_id).output == "default"


def test_bedrock_signs_with_the_callers_keys(provider, monkeypatch):
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    for name, value in {
        "ACCESS_KEY_ID": "MADEUP",
        "SECRET_ACCESS_KEY": "made-up",
        "REGION": "eu-west-1",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    solo(provider, "bedrock:a.b-v1:0", "ok").run_sync("go")
    (seen,) = provider.requests
    assert seen.path == "/model/a.b-v1%3A0/converse-stream"
    assert seen.headers["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=MADEUP/")
    assert "/eu-west-1/bedrock/aws4_request" in seen.headers["Authorization"]


async def test_vertex_trades_a_service_account_for_one_token(provider, monkeypatch, tmp_path):
    grants = []

    async def token(request):
        grants.append(parse_qs(await request.text())["grant_type"])
        return web.json_response({"access_token": "made-up-token", "expires_in": 3600})

    app = web.Application()
    app.router.add_post("/token", token)
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    async with TestServer(app) as server:
        account = {
            "type": "service_account",
            "client_email": "a@example.com",
            "private_key": key.decode(),
            "token_uri": str(server.make_url("/token")),
            "universe_domain": "googleapis.com",
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.delenv("GOOGLE_VERTEX_API_KEY")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
        await solo(provider, "vertex:m", call("echo"), "ok").run("go")
    seen = provider.requests[1]
    assert seen.path.startswith("/v1/projects/p/locations/global/publishers/google/models/m:")
    assert "Bearer made-up-token" in seen.headers.values() and len(grants) == 1


def test_thinking_from_before_a_compaction_is_left_out(provider):
    def reply(seen):
        if "Summarize" in seen.system + seen.said[-1]:
            return "A summary."
        return (thinks("done") if len(provider.requests) > 12 else thinks(times=300))(seen)

    agent = solo(provider, "anthropic:claude-opus-5", limits={"context_tokens": 6000})
    provider.script["claude-opus-5"] = reply
    assert agent.run_sync("go").output == "done"
    assert "A summary." in provider.requests[-1].task


async def test_claude_does_not_begin_to_think_in_the_middle_of_its_calls(provider):
    settings = {"tool_choice": "echo", "reasoning_effort": "medium"}
    script = call("echo"), "Done."
    await solo(provider, "anthropic:claude-sonnet-4-5", *script, model_settings=settings).run("go")
    assert ["thinking" in seen.body for seen in provider.requests] == [False, False]


@pytest.mark.parametrize(
    ("model", "unwanted"), [("openai:gpt-5", "temperature"), ("google:gemini-3-pro", "MEDIUM")]
)
async def test_a_setting_that_a_model_rejects_is_fitted(provider, model, unwanted):
    settings = {"temperature": 0.2, "reasoning_effort": "medium"}
    await solo(provider, model, "Done.", model_settings=settings).run("go")
    assert unwanted not in json.dumps(provider.requests[0].body)


async def test_when_every_model_fails_the_error_has_each_cause(provider):
    provider.script["spare"] = [failure("no credit", 402)]
    agent = solo(provider, "openai:m", failure("bad key", 401), fallback_models=["openai:spare"])
    with pytest.raises(TurnFailed, match=r"bad key.*no credit"):
        await agent.run("go")


def test_bedrock_prices_a_cache_entry_by_its_life(provider):
    writes = [{"ttl": "1h", "inputTokens": 3000}, {"ttl": "5m", "inputTokens": 1000}]
    usage = {"cacheWriteInputTokens": 4000, "cacheDetails": writes}
    *events, _ = converse_events("ok", [], 0)
    reply = Events([*events, aws_frame("metadata", {"usage": usage})])
    price = {"input": 1, "output": 5, "cache_write": 1.25}
    model = ModelDefinition(name="m", model="bedrock:claude-sonnet-4-5", price=price)
    spent = solo(provider, model, reply).run_sync("go").usage
    assert spent.usd == pytest.approx((3000 * 2 + 1000 * 1.25) / 1e6)


@pytest.mark.parametrize(
    ("model", "effort", "field", "sent"),
    [
        ("google:gemini-2.5-pro", "none", "thinkingBudget", [1024]),
        ("google:gemini-2.5-flash", "none", "thinkingBudget", [0]),
        ("google:gemini-3.1-pro-preview", "minimal", "thinkingLevel", ["LOW"]),
        ("google:gemini-3-flash-preview", "minimal", "thinkingLevel", ["MINIMAL"]),
        ("google:gemini-3-flash-preview", "max", "thinkingLevel", ["HIGH"]),
        ("mistral:mistral-small-latest", "low", "reasoning_effort", ["high"]),
        ("groq:qwen3-32b", "default", "reasoning_effort", ["default"]),
        ("bedrock:us.amazon.nova-2-lite-v1:0", "xhigh", "maxReasoningEffort", ["high"]),
        ("bedrock:us.amazon.nova-2-lite-v1:0", "none", "reasoningConfig", []),
        ("bedrock:us.amazon.nova-pro-v1:0", "low", "reasoningConfig", []),
    ],
)
def test_an_effort_becomes_the_nearest_that_a_model_takes(provider, model, effort, field, sent):
    settings = {"reasoning_effort": effort, "temperature": 0.2}
    solo(provider, model, "Done.", model_settings=settings).run_sync("go")
    assert [part[field] for part in walk(provider.requests[0].body) if field in part] == sent


@pytest.mark.parametrize("prefix", ["openai", "openai-chat"])
@pytest.mark.parametrize(
    ("model", "effort", "temperature"),
    [
        ("gpt-4.1", "low", 0.2),
        ("gpt-5-chat-latest", None, 0.2),
        ("gpt-5.2", None, 0.2),
        ("gpt-5.2", "low", None),
        ("gpt-5.2-pro", None, None),
        ("gpt-5.5", None, None),
        ("gpt-5.6-sol", None, None),
        ("gpt-5.6-sol", "none", 0.2),
    ],
)
def test_gpt_gets_no_temperature_while_it_thinks(provider, prefix, model, effort, temperature):
    settings = {"reasoning_effort": effort, "temperature": 0.2}
    solo(provider, f"{prefix}:{model}", "Done.", model_settings=settings).run_sync("go")
    assert provider.requests[0].body.get("temperature") == temperature
