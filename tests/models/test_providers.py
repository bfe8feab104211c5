import asyncio
import base64
import json
import time
from itertools import pairwise

import anthropic
import openai
import pytest
from aiohttp import web
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from support.images import image
from support.provider import KEY, Events, chat_events, chunk, messages_events, responses_events

from retinue import Agent, ModelDefinition, TurnFailed
from retinue.testing import call

PREFIXES = ["openai-chat", "openai", "anthropic"]
SDK_TYPES = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}


def echo(text: str = "default") -> str:
    """Say it back."""
    return text


def solo(model="openai-chat:m", **fields):
    return Agent("solo", model=model, tools=[echo], system_prompt="Be brief.", **fields)


def defined(**fields):
    return solo(ModelDefinition(name="m", **{"model": "openai-chat:m"} | fields))


def calls_then_report(provider, *deltas, finish="tool_calls"):
    events = Events([*(chunk({"tool_calls": [delta]}) for delta in deltas), chunk(finish=finish)])
    provider.script["m"] = [events, lambda seen: json.dumps(seen.results)]
    return json.loads(solo().run_sync("go").output)


def delta(id=None, name=None, arguments="", index=0):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def consume(value):
    """The SDKs' types validate their iterables lazily."""
    if isinstance(value, dict):
        return {key: consume(item) for key, item in value.items()}
    return (
        value if isinstance(value, str | int | float | None) else [consume(item) for item in value]
    )


@pytest.mark.parametrize("prefix", PREFIXES)
def test_requests_fit_the_official_types(provider, prefix, tmp_path):
    (tmp_path / "a.png").write_bytes(image())
    provider.script["m"] = [["Let me see.", call("echo", text="hi")], lambda seen: seen.results[0]]
    settings = {"max_tokens": 2000, "reasoning_effort": "low"}
    result = solo(f"{prefix}:m", model_settings=settings).run_sync("go", images=["a.png"])

    assert (result.output, result.usage.output_tokens, result.usage.requests) == ("hi", 20, 2)
    seen = provider.requests[1]
    assert seen.system == "Be brief." and KEY in str(seen.headers)
    assert base64.b64encode(image()).decode() in str(seen.messages)
    adapter = TypeAdapter(SDK_TYPES[prefix])
    assert consume(adapter.validate_python(seen.body)) == seen.body


def test_the_official_parsers_read_the_fake_server(provider):
    provider.script["m"] = lambda _: ["Hello.", call("echo", text="hi")]
    ask = [{"role": "user", "content": "go"}]
    with openai.OpenAI().chat.completions.stream(model="m", messages=ask) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.name) == ("Hello.", "echo")
    with openai.OpenAI().responses.stream(model="m", input=ask) as stream:
        assert stream.get_final_response().output_text == "Hello."
    with anthropic.Anthropic().messages.stream(model="m", messages=ask, max_tokens=9) as stream:
        assert stream.get_final_message().content[1].input == {"text": "hi"}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_each_request_extends_the_one_before(provider, prefix):
    provider.script["m"] = lambda seen: (
        call("echo", text=str(seen.steps)) if seen.steps < 25 else "end"
    )
    solo(f"{prefix}:m").run_sync("go")
    mark = ', "cache_control": {"type": "ephemeral"}'
    texts = [json.dumps(seen.messages).replace(mark, "") for seen in provider.requests]
    assert all(later.startswith(earlier[:-1]) for earlier, later in pairwise(texts))
    assert provider.requests[-1].results == [str(step) for step in range(25)]
    assert json.dumps(provider.requests[-1].body).count(mark) == (3 if prefix == "anthropic" else 0)


@pytest.mark.parametrize("ids", ["abc", [None] * 3, "aaa"])
def test_parallel_calls_that_all_have_index_zero(provider, ids):
    deltas = [delta(id, "echo", json.dumps({"text": t})) for id, t in zip(ids, "xyz", strict=True)]
    assert calls_then_report(provider, *deltas) == ["x", "y", "z"]
    assert len({c["id"] for c in provider.requests[1].messages[2]["tool_calls"]}) == 3


def test_interleaved_calls_with_blank_and_repeated_fields(provider):
    deltas = [delta("a", "echo", '{"text"'), delta("b", "echo", '{"text":', 1)]
    deltas += [delta("", "", ':"x"}'), delta("b", "echo", '"y"}', 1), {"index": 0}]
    assert calls_then_report(provider, *deltas, finish="stop") == ["x", "y"]


