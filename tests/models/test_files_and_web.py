import base64
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from support.documents import write_pdf
from support.images import image
from support.other_formats import candidate
from support.programs import retinue
from support.provider import Events, messages_events, responses_events

from retinue import (
    Agent,
    DefinitionError,
    Environment,
    File,
    ModelDefinition,
    Refused,
    TurnFailed,
    workflow,
)
from retinue.testing import ScriptedModel, call, override

READERS = [
    "openai:gpt-5",
    "openai-chat:gpt-5",
    "anthropic:claude-opus-5",
    "google:gemini-3-pro",
    "bedrock:claude-opus-5",
]


def solo(provider, model, *script, **fields):
    provider.script[model.partition(":")[2]] = list(script)
    return Agent("solo", model=model, **fields)


def result_of(seen):
    return seen.results[-1]


@pytest.fixture
def pdf():
    write_pdf(Path("report.pdf"), "Sales doubled")
    return Path("report.pdf").read_bytes()


@pytest.mark.parametrize("model", READERS)
def test_files_reach_a_model_as_input_and_as_results(provider, model, pdf):
    def report() -> File:
        """Get the report."""
        return File(pdf, name="report.pdf")

    files = ["report.pdf", File("a,b", name="rows.csv"), File(image())]
    solo(provider, model, call("report"), "ok", tools=[report]).run_sync("go", files=files)
    sent = json.dumps(provider.requests[1].body)
    assert sent.count(base64.b64encode(pdf).decode()) == 2
    assert "a,b" in sent and "rows.csv" in sent and base64.b64encode(image()).decode() in sent


@pytest.mark.parametrize(
    ("model", "messages"),
    [
        ("us.meta.llama4-maverick-17b-instruct-v1:0", 5),
        ("us.mistral.pixtral-large-2502-v1:0", 5),
        ("us.writer.palmyra-x5-v1:0", 5),
        ("us.amazon.nova-pro-v1:0", 3),
    ],
)
def test_some_models_on_bedrock_get_results_in_a_message_of_their_own(provider, model, messages):
    def chart() -> File:
        """Draw the chart."""
        return File(image())

    calls = [call("chart"), call("chart")]
    solo(provider, f"bedrock:{model}", calls, "ok", tools=[chart]).run_sync("go")
    seen = provider.requests[1]
    assert (len(seen.messages), len(seen.results)) == (messages, 2)
    assert sum("image" in block for block in seen.messages[-1]["content"]) == 2


def test_a_model_that_cannot_take_a_file_gets_its_text_or_the_caller_an_error(provider, pdf):
    agent = solo(provider, "deepseek:deepseek-chat", lambda seen: seen.task)
    assert "Sales doubled" in agent.run_sync("go", files=["report.pdf"]).output
    with pytest.raises(
        TurnFailed, match='cannot take the image "a.png": this model reads only text'
    ):
        agent.run_sync("go", files=[File(image(), name="a.png")])


def test_an_image_is_typed_by_its_bytes_and_fitted(provider):
    Path("wide.png").write_bytes(image("jpeg", (9000, 2)))
    Path("heavy.png").write_bytes(image(size=(1500, 1500), noisy=True))
    Path("page.png").write_text("<html>Not found</html>")
    agent = solo(provider, "anthropic:m", "ok")
    assert agent.run_sync("go", images=["wide.png", "heavy.png"]).output == "ok"
    assert str(provider.requests[0].body).count("image/jpeg") == 2
    for option in ("images", "files"):
        with pytest.raises(Refused, match="page.png is not a PNG"):
            agent.run_sync("go", **{option: ["page.png"]})


def test_a_workflow_passes_its_files_on(provider):
    reader = solo(provider, "openai:m", lambda seen: seen.task)

    @workflow
    async def relay(ctx, task: str) -> str:
        return await ctx.run(reader, task, files=ctx.files)

    assert "the notes" in relay.run_sync("go", files=[File("the notes")]).output


def test_commands_take_files(provider):
    Path("notes.md").write_text("the notes")
    Path("a.yaml").write_text('agents: [{name: a, model: "openai:m"}]')
    provider.script["m"] = lambda seen: seen.task
    retinue("apply", "a.yaml")
    for command in (["run", "a.yaml"], ["request", "a"]):
        assert 'file "notes.md"]\nthe notes' in retinue(*command, "go", "--file", "notes.md").stdout


