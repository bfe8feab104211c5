"""Large trees, trees that others run, and what they cost, in Chromium."""

import threading

import pytest
from playwright.sync_api import expect
from support import console
from support.batch_provider import BatchProvider
from support.console import Trickle, define, press, start, tab
from support.programs import eventually, retinue
from support.provider import Events, messages_events, never
from support.server import Server, ok, team
from support.workers import Workers

from retinue.testing import call

browser, page = console.browser, console.page

PROGRAM = """
from retinue import Agent, workflow
from retinue.testing import ScriptedModel

def check(request):
    return "word " * (5000 if "item 317." in request.items[0].text else 1)

worker = Agent("worker", model=ScriptedModel(check))

@workflow
async def part(ctx, task):
    await ctx.map(worker, ["Look at Émile's file.", "Look at the rest."])
    return "Looked."

@workflow
async def sweep(ctx, task):
    await ctx.run(part, "Prepare.")
    await ctx.map(worker, [f"Check item {number}." for number in range(500)])
    return "Done."
"""


@pytest.fixture
def provider(monkeypatch):
    with BatchProvider() as running:
        for name, value in running.environ.items():
            monkeypatch.setenv(name, value)
        yield running


def test_a_large_tree_is_sorted_searched_folded_and_zoomed(page, server, tmp_path):
    (tmp_path / "big.py").write_text(PROGRAM)
    retinue("run", "big:sweep", "Check.", "--id", "big")
    page.goto("sessions/big/agents")
    rows = page.locator("#tree a")
    expect(rows).to_have_count(503)
    page.get_by_role("link", name="Cost", exact=True).click()
    expect(rows.first).to_contain_text("Check item 317.")
    page.get_by_label("Search the tree").press_sequentially("émile")
    expect(rows).to_contain_text(["Prepare.", "Émile's file"])
    expect(rows).to_have_count(2)
    page.get_by_label("Search the tree").fill("look")
    expect(rows).to_have_count(3)
    rows.first.press("ArrowLeft")
    expect(rows).to_have_count(1)
    rows.first.locator(".twisty").click()
    expect(rows).to_have_count(3)
    rows.last.press("Enter")
    expect(page.locator("#child")).to_be_visible()
    expect(rows.last).to_be_focused()
    expect(rows).to_have_count(3)
    page.get_by_label("State").select_option("Went wrong")
    expect(page.locator("#tree")).to_contain_text("No child matches")
    page.goto("sessions/big/agents?folded=1")
    expect(rows).to_have_count(501)

    tab(page, "Timeline")
    bars = page.locator("#bars")
    whole = float(bars.get_attribute("data-seconds"))
    page.get_by_role("link", name="Zoom in").click()
    expect(page.get_by_role("link", name="Whole")).to_be_visible()
    assert float(bars.get_attribute("data-seconds")) == pytest.approx(whole / 2, abs=1e-5)
    box, before = bars.locator("svg").first.bounding_box(), bars.get_attribute("data-start")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 5)
    page.mouse.up()
    expect(bars).not_to_have_attribute("data-start", before)
    assert float(bars.get_attribute("data-start")) == pytest.approx(whole / 2, rel=0.02)
    assert float(bars.get_attribute("data-seconds")) == pytest.approx(whole / 8, rel=0.05)
    page.get_by_role("link", name="Cost the most").click()
    expect(page.locator("#child")).to_contain_text("Check item 317.")

    retinue("run", "big:sweep", "Check.", "--id", "again", "--reuse", "big")
    assert "Both did the same" not in page.request.get("sessions/again/compare").text()
    page.goto("sessions/again/compare")
    expect(page.locator("#parting")).to_have_text("Both did the same.")
    seq = page.locator("main").get_attribute("data-seq")
    unchanged = page.request.get(f"sessions/again/compare?since={seq}")
    assert 'id="compare" data-same' in unchanged.text()


def test_a_reply_with_very_many_calls_shows_the_first(page, server, provider):
    define(server, 'agents: [{name: busy, model: "openai-chat:m", tools: [manage_tasks]}]')
    provider.script["m"] = [[call("manage_tasks", action="list")] * 120, "Listed."]
    page.goto("sessions/new?target=busy")
    expect(page.get_by_label("Task")).to_be_focused()
    page.keyboard.type("List.\n")
    expect(page.locator("#transcript")).to_contain_text("Listed.")
    expect(page.locator(".tool")).to_have_count(100)
    page.get_by_role("link", name="Show all 120 calls").click()
    expect(page.locator(".tool")).to_have_count(120)


def test_a_web_search_shows_its_sources_as_links(page, server, provider):
    define(server, 'agents: [{name: finder, model: "anthropic:m", tools: [web_search]}]')
    source = {"url": "https://example.com/a", "title": "<b>Tides</b>"}
    block = ({"type": "text", "text": ""}, [{"type": "citations_delta", "citation": source}])
    found = Events(list(messages_events("Found.", [], 1, [block])))
    provider.script["m"] = [call("web_search", query="tides"), found, "The moon."]
    page.goto(f"sessions/{start(server, 'finder', 'Why?')}")
    expect(page.locator("#transcript")).to_contain_text("The moon.")
    page.locator(".tool summary", has_text="web_search").click()
    expect(page.locator(".tool li")).to_have_text("<b>Tides</b> https://example.com/a")
    expect(page.locator(".tool li a")).to_have_attribute("href", source["url"])