def test_empty_arguments_run_and_go_back_as_an_object(provider):
    assert calls_then_report(provider, delta("a", "echo")) == ["default"]
    assert provider.requests[1].messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_arguments_cut_off_do_not_run(provider):
    (result,) = calls_then_report(provider, delta("a", "echo", '{"text": "ha'), finish="length")
    assert "output limit" in result
    assert provider.requests[1].messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_reused_call_id_is_echoed_but_approved_afresh(provider):
    again = [Events(chat_events("", [("same", "echo", json.dumps({"text": t}))], 1)) for t in "xy"]
    provider.script["m"] = [*again, lambda seen: str(seen.results)]
    asked = []
    result = solo(confirm_before=["echo"]).run_sync(
        "go", on_interaction=lambda i: not asked.append(i)
    )
    assert (result.output, len(asked)) == ("['x', 'y']", 2)
    assert [m["tool_call_id"] for m in provider.requests[2].messages if m["role"] == "tool"] == [
        "same"
    ] * 2


def test_content_decides_and_usage_counts_once(provider):
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 400},
    }
    first = f": hello\r\n\r\ndata:{json.dumps(chunk({'content': 'é'}, usage=usage), ensure_ascii=False)}\r\n\r\n".encode()
    split = first.index("é".encode()) + 1
    provider.script["m"] = [
        Events(
            [first[:split], 0.01, first[split:], chunk(), chunk(finish="tool_calls", usage=usage)]
        )
    ]
    result = defined(price={"input": 1, "output": 10, "cache_read": 0.5}).run_sync("go")
    assert (result.output, result.usage.input_tokens) == ("é", 1000)
    assert result.usage.usd == pytest.approx((600 + 200 + 1000) / 1e6)


def test_listed_models_are_priced(provider):
    provider.script["gpt-4o"] = [Events(chat_events("hi", [], 1000))]
    assert solo("openai-chat:gpt-4o").run_sync("go").usage.usd == pytest.approx(0.0026)


@pytest.mark.parametrize(
    "failure",
    [
        Events([chunk({"content": "partial"}), {"error": {"message": "overloaded", "code": 503}}]),
        Events([chunk({"content": "partial"})]),
        Events([b'data: {"choices": [\n\n']),
        lambda _: web.Response(status=502, text="<html>"),
    ],
)
def test_transient_failures_are_retried_and_partial_output_dropped(provider, failure):
    provider.script["m"] = [failure, "whole"]
    assert solo().run_sync("go").output == "whole"


@pytest.mark.parametrize(
    ("prefix", "failure"),
    [
        (
            "openai-chat",
            lambda _: web.json_response({"error": {"message": f"bad {KEY}"}}, status=401),
        ),
        (
            "openai-chat",
            lambda _: web.json_response(
                {"error": {"message": "bad", "code": "insufficient_quota"}}, status=429
            ),
        ),
        (
            "openai",
            Events(
                [
                    {
                        "type": "response.failed",
                        "response": {"error": {"code": "invalid_prompt", "message": "bad"}},
                    }
                ]
            ),
        ),
        (
            "anthropic",
            Events(
                [{"type": "error", "error": {"type": "invalid_request_error", "message": "bad"}}]
            ),
        ),
    ],
)
def test_permanent_failures_are_not_retried_and_store_no_key(provider, prefix, failure, home):
    provider.script["m"] = [failure]
    with pytest.raises(TurnFailed, match=r"api-error.*bad"):
        defined(model=f"{prefix}:m", api_key=KEY).run_sync("go")
    assert len(provider.requests) == 1
    assert not any(KEY.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())


def test_keep_alives_hold_off_the_byte_timer_but_not_the_progress_timer(provider):
    alive = [b": alive\n\n", 0.1] * 15
    provider.script["m"] = [
        Events([*alive, *chat_events("late", [], 1)]),
        Events(alive * 99),
        Events([9.0]),
    ]
    assert defined(idle_seconds=1, retries=0).run_sync("go").output == "late"
    with pytest.raises(TurnFailed, match="only keep-alives"):
        defined(stall_seconds=0.5, retries=0).run_sync("go")
    with pytest.raises(TurnFailed, match="no bytes"):
        defined(idle_seconds=0.2, retries=0).run_sync("go")


THINKING = [
    ({"type": "thinking", "thinking": ""}, [{"type": "signature_delta", "signature": "SIGNED"}]),
    ({"type": "redacted_thinking", "data": "HIDDEN"}, []),
]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"}
SIGNATURE = {"extra_content": {"google": {"thought_signature": "SIGNED"}}}
CALLS = [("a", "echo", "{}")]


