"""The jobs that other frameworks' examples do, written with public names alone."""

import asyncio
import runpy
import socket
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from pydantic import BaseModel
from support.documents import write_pdf
from support.images import image
from support.paths import ROOT
from support.programs import eventually
from support.provider import Events, chunk, never
from support.trees import relay, results, said
from typing_extensions import TypedDict

from retinue import (
    Agent,
    Approve,
    Blocked,
    File,
    Finished,
    Limits,
    Middleware,
    ModelSettings,
    NeedsInput,
    PartialOutput,
    Retry,
    Runtime,
    ToolContext,
    TurnFailed,
    tool,
    workflow,
)
from retinue.testing import ScriptedModel, call, override


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name=name)


def test_customer_service_with_handoffs(provider, monkeypatch):
    provider.script["m"] = [
        *(call("hand_off_to_seats"), "Your code?"),
        *(call("change_seat", booking="K7Q2", seat="2A"), lambda seen: seen.results[-1]),
        *(call("hand_off_to_triage"), call("hand_off_to_faq"), call("look_up", topic="wifi")),
        lambda seen: seen.results[-1],
    ]
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")
    program, typed = ROOT / "examples/customer_service.py", "New seat.\nK7Q2, 2A\nWifi?\n\n"
    printed = subprocess.check_output([sys.executable, program], input=typed, text=True)
    assert printed.replace("> ", "", 1).split("\n> ") == [
        "[triage -> seats]\nseats: Your code?",
        "seats: K7Q2 now has seat 2A.",
        "[seats -> triage]\n[triage -> faq]\nfaq: Every flight has free wifi.",
        "",
    ]


def test_bank_support():
    bank, asked = example("bank_support"), []
    fees = [call("refund_fee", amount=5), call("refund_fee", amount="80"), call("balance")]
    model = ScriptedModel([fees, lambda r: {"text": results(r)[-1], "block_card": True, "risk": 8}])
    with override(model=model):
        result = bank["support"].run_sync(
            "Fees!", deps=bank["Account"]("Ada", 0), on_interaction=lambda i: bool(asked.append(i))
        )
    assert result.output == bank["Advice"](text="5.0", block_card=True, risk=8)
    assert [each.arguments for each in asked] == [{"amount": "80"}]
    assert model.requests[0].system.endswith("The customer is Ada.")


async def test_sql_generation_with_validation():
    sql, database = example("sql_generation"), sqlite3.connect(":memory:")
    database.execute(sql["SCHEMA"])
    model = ScriptedModel([{"sql": "SELECT lvl FROM logs"}, {"sql": "SELECT level FROM logs"}])
    with override(model=model):
        result = await sql["writer"].run("Levels?", deps=database)
    database.close()
    assert result.output.sql == "SELECT level FROM logs"
    assert "no such column: lvl" in said(model.requests[1])


class Flight(BaseModel):
    number: str
    to: str


@dataclass
class Trip:
    page: str
    to: str


async def test_flight_booking():
    flights = [
        {"number": "A1", "to": "OSL"},
        {"number": "B2", "to": "ANC"},
        {"number": "C3", "to": "ANC"},
    ]
    extractor = Agent("extractor", model=ScriptedModel([(flights,)]), output_type=list[Flight])

    async def find_flights(ctx: ToolContext[Trip]) -> list[Flight]:
        return (await extractor.run(ctx.deps.page)).output

    def goes_there(ctx, flight):
        if flight.to != ctx.deps.to:
            raise Retry(f"It must go to {ctx.deps.to}.")
        return flight

    model = ScriptedModel([call("find_flights"), *flights])
    finder = Agent(
        "finder", model=model, tools=[find_flights], output_type=Flight, output_validator=goes_there
    )

    @workflow(limits=Limits(tokens=10_000))
    async def book(ctx, task):
        flight = await ctx.run(finder, task, conversation="search")
        while await ctx.ask(f"Buy {flight.number}?", options=["buy", "search"]) == "search":
            flight = await ctx.run(finder, "Another, please.", conversation="search")
        return f"{flight.number}, seat {await ctx.ask('Which seat?')}"

    answers = iter(["search", "buy", "14C"])
    result = await book.run(
        "To ANC.", deps=Trip("...", "ANC"), on_interaction=lambda _: next(answers)
    )
    assert (result.output, result.usage.requests) == ("C3, seat 14C", 5)
    assert "B2" in said(model.requests[-1])


