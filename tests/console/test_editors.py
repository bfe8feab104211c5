"""Forms act once, on what is typed, and lose nothing, in Chromium."""

import sys
from contextlib import contextmanager

from playwright.sync_api import expect
from support import console
from support.console import define, link, press
from support.server import ok

browser, page = console.browser, console.page


def twice(page, name):
    """Two submissions before any answer, as from a held Enter key."""
    page.get_by_role("button", name=name, exact=True).evaluate("b => (b.click(), b.click())")


def saved(page):
    expect(page.get_by_role("status")).to_have_text("Saved")


def test_each_form_acts_once(page, server, provider):
    provider.script["a"] = lambda _: "Hi."
    page.goto("agents/+")
    page.get_by_label("Name", exact=True).fill("a")
    page.get_by_label("Model", exact=True).fill("openai-chat:a")
    page.route("**/agents/+", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    twice(page, "Save")
    saved(page)
    expect(page.get_by_role("status")).to_be_focused()
    other = page.request.post("agents/+", form={"name": "a"}, headers={"X-Console": "1"})
    assert "is taken" in other.text()
    page.get_by_label("Description").fill("New")
    expect(page.get_by_text("Saved", exact=True)).to_have_count(0)
    expect(page.get_by_text("Unsaved changes")).to_be_visible()

    page.goto("sessions/new")
    page.get_by_label("Task").fill("Go.")
    page.route("**/console/sessions", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    twice(page, "Start")
    expect(page.locator("#transcript")).to_contain_text("Hi.")
    assert len(ok(server.api.get("/sessions"))) == len(provider.requests) == 1
    page.goto("sessions/new")
    page.get_by_label("Task").fill("Again.")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message a")).to_be_focused()

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto("tokens")
    page.get_by_label("Name", exact=True).fill("bot")
    page.get_by_label("Talk to saved agents").check()
    twice(page, "Create token")
    expect(page.get_by_role("status")).to_be_focused()
    press(page, "Create token")  # a slow second click, on the emptied form
    expect(page.get_by_role("alert")).to_contain_text("Choose at least one scope")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    token = page.evaluate("navigator.clipboard.readText()")
    page.reload()
    assert token not in page.content() and ok(server.client(token).get("/sessions")) == []
    assert [each["name"] for each in ok(server.api.get("/tokens"))].count("bot") == 1


def test_typed_secrets_are_used_and_stored_ones_are_kept(page, server, provider):
    model = {"name": "m", "model": "openai-chat:m", "api_key": "sk-old-secret"}
    model |= {"base_url": f"{provider.url}/v1", "headers": {"X-Old": "header-secret"}}
    ok(server.api.post("/models", json=model))
    ok(
        server.api.post(
            "/vaults", json={"name": "v", "hosts": ["a.test"], "secrets": {"A": "s3cret"}}
        )
    )
    provider.script["m"] = lambda _: "OK"

    def sent():
        press(page, "Test connection")
        expect(page.locator("#verdict")).to_contain_text("Connected")
        return provider.requests[-1].headers

    page.goto("models/m")
    expect(page.locator("#about-test")).to_contain_text("Reply with OK")
    page.get_by_label("API key").press_sequentially("sk-new-secret")
    assert sent()["Authorization"] == "Bearer sk-new-secret"
    assert ok(server.api.get("/models/m"))["version"] == 1
    page.get_by_text("More", exact=True).click()
    page.locator("[name='headers.key']").fill("X-New")
    expect(page.locator("#verdict")).to_be_empty()
    page.get_by_label("Retries").fill("some")
    with page.expect_response("**/models/m") as refusal:
        press(page, "Save")
    expect(page.get_by_label("Retries")).to_be_focused()
    assert "-secret" not in refusal.value.text() + page.evaluate("JSON.stringify(sessionStorage)")
    page.get_by_label("Retries").fill("")
    press(page, "Save")
    saved(page)
    headers = sent()
    assert (headers["Authorization"], headers["X-New"]) == ("Bearer sk-new-secret", "header-secret")
    assert "X-Old" not in headers

    page.get_by_text("Duplicate").click()
    press(page, "Save a copy")
    expect(page.locator("h1")).to_have_text("m-copy")
    assert sent()["Authorization"] == "Bearer sk-new-secret"
    page.get_by_label("Remove the stored key").check()
    press(page, "Save")
    expect(page.get_by_label("Remove the stored key")).to_have_count(0)
    page.goto("models")
    page.get_by_label("Search").fill("COPY chat")
    press(page, "Search")
    expect(page.locator("td strong")).to_have_text(["m-copy"])

    page.goto("vaults/v")
    page.locator("[name='secrets.key']").fill("B")
    press(page, "Save")
    saved(page)  # with no warning that the secret is missing
    assert list(ok(server.api.get("/vaults/v"))["secrets"]) == ["B"]


@contextmanager
def saving(page, address, method="POST"):
    """Press Save, and hold up that request until the block ends."""
    held = []

    def hold(route):
        held.append(route) if route.request.method == method else route.continue_()

    page.route(address, hold)
    press(page, "Save")
    while not held:
        page.wait_for_timeout(10)
    yield
    held[0].continue_()
    page.unroute(address)


def test_what_is_typed_during_a_save_is_kept(page, server):
    page.goto("personas/+")
    prompt = page.get_by_label("System prompt")
    page.get_by_label("Name", exact=True).fill("p")
    prompt.fill("One.")
    with saving(page, "**/personas/+"):
        prompt.fill("One. Two.")
    expect(page.locator("h1")).to_have_text("p")
    page.keyboard.type(" Three.")
    expect(prompt).to_have_value("One. Two. Three.")
    expect(page.get_by_text("Unsaved changes")).to_be_visible()
    assert ok(server.api.get("/personas/p"))["system_prompt"] == "One."

    with saving(page, "**/personas/p?saved=1", "GET"):
        press(page, "Add a row")
        page.get_by_label("Content").fill("Hello.")
    expect(page.locator(".crumbs")).to_contain_text("version 2")
    page.reload()
    expect(page.get_by_label("Content")).to_have_value("Hello.")

    vault = {"name": "v", "hosts": ["a.test"], "secrets": {"A": "s3cret"}}
    ok(server.api.post("/vaults", json=vault))
    page.goto("vaults/v")
    page.locator("[name='secrets.key']").fill("B")
    with saving(page, "**/vaults/v"):
        page.locator("[name='secrets.key']").fill("C")
    expect(page.locator(".crumbs")).to_contain_text("version 2")
    press(page, "Save")
    saved(page)  # with no clash, and no warning that the secret is missing
    assert list(ok(server.api.get("/vaults/v"))["secrets"]) == ["C"]


def test_text_outlasts_other_editors_a_reload_and_an_ended_sign_in(page, server):
    define(server, "personas: [{name: p, system_prompt: Old.}]")
    page.goto("personas/p")
    page.get_by_label("System prompt").fill("Mine.")
    press(page, "Add a row")
    page.get_by_label("Content").fill("Hello.")
    ok(server.api.patch("/personas/p", json={"description": "Theirs."}))
    (own,) = (t for t in ok(server.api.get("/tokens")) if t["name"] == "console sign-in")
    ok(server.api.delete(f"/tokens/{own['id']}"))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    page.goto(link(server))
    page.goto("personas/p")
    expect(page.get_by_label("Content")).to_have_value("Hello.")
    press(page, "Save")
    saved(page)
    persona = ok(server.api.get("/personas/p"))
    assert (persona["system_prompt"], persona["description"]) == ("Mine.", "Theirs.")
    page.get_by_label("System prompt").fill("Second thoughts.")
    press(page, "Discard")
    expect(page.get_by_label("System prompt")).to_have_value("Mine.")

    page.goto("import")
    page.get_by_label("YAML").fill("personas: [{name: old}]")
    press(page, "Show the difference")
    expect(page.locator("#difference")).to_contain_text("old")
    page.get_by_label("YAML").fill("personas: [{name: new}]")
    expect(page.locator("#difference")).to_have_count(0)
    press(page, "Show the difference")
    press(page, "Apply 1 change")
    expect(page.get_by_role("status")).to_contain_text("Imported")
    assert [each["name"] for each in ok(server.api.get("/personas"))] == ["new", "p"]


def test_teams_and_strategies_say_what_their_settings_mean(page, server):
    define(
        server,
        """
        agents: [{name: a}, {name: b}, {name: c}, {name: d}]
        teams: [{name: t, entry_agent: a, relations: [{from: a, to: b}, {from: b, to: c}]}]
        orchestrations: [{name: o, strategy: debate, participants: [b, d], settings: {rounds: 3}}]
        """,
    )
    page.set_viewport_size({"width": 1100, "height": 500})
    page.goto("teams/t")
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    press(page, "Disable b")
    expect(page.locator("#member-c")).to_contain_text("Unreachable")
    assert questions == ["This also disables b in o. Go on?"]
    press(page, "Add a row")
    page.get_by_label("From", exact=True).last.select_option("c")
    page.get_by_label("To", exact=True).last.select_option("a")
    page.evaluate("scrollTo(0, 0)")
    press(page, "Save")
    expect(page.locator("[data-refusal]")).to_contain_text("cycle")
    expect(page.locator("[data-refusal]")).to_be_in_viewport()

    page.goto("orchestrations/o")
    expect(page.locator(".stages")).to_contain_text("3 rounds")
    expect(page.get_by_label("Router agent")).to_be_hidden()
    page.get_by_label("Strategy").select_option("router")
    expect(page.get_by_label("Rounds")).to_be_hidden()
    expect(page.locator(".stages")).to_contain_text("never chosen")
    press(page, "Save")
    expect(page.locator("[data-refusal]")).to_contain_text("can never choose")
    page.get_by_role("group", name="Router rules").get_by_role("button", name="Add a row").click()
    page.get_by_label("Words in the task").fill("bill")
    expect(page.locator("[data-preview]")).to_contain_text('Row 1 needs a choice for "Goes to"')
    page.get_by_label("Goes to").select_option("d")
    expect(page.locator(".stages")).to_contain_text("“bill”")
    press(page, "Save")
    saved(page)
    settings = ok(server.api.get("/orchestrations/o"))["settings"]
    assert (settings["router_rules"], settings.get("rounds", 1)) == ({"bill": "d"}, 1)


def test_two_people_change_the_relations_of_a_team_with_many_agents(page, server):
    def relations(*targets):
        return [{"source": "a0", "target": each} for each in targets]

    define(server, f"agents: {[{'name': f'a{n}'} for n in range(40)]}")
    team = {"name": "t", "entry_agent": "a0", "relations": relations("a1", "a2", "a3")}
    ok(server.api.post("/teams", json=team))
    page.goto("teams/t")
    first = page.get_by_label("To", exact=True).first
    expect(first.locator("option")).to_have_text(["a1"])
    first.press("ArrowDown")
    page.reload()
    expect(first).to_have_value("a10")
    ok(server.api.patch("/teams/t", json={"relations": relations("a1", "a2", "a4")}))
    press(page, "Save")
    saved(page)
    merged = ok(server.api.get("/teams/t"))["relations"]
    assert [each["target"] for each in merged] == ["a2", "a4", "a10"]


def test_a_third_party_mcp_server_is_tested_before_it_is_saved(page, server):
    page.goto("mcp-servers/+")
    press(page, "Test connection")
    expect(page.locator("#verdict")).to_contain_text("Not tested")
    page.get_by_label("Command").fill(f"{sys.executable} -mmcp_server_time")
    press(page, "Test connection")
    expect(page.locator("#verdict")).to_contain_text("No connection. The MCP server is not")
    expect(page.locator("#verdict")).to_contain_text("list its arguments apart")
    held = []
    page.route("**/verify", lambda route: held.append(route), times=1)
    with page.expect_request("**/verify"):
        press(page, "Test connection")
    page.get_by_label("Command").fill(sys.executable)
    page.get_by_role("group", name="Arguments").get_by_role("button", name="Add a row").click()
    page.get_by_role("textbox", name="Arguments").fill("-mmcp_server_time")
    held[0].continue_()
    expect(page.locator("#verdict")).to_contain_text("changed during the test")
    press(page, "Test connection")
    expect(page.locator("#verdict dt")).to_have_text(["get_current_time", "convert_time"])
    assert ok(server.api.get("/mcp-servers")) == []