def test_usage_adds_up_and_batches_and_sources_show(page, server, provider, tmp_path):
    (tmp_path / "refunds.md").write_text("Refunds take five days.")
    (tmp_path / "team.yaml").write_text(
        """
        models: [{name: m, model: "openai-chat:m", price: {input: 1000, output: 1000}}]
        agents:
          - {name: desk, model: m, capabilities: [{type: knowledge, config: {sources: [refunds.md]}}]}
          - {name: bulk, model: m}
        budgets: [{name: monthly, per: user, period: month, usd: 500}]
        """
    )
    retinue("apply", "team.yaml")
    provider.script["m"] = [call("knowledge_search", query="refunds"), "Five days.", "Sorted."]
    page.goto(f"sessions/{start(server, 'desk', 'How long?')}")
    expect(page.locator("#transcript .chips")).to_contain_text("refunds.md")
    expect(page.locator("#transcript")).to_contain_text("Five days.")

    provider.holds = True
    given = {"target": "bulk", "prompt": "Sort.", "user": "ada", "batch": True}
    id = ok(server.api.post("/operations/start-session", json=given))["session_id"]
    page.goto(f"sessions/{id}")
    expect(page.get_by_text("Waiting for a batch")).to_be_visible()
    provider.holds = False
    expect(page.locator("[data-reply] .badge")).to_have_text("Batch")
    expect(page.locator("[data-reply] footer")).not_to_contain_text(" ms")

    total = ok(server.api.post("/operations/get-usage", json={}))["total"]
    page.goto("usage")
    shown = page.locator("#totals strong").first.inner_text()
    assert float(shown.removeprefix("$")) == pytest.approx(total["usd"], abs=0.006)
    expect(page.locator("#totals")).to_contain_text(f"batches ${total['saved_by_batch']:.3f}")
    expect(page.locator("#chart rect")).to_have_count(2)
    expect(page.locator("#groups a")).to_have_text(["desk", "bulk"])
    expect(page.locator("#budgets tr", has_text="ada")).to_contain_text("of $500.00")
    page.get_by_role("link", name="By user").click()
    page.locator("#groups").get_by_role("link", name="ada").click()
    expect(page.locator("#list a")).to_have_id(f"s{id}")


class TestOnWorkers:
    @pytest.fixture
    def server(self, postgres, provider, monkeypatch):
        monkeypatch.setenv("RETINUE_DATABASE_URL", postgres.new_database())
        with Server("--no-worker") as running:
            yield running

    def test_a_tree_streams_is_approved_and_is_run_again(self, page, server, provider, tmp_path):
        team(server, "lead", lead=["helper"])
        ok(server.api.patch("/agents/lead", json={"confirm_before": ["spawn_helper"]}))
        gate = threading.Event()
        provider.script = {
            "lead": [call("spawn_helper", task="Help."), "All done."],
            "helper": [Trickle(gate)],
        }
        page.goto(f"sessions/{start(server, 'team', 'Go.')}/agents")
        expect(page.locator("#stalled")).to_contain_text("retinue worker")
        with Workers(tmp_path) as workers:
            workers.start()
            press(page, "Approve")
            page.locator("#tree a").click()
            expect(page.locator("#draft")).to_contain_text("So far So far")
            page.reload()
            expect(page.locator("#draft")).to_contain_text("In the beginning, So far")
            gate.set()
            expect(page.locator("#tree .badge")).to_have_text("Finished")
            press(page, "Run again")
            expect(page.locator("#parting")).to_have_text("Both did the same.")
            assert len(provider.requests) == 3
            page.goto("sessions?outcome=result&q=GO")
            expect(page.locator("#list a")).to_have_count(2)

    def test_the_wait_for_a_lost_worker_is_on_the_timeline(
        self, page, server, provider, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("RETINUE_TAKEOVER_SECONDS", "2")
        team(server, "lead")
        provider.script = {"lead": [never, "Back."]}
        with Workers(tmp_path) as workers:
            (first,) = workers.start()
            page.goto(f"sessions/{start(server, 'team', 'Go.')}")
            eventually(lambda: provider.requests)
            first.kill()
            workers.start()
            expect(page.locator("#transcript")).to_contain_text("Back.")
        expect(page.locator("#transcript .notice")).to_contain_text("no process ran it")
        tab(page, "Timeline")
        expect(page.locator(".legend")).to_contain_text("Waiting for a lost worker")
        expect(page.locator("#bars path.key-lost")).to_be_visible()
        assert float(page.locator("#bars").get_attribute("data-seconds")) > 1