async def test_a_research_bot_and_its_judge_loop(provider, monkeypatch):
    drafts = []

    def reply(request):
        task = request.items[-1].text
        if request.system.startswith("List"):
            return '["cold", "cost"]'
        if request.system.startswith("Search"):
            return f"Notes on {task}."
        if request.system.startswith("Write"):
            drafts.append(said(request))
            return {"summary": "", "markdown": f"Draft {len(drafts)}"}
        return {"passes": task == "Draft 2", "feedback": "Cite more."}

    with override(model=ScriptedModel(reply)):
        result = await example("research")["research"].run("Heat pumps?", model="openai:m")
    assert result.output.markdown == "Draft 2"
    assert "Notes on cold.\n\nNotes on cost." in drafts[1] and drafts[1].endswith("Cite more.")


async def test_a_judge_loop_without_a_workflow():
    writer = Agent("writer", model=ScriptedModel(lambda r: f"Story {len(r.items)}"))
    judge = Agent("judge", model=ScriptedModel(["false", "true"]), output_type=bool)
    story = await writer.run("A story.")
    while not (await judge.run(story.output)).output:
        story = await writer.run("Better.", session=story.session_id)
    assert story.output == "Story 3"


async def test_input_guardrails():
    checker = Agent("checker", model=ScriptedModel(lambda r: "solve" in said(r)), output_type=bool)

    class NoHomework(Middleware):
        async def on_input(self, ctx, text):
            if (await checker.run(text)).output:
                raise Blocked("No homework.")

    desk = Agent("desk", model=ScriptedModel(["Paris.", "Oslo."]), middleware=[NoHomework()])
    chat = (await desk.run("Capital of France?")).session_id
    with pytest.raises(TurnFailed, match="No homework"):
        await desk.run("Please solve 2x = 4.", session=chat)
    assert (await desk.run("And Norway?", session=chat)).output == "Oslo."


@tool(confirm=lambda ctx, arguments: arguments["city"] == "Oakland")
def temperature(city: str) -> str:
    return f"20 degrees in {city}."


async def test_human_approval_in_a_later_process():
    def make():
        calls = [call("temperature", city="Oslo"), call("temperature", city="Oakland")]
        return Agent("weather", model=ScriptedModel(relay(calls)), tools=[temperature])

    with pytest.raises(NeedsInput):
        await make().run("Weather?")
    async with Runtime(definitions=[make()]) as runtime:
        (asked,) = await runtime.interactions()
        await runtime.respond(asked, Approve(arguments={"city": "Berkeley"}))
        result = await runtime.session(asked.root_id).wait(turn=asked.turn)
    assert result.output == (
        "20 degrees in Oslo. | "
        '[A person changed the arguments to {"city":"Berkeley"}.]\n20 degrees in Berkeley.'
    )


async def test_a_pdf_question(provider):
    provider.script["claude-sonnet-4-5"] = ["Ten."]
    write_pdf(report := Path("report.pdf"), "There are ten.")
    result = await Agent("reader", model="anthropic:claude-sonnet-4-5").run(
        "How many?", files=[report]
    )
    assert result.output == "Ten."
    assert "document" in [block["type"] for block in provider.requests[0].messages[0]["content"]]


async def test_an_image_from_a_tool():
    def photograph() -> File:
        return File(image(), media_type="image/png")

    model = ScriptedModel([call("photograph"), lambda r: r.items[-1].attachments[0].media_type])
    assert (await Agent("eye", model=model, tools=[photograph]).run("Look.")).output == "image/png"