@pytest.mark.parametrize(
    ("prefix", "events", "expected"),
    [
        (
            "anthropic",
            list(messages_events("", CALLS, 1, THINKING)),
            '[{"type": "thinking", "thinking": "", "signature": "SIGNED"}, {"type": "redacted_thinking", "data": "HIDDEN"}, {"type": "tool_use"',
        ),
        ("openai", list(responses_events("", CALLS, 1, [REASONING])), json.dumps(REASONING)),
        (
            "openai-chat",
            [chunk({"reasoning_content": "SIGNED"}), *chat_events("", CALLS, 1)],
            '"reasoning_content": "SIGNED"',
        ),
        (
            "openai-chat",
            [chunk({"tool_calls": [delta("a", "echo") | SIGNATURE]}, "stop")],
            json.dumps(SIGNATURE)[1:-1],
        ),
    ],
)
def test_reasoning_goes_back_exactly_and_only_to_its_provider(provider, prefix, events, expected):
    provider.script["m"] = [Events(events), "one", "two", "three"]
    session = solo(f"{prefix}:m").run_sync("go").session_id
    solo(f"{prefix}:m").run_sync("after a restart", session=session)
    solo("openai:m" if prefix != "openai" else "anthropic:m").run_sync("elsewhere", session=session)
    texts = [json.dumps(seen.messages) for seen in provider.requests]
    assert expected in texts[1] and expected in texts[2]
    assert "SIGNED" not in texts[3]


def test_long_generated_names_stay_valid_and_distinct(provider):
    children = [Agent("x" * 63 + end) for end in "ab"]
    provider.script["m"] = lambda seen: (
        call(seen.tools[1], task="t") if seen.tools and not seen.steps else "ok"
    )
    Agent("lead", model="openai-chat:m", delegates=children, background=False).run_sync("go")
    names = provider.requests[0].tools
    assert len(set(names)) == 2 and max(map(len, names)) <= 64 and len(provider.requests) == 3


def test_a_rate_limit_rests_the_whole_endpoint_and_retries_requests(provider):
    times, together = [], asyncio.Barrier(6)

    async def limited(seen):
        times.append(time.monotonic())
        if len(times) > 6:
            return "ok"
        await together.wait()
        return web.Response(
            status=429, headers={"Retry-After": "0.5" if seen.task == "0" else "0.2"}
        )

    provider.script = {
        "w": limited,
        "m": [[call("spawn_worker", task=str(i)) for i in range(6)], "done"],
    }
    Agent(
        "lead", model="openai-chat:m", delegates=[Agent("worker", model="openai-chat:w")]
    ).run_sync("go")
    assert len(times) == 12 and min(times[6:]) - times[5] >= 0.5
    assert provider.asked("m")[1].results == ["ok"] * 6


def test_one_request_at_a_time_completes_a_nested_tree(provider):
    flying = []

    async def reply(seen):
        flying.append(1)
        await asyncio.sleep(0.005)
        assert len(flying) == 1
        flying.pop()
        return [call(seen.tools[0], task="t")] * 2 if seen.tools and not seen.steps else "ok"

    provider.script["m"] = reply
    model = ModelDefinition(name="one", model="openai-chat:m", max_concurrency=1)
    lead = Agent("lead", model=model, delegates=[Agent("mid", delegates=[Agent("leaf")])])
    assert lead.run_sync("go").usage.requests == 10


@pytest.mark.parametrize(
    ("model", "variables", "path", "header"),
    [
        (
            "google:m",
            ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
            "/v1beta/models/m:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
        (
            "azure:m",
            ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
            "/openai/v1/responses",
            "api-key",
        ),
        (
            "openrouter:m",
            ("OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
            "/chat/completions",
            "Authorization",
        ),
        ("ollama:m", ("OLLAMA_HOST", "OLLAMA_API_KEY"), "/api/chat", "Authorization"),
        *(
            (
                f"{name}:m",
                (f"{name.upper()}_BASE_URL", f"{name.upper()}_API_KEY"),
                "/chat/completions",
                "Authorization",
            )
            for name in ("deepseek", "groq", "mistral", "xai")
        ),
    ],
)
def test_each_provider_reads_its_own_variables(
    provider, monkeypatch, model, variables, path, header
):
    monkeypatch.setenv(variables[0], provider.url)
    monkeypatch.setenv(variables[1], "its-own-key")
    provider.script["m"] = ["ok"]
    solo(model).run_sync("go")
    assert (
        provider.requests[0].path == path and "its-own-key" in provider.requests[0].headers[header]
    )


def test_a_providers_key_is_not_sent_to_an_address_that_a_file_chose(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    provider.script["m"] = ["ok"]
    defined(base_url=f"{provider.url}/v1").run_sync("go")
    assert KEY not in str(provider.requests[0].headers)


def test_a_fallback_model_takes_over(provider):
    provider.script = {"m": [lambda _: web.Response(status=404)], "spare": [call("echo"), "saved"]}
    assert solo(fallback_models=["anthropic:spare"]).run_sync("go").output == "saved"


def test_an_answer_that_is_cut_off_is_not_a_result(provider):
    provider.script["m"] = [Events([chunk({"content": "The first half"}, "length")])]
    with pytest.raises(TurnFailed, match=r"limit-reached.*max_tokens") as failure:
        solo().run_sync("go")
    assert failure.value.result.output == "The first half"


def test_a_stream_that_stays_open_after_its_reply_is_not_waited_for(provider):
    provider.script["m"] = [Events([*chat_events("whole", [], 1), 600.0])]
    assert solo().run_sync("go").output == "whole"
