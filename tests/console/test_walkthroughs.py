"""Walk-throughs in a browser, from nothing configured to a team that delegates."""

from aiohttp import web
from playwright.sync_api import expect
from support import console
from support.console import define, press
from support.provider import KEY
from support.server import ok

from retinue.testing import call

browser, page = console.browser, console.page


def test_a_first_visit_leads_to_a_working_team_in_three_steps(page, server, provider):
    refusal = web.json_response({"error": {"message": "Incorrect key."}}, status=401)
    research = call("spawn_researcher", task="Why?")
    provider.script["m"] = [refusal, "OK", research, "Scattering.", "Light *scatters*."]
    page.get_by_label("Provider").select_option("openai-chat")
    page.get_by_label("Model", exact=True).fill("m")
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("Base URL").fill(f"{provider.url}/v1")
    page.get_by_role("button", name="Test and save").dblclick()
    expect(page.get_by_role("alert")).to_contain_text("Incorrect key")
    assert (len(provider.requests), ok(server.api.get("/models"))) == (1, [])
    assert KEY not in page.content() and page.locator(".done").count() == 0
    press(page, "Test and save")
    press(page, "Create this team")
    page.get_by_label("Task").fill("Why is the sky blue?")
    page.keyboard.press("Enter")
    expect(page.locator(".prose em")).to_have_text("scatters")
    page.get_by_label("Session", exact=True).get_by_role("link", name="Agents").click()
    expect(page.locator("#tree a")).to_contain_text("researcher")


def test_a_sub_agent_with_a_persona_is_added_enabled_and_seen_at_work(page, server, provider):
    define(
        server,
        """
        agents: [{name: main, model: "openai-chat:main", tools: [manage_tasks]}]
        teams: [{name: desk, entry_agent: main, delegation: false, background: false}]
        """,
    )
    page.goto("personas")
    page.get_by_role("link", name="New persona").click()
    page.get_by_label("Name").fill("researching")
    page.get_by_label("System prompt").fill("Verify every source.")
    press(page, "Add a row")
    page.get_by_label("Content").fill("Be brief.")
    page.get_by_label("manage_tasks").check()
    expect(page.locator("[data-preview]")).to_contain_text("Verify every source.")
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved")

    page.goto("teams/desk")
    page.get_by_text("Add a sub-agent").click()
    card = page.locator("#add-member")
    card.get_by_label("Name").fill("Research Assistant")
    card.get_by_label("Persona").select_option("researching")
    expect(card.get_by_text("Verify every source.")).to_be_visible()
    card.get_by_label("Description").fill("Researches and verifies information.")
    press(page, "Add to the team")
    expect(card.locator("#member-name-notes")).to_contain_text("not a valid name")
    card.get_by_label("Name").fill("research_assistant")
    press(page, "Add to the team")
    tools = page.locator("#member-main code")
    expect(page.locator("#member-research_assistant code")).to_have_text(["manage_tasks"])
    expect(tools).to_have_text(["manage_tasks"])

    page.get_by_label("Enable delegation").check()
    page.get_by_label("Tool prefix").select_option("transfer_to")
    press(page, "Save")
    expect(tools).to_have_text(["transfer_to_research_assistant", "manage_tasks"])
    page.get_by_label("Deduplicate tools").check()
    press(page, "Save")
    expect(tools).to_have_text(["transfer_to_research_assistant"])

    transfer = call("transfer_to_research_assistant", task="Compare A and B.")
    provider.script["main"] = [transfer, "A is better.", "Choose A."]
    page.get_by_role("link", name="Chat").click()
    page.get_by_label("Task").fill("Ask the research assistant to compare these two options.")
    press(page, "Start")
    expect(page.locator("#transcript")).to_contain_text("Choose A.")
    page.locator(".tool summary", has_text="transfer_to_research_assistant").click()
    expect(page.get_by_text("A is better.")).to_be_visible()
    parent, child, _ = provider.requests
    assert parent.tools == ["transfer_to_research_assistant"]
    assert "Verify every source." in child.system
    assert (child.said, child.tools) == (["Be brief.", "Compare A and B."], ["manage_tasks"])
    page.goto("logs")
    expect(page.locator("#log")).to_contain_text("Calls transfer_to_research_assistant.")

    page.goto("teams/desk")
    press(page, "Disable research_assistant")
    expect(tools).to_have_text(["manage_tasks"])