async def test_a_forced_tool(provider):
    @tool(final=True)
    def weather(city: str) -> str:
        return f"Sunny in {city}."

    provider.script["m"] = [call("weather", city="Tokyo")]
    forced = ModelSettings(tool_choice="required")
    agent = Agent("forecaster", model="openai:m", tools=[weather], model_settings=forced)
    assert (await agent.run("Tokyo?")).output == "Sunny in Tokyo."
    assert [seen.body["tool_choice"] for seen in provider.requests] == ["required"]


class Whale(TypedDict, total=False):
    name: str
    metres: int


async def test_streamed_structured_output(provider):
    pieces = ['{"final_answer": [{"name": "Bl', 'ue", "metres": 30}, {"na', 'me": "Orca"}]}']
    stream = [step for piece in pieces for step in (chunk({"content": piece}), 0.05)]
    provider.script["m"] = [Events([*stream, chunk(finish="stop"), b"data: [DONE]\n\n"])]
    agent = Agent("whales", model="openai-chat:m", output_type=list[Whale])
    events = [event async for event in agent.stream("Two whales.")]
    partials = [event.output for event in events if isinstance(event, PartialOutput)]
    assert partials[0] == [{"name": "Bl"}] and len(partials) == 3
    assert isinstance(events[-1], Finished)
    assert (
        "".join(event.text for event in events if event.type == "delta") == "".join(pieces)[17:-1]
    )
    assert events[-1].output == partials[-1] == [{"name": "Blue", "metres": 30}, {"name": "Orca"}]


async def test_rag():
    Path("docs").mkdir()
    Path("docs/logging.md").write_text("# Logging\n\nSet LOG_LEVEL to change the level.")
    Path("docs/billing.md").write_text("# Billing\n\nInvoices are monthly.")
    model = ScriptedModel(relay(call("knowledge_search", query="logging level")))
    knowledge = {"type": "knowledge", "config": {"sources": ["docs"], "top_k": 1}}
    output = (await Agent("helper", model=model, capabilities=[knowledge]).run("Log level?")).output
    assert "LOG_LEVEL" in output and "Invoices" not in output


async def test_deep_research():
    searcher = Agent("searcher", model=ScriptedModel(lambda r: f"<{said(r)}>", usd=0.1))

    @tool(idempotent=True)
    async def dig(questions: list[str]) -> list[str]:
        return [each.output for each in await asyncio.gather(*map(searcher.run, questions))]

    model = ScriptedModel(relay(call("dig", questions=["a", "b"]), call("dig", questions=["c"])))
    result = await Agent("analyst", model=model, tools=[dig], limits=Limits(usd=1)).run("Why?")
    assert (result.output, round(result.usage.usd, 2)) == ('["<a>","<b>"] | ["<c>"]', 0.3)


def test_a_chat_app_streams_reloads_its_history_and_survives_a_restart(provider, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")
    provider.script["m"] = ["Hello, Ada.", never, lambda seen: f"You said {seen.said}."]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, address = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        argv = [
            sys.executable,
            "-m",
            "uvicorn",
            "--app-dir",
            ROOT / "examples/chat",
            "app:app",
            "--fd",
            str(fd),
        ]
        server = subprocess.Popen(argv, pass_fds=[fd])
        try:
            with httpx.Client(base_url=address, timeout=60) as browser:
                assert "<form>" in browser.get("/").text
                assert browser.post("/messages", json={"text": "Hi"}).text == "Hello, Ada."
                with browser.stream("POST", "/messages", json={"text": "Bye"}):
                    eventually(lambda: len(provider.requests) == 2)
                    server.kill()
                    server.wait()
                server = subprocess.Popen(argv, pass_fds=[fd])
                texts = [each["text"] for each in browser.get("/messages").json()]
                assert texts == ["Hi", "Hello, Ada.", "Bye", "You said ['Hi', 'Bye']."]
                browser.cookies.clear()
                browser.get("/")
                assert browser.get("/messages").json() == []
        finally:
            server.kill()
            server.wait()
