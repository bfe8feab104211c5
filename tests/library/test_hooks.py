"""Hooks, plugins and tracing."""

import asyncio
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.programs import retinue
from support.trees import Gate

from retinue import Agent, Limits, Orchestration, Runtime, hooks, otel
from retinue.testing import ScriptedModel, call


@pytest.fixture
def hook():
    added = []

    def add(function, kind=hooks.HookEvent):
        added.append(hooks.on(kind)(function))

    yield add
    for function in added:
        hooks.off(function)


def lookup(query: str) -> str:
    """Look."""
    return "private result"


def line(*replies):
    first = Agent(
        "first", model=ScriptedModel([call("lookup", query="private"), "private"]), tools=[lookup]
    )
    second = Agent("second", model=ScriptedModel(replies or ["private"]))
    return Orchestration("line", strategy="sequential", participants=[first, second])


async def test_hooks_see_each_start_and_end_and_a_failing_one_breaks_nothing(hook, caplog):
    seen, later = [], []

    async def slow(event):
        await asyncio.sleep(0.01)
        later.append(event.outcome.kind)
        raise ValueError("async")

    hook(lambda event: 1 / 0), hook(seen.append), hook(slow, hooks.RunEnded)
    assert (await line().run("go")).output == "private"
    model = "ModelCallStarted ModelCallEnded"
    assert " ".join(type(event).__name__ for event in seen) == (
        f"RunStarted TurnStarted AgentHandoff TurnStarted {model} ToolCallStarted ToolCallEnded "
        f"{model} TurnEnded AgentHandoff TurnStarted {model} TurnEnded TurnEnded RunEnded"
    )
    assert seen[6].arguments == '{"query":"private"}' and later == ["result"]
    assert "ZeroDivisionError" in caplog.text and "ValueError: async" in caplog.text
    with pytest.raises(ValueError, match='Did you mean "AgentHandoff"'):
        hooks.on("AgentHandof")


async def test_a_stopped_turn_ends_its_open_call_and_says_so(hook):
    seen, gate = [], Gate()
    hook(seen.append)
    async with Runtime() as runtime:
        session = await runtime.start(Agent("a", model=ScriptedModel([gate])), "go")
        await gate.reached.wait()
        await session.stop()
    assert seen[-3].reply is None and seen[-1].outcome.kind == "abandoned"


@pytest.mark.parametrize("content", [False, True])
async def test_a_tree_is_one_trace_also_when_it_resumes(content):
    spans, provider, gate = InMemorySpanExporter(), TracerProvider(), Gate()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracing, tree = otel.instrument(provider, content=content), line(gate, "private")
    try:
        running = asyncio.create_task(tree.run("private", id="run"))
        await gate.reached.wait()
        running.cancel()
        await asyncio.wait([running])
        await tree.run("private", id="run")
    finally:
        tracing.stop()
    found = spans.get_finished_spans()
    names = {span.context.span_id: span.name for span in found}
    assert len(names) == len(found) and len({span.context.trace_id for span in found}) == 1
    assert {(span.parent and names[span.parent.span_id], span.name) for span in found} == {
        (None, "invoke_workflow line"),
        ("invoke_workflow line", "invoke_agent first"),
        ("invoke_workflow line", "invoke_agent second"),
        ("invoke_agent first", "chat scripted"),
        ("invoke_agent first", "execute_tool lookup"),
        ("invoke_agent second", "chat scripted"),
    }
    assert found[0].attributes["gen_ai.usage.input_tokens"] > 0
    endings = {each.attributes.get("gen_ai.response.finish_reasons") for each in found}
    assert endings == {("tool_call",), ("stop",), None}
    assert any("private" in span.to_json() for span in found) == content


def test_plugins_load_by_entry_point_and_by_variable(provider):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    (info := Path("site/audit-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: audit\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[retinue.plugins]\na = gone:start\nb = audit:start\n")
    Path("site/audit.py").write_text(
        "from retinue import hooks\n"
        "def start(): hooks.on('RunEnded')(lambda event: print('audited', event.agent))\n"
    )
    Path("a.yaml").write_text("agents: [{name: a, model: 'openai:m'}]")
    provider.script = {"m": ["Hello."]}
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env |= {"PYTHONPATH": "site", "RETINUE_PLUGINS": "retinue.otel:export"}
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        done = retinue("run", "a.yaml", "go", env=env)
        server.shutdown()
    assert done.stdout == "Hello.\n"
    assert "audited a\n" in done.stderr and "gone:start did not load" in done.stderr
    assert b"invoke_agent a" in b"".join(received)


async def test_a_meter_also_counts_the_requests_that_compact(hook):
    ended, session = [], None
    hook(ended.append, hooks.ModelCallEnded)
    model = ScriptedModel(lambda _: "So far.", usd=1)
    agent = Agent("a", model=model, limits=Limits(context_tokens=4_000))
    for _ in range(8):
        session = (await agent.run("word " * 600, session=session)).session_id
    assert sum(each.reply.usage.usd for each in ended) == len(model.requests) > 8