@asynccontextmanager
async def site():
    visited = []

    async def page(request):
        visited.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(f"http://localhost:{request.url.port}/secret")
        if request.path == "/loose":
            rows = "".join(f"<tr><td>Tea<td>{price}" for price in range(600))
            return web.Response(
                text=f"<table><tr><th>Item<th>Price{rows}", content_type="text/html"
            )
        html = '<script>hidden()</script><h1>Café</h1><a href="/more">More</a>'
        return web.Response(text=html, content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", page)
    async with TestServer(app) as server:
        yield f"http://127.0.0.1:{server.port}", visited


async def fetch(provider, url, approve=True, **fields):
    agent = solo(
        provider, "openai:m", call("web_fetch", url=url), result_of, tools=["web_fetch"], **fields
    )
    return (await agent.run("go", on_interaction=lambda _: approve)).output


async def test_web_fetch_reaches_a_private_address_only_when_named_and_approved(provider):
    named = {"environment": Environment(name="docs", network=["127.0.0.1"])}
    async with site() as (url, visited):
        assert "not a public address" in await fetch(provider, url)
        assert "not a public address" in await fetch(
            provider, url.replace("127.0.0.1", "localhost")
        )
        assert "not an http or https" in await fetch(provider, "file:///notes.txt")
        assert "Denied" in await fetch(provider, url, approve=False, **named)
        assert "Denied" in await fetch(
            provider, url, approve=False, permission_mode="read-only", **named
        )
        assert visited == []
        assert await fetch(provider, url, **named) == f"# Café\n\n[More]({url}/more)"
        assert "does not allow localhost" in await fetch(provider, f"{url}/away", **named)
        assert visited == ["/", "/away"]


async def test_a_program_may_attach_a_private_address_and_a_token_may_not(provider, server):
    async with site() as (url, visited):
        agent = solo(provider, "openai:m", lambda seen: seen.task)
        assert "<h1>Café" in (await agent.run("go", files=[url])).output
        client = server.caller("admin")
        body = {"target": "openai:m", "prompt": "go", "files": [url]}
        assert "not a public address" in client.post("/operations/start-session", json=body).text
        assert visited == ["/"]


SOURCE = {"url": "https://example.com/a", "title": "A"}


def claude_search():
    block = ({"type": "text", "text": ""}, [{"type": "citations_delta", "citation": SOURCE}])
    *events, stop = messages_events("Found.", [], 1, [block])
    return [
        *events,
        {"type": "message_delta", "usage": {"server_tool_use": {"web_search_requests": 1}}},
        stop,
    ]


def gpt_search():
    events = list(responses_events("Found.", [], 1, [{"type": "web_search_call", "id": "ws"}]))
    events[-1]["response"]["output"][1]["content"][0]["annotations"].append(SOURCE)
    return events


def gemini_search(queries=("q",)):
    grounding = {
        "webSearchQueries": queries,
        "groundingChunks": [{"web": {"uri": SOURCE["url"], "title": "A"}}],
    }
    return [candidate({"text": "Found."}, finishReason="STOP", groundingMetadata=grounding)]


@pytest.mark.parametrize(
    ("model", "events", "hosted"),
    [
        ("anthropic:claude-haiku-4-5", claude_search, "web_search_20250305"),
        ("openai:gpt-5-nano", gpt_search, "'type': 'web_search'"),
        ("google:gemini-3-flash-preview", gemini_search, "googleSearch"),
    ],
)
def test_web_search_keeps_its_sources_and_counts_its_cost(provider, model, events, hosted):
    script = [call("web_search", query="q"), Events(events()), result_of]
    result = solo(provider, model, *script, tools=["web_search"]).run_sync("go")
    assert result.output == "Found.\n\nSources:\n- A <https://example.com/a>"
    assert hosted in str(provider.requests[1].body["tools"])
    assert result.usage.requests == 3 and 0.01 < result.usage.usd < 0.016


@pytest.mark.parametrize(
    ("model", "fees"), [("gemini-3-flash-preview", 2 * 0.014), ("gemini-2.5-flash", 0.035)]
)
def test_gemini_bills_distinct_queries_and_before_3_the_whole_request(provider, model, fees):
    found = Events(gemini_search(["", "a", "b", "a"]))
    script = [call("web_search", query="q"), found, "Done."]
    result = solo(provider, f"google:{model}", *script, tools=["web_search"]).run_sync("go")
    assert result.usage.usd == pytest.approx(fees, abs=0.002)


def paused_search():
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    query = {"type": "input_json_delta", "partial_json": '{"query": "q"}'}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    blocks = [(use, [query]), (found, []), (use | {"id": "srvtoolu_2"}, [query])]
    *events, ending, stop = messages_events("", [], 1, blocks)
    return Events([*events, ending | {"delta": {"stop_reason": "pause_turn"}}, stop])


def test_a_search_that_claude_pauses_is_sent_back_and_goes_on(provider):
    script = [call("web_search", query="q"), paused_search(), Events(claude_search()), result_of]
    result = solo(provider, "anthropic:claude-opus-5", *script, tools=["web_search"]).run_sync("go")
    assert result.output.startswith("Found.") and result.usage.requests == 4
    first, found, last = provider.requests[2].body["messages"][-1]["content"]
    assert first["input"] == last["input"] == {"query": "q"} and found["content"] == []

    script = [call("web_search", query="q"), *[paused_search()] * 5, result_of]
    result = solo(provider, "anthropic:m", *script, tools=["web_search"]).run_sync("go")
    assert "broken off" in result.output


def test_a_paused_reply_is_not_the_answer(provider):
    assert solo(provider, "anthropic:m", paused_search(), "Done.").run_sync("go").output == "Done."
    assert provider.requests[1].body["messages"][-1]["role"] == "assistant"


def test_without_a_hosted_search_the_run_is_refused_at_the_start(provider):
    searcher = solo(provider, "groq:m", "ok", tools=["web_search"])
    with pytest.raises(DefinitionError, match='"solo" has web_search.* Add an MCP server'):
        Agent("lead", model="openai:m", delegates=[searcher]).run_sync("go")
    assert not provider.requests
    with override(model=ScriptedModel(["scripted"])):
        assert searcher.run_sync("go").output == "scripted"
    backed = solo(provider, "groq:m", "ok", tools=["web_search"], fallback_models=["openai:m"])
    assert backed.run_sync("go").output == "ok"


def test_a_markdown_agent_runs_without_a_hosted_search(provider):
    Path("helper.md").write_text("---\nname: helper\ndescription: Helps.\n---\nHelp.")
    provider.script["m"] = [call("web_search", query="q"), result_of]
    assert "Add an MCP server" in retinue("run", "helper.md", "go", "--model", "groq:m").stdout


def test_text_files_in_a_result_keep_their_places_and_any_names(provider):
    def files() -> list[File]:
        """Get the files."""
        return [File("one"), File(b"two", name="b.txt")]

    result = solo(provider, "openai:m", call("files"), result_of, tools=[files]).run_sync("go")
    unnamed, named = json.loads(result.output)
    assert unnamed == "one" and 'file "b.txt"]\ntwo\n' in named


def test_a_file_too_large_for_the_model_is_named_and_the_chat_goes_on_whole(provider):
    error = {"error": {"message": "This model's maximum context length is 8000 tokens."}}
    provider.script["m"] = ["Hello.", web.json_response(error, status=400), "Still here."]
    agent = Agent("solo", model=ModelDefinition(name="m", model="openai:m", context_tokens=8000))
    session = agent.run_sync("Hi. " * 2000).session_id
    with pytest.raises(TurnFailed, match='About 25,000 tokens of the request are the file "log"'):
        agent.run_sync("Read it.", session=session, files=[File("line " * 20_000, name="log")])
    assert agent.run_sync("And now?", session=session).output == "Still here."
    last = str(provider.requests[2].body)
    assert "Hello." in last and "line line" not in last
    with pytest.raises(TurnFailed, match='limit of 900. About 1,250 tokens .* the file "log"'):
        agent.run_sync(
            "go", files=[File("line " * 1000, name="log")], limits={"context_tokens": 900}
        )


def test_doctor_checks_a_model_only_when_asked(provider, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")
    retinue("doctor")
    assert not provider.requests
    provider.script["m"] = ["1 2 3", call("get_code"), result_of, '{"sum": 6}', "OK", "OK"]
    done = retinue("doctor", "--live", "--json", code=1)
    found = {each["subject"]: each["status"] for each in json.loads(done.stdout)}
    assert [found[name] for name in ("tools", "typed", "cache")] == ["ok", "problem", "absent"]
    assert "which you pay for" in done.stderr and len(provider.requests) == 6


async def test_a_page_may_leave_out_its_optional_end_tags(provider):
    named = {"environment": Environment(name="docs", network=["127.0.0.1"])}
    async with site() as (url, _):
        assert "\n| Tea | 599 |" in await fetch(provider, f"{url}/loose", **named)
