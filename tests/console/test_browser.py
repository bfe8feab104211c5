"""The console's live pages and forms, in Chromium."""

import base64
import re
import threading

from playwright.sync_api import expect
from support import console
from support.console import Trickle, define, held, press, start
from support.programs import eventually
from support.provider import never
from support.server import ok, team

from retinue.testing import call

browser, page = console.browser, console.page

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def test_a_chat_streams_keeps_text_as_text_and_reconnects(page, server, provider):
    team(server, "lead")
    gate, requested = threading.Event(), []
    markup = f"<b id=raw>raw</b> <img src=x> ![chart]({provider.url}/chart.png) [run](javascript:void(0))"
    provider.script["lead"] = [markup, Trickle(gate), "Back again."]
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"sessions/{start(server, 'team', 'Hello <i>there</i>')}")
    expect(page.locator("h1")).to_have_text("Hello <i>there</i>")
    expect(page.locator("[data-reply]")).to_contain_text("<b id=raw>raw</b> <img src=x>")
    expect(page.locator("[data-reply] .prose a")).to_have_text(["Image: chart"])
    assert page.locator("#raw, #transcript img").count() == 0

    image = {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    page.get_by_label("Attach files").set_input_files(image)
    box = page.get_by_label("Message lead")
    box.fill("Look.")
    box.press("Enter")
    expect(page.locator("#draft strong", has_text="So far").first).to_be_visible()
    expect(page.locator("#transcript img")).to_have_js_property("naturalWidth", 1)
    expect(box).to_have_value("")
    box.fill("Half typed")
    gate.set()
    expect(page.locator("[data-reply]")).to_have_count(2)
    expect(page.locator("#draft")).to_be_hidden()
    expect(box).to_be_focused()
    assert "data:image/png" in str(provider.requests[1].messages)

    server.kill()
    expect(page.locator("#offline")).to_contain_text("Reconnecting")
    server.start()
    expect(page.locator("#offline")).to_be_hidden()
    box.press("Enter")
    expect(page.locator("[data-reply]").last).to_contain_text("Back again.")
    assert provider.requests[-1].said[-1] == "Half typed"
    assert all(url.startswith(server.url) for url in requested)


def test_the_tree_grows_live_and_is_answered_steered_and_stopped(page, server, provider):
    team(server, "lead", lead=["builder", "idler"], builder=["clerk"])
    tools = {"tools": ["manage_tasks", "show_structured_output"], "confirm_before": ["spawn_idler"]}
    ok(server.api.patch("/agents/clerk", json={"tools": tools["tools"]}))
    ok(server.api.patch("/agents/lead", json=tools))
    questions = [
        {"id": "who", "label": "Who?"},
        {"id": "size", "label": "Size?", "type": "select", "options": ["S", "L"]},
        {"id": "extras", "label": "Extras?", "type": "multiselect", "options": ["a", "b", "c"]},
    ]
    form = call("show_structured_output", output_type="form", title="Order", questions=questions)
    gate = threading.Event()
    both = [call("spawn_builder", task="Build it."), call("spawn_idler", task="Idle.")]
    provider.script = {
        "lead": [held(gate, both), "All done."],
        "builder": [call("spawn_clerk", task="Take the order."), "Built."],
        "clerk": [form, "Ordered."],
        "idler": never,
    }
    id = start(server, "team", "Go.")
    page.goto(f"sessions/{id}/agents")
    expect(page.get_by_text("No children yet")).to_be_visible()
    gate.set()
    expect(page.locator("#tree a strong")).to_have_text(["builder", "clerk"])
    expect(page.locator(".ask > header strong")).to_have_count(2)

    page.goto("sessions")
    expect(page.locator("#waiting")).to_contain_text("wants to run spawn_idler, and 1 more")
    page.goto(f"sessions/{id}/agents")
    page.locator("#tree a").first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#child")).to_contain_text("Take the order.")
    expect(page.locator(".ask").first).to_contain_text("spawn_idler")
    expect(page.locator("#ask-contents a")).to_have_text(["spawn_idler", "form"])
    page.get_by_label("Message clerk").fill("Make it quick.")
    press(page, "Send")
    expect(page.get_by_label("Message clerk")).to_have_value("")
    page.get_by_role("textbox", name="Who?").fill("Ada")
    press(page, "Approve")
    expect(page.locator("#tree a strong")).to_have_text(["builder", "clerk", "idler"])
    page.get_by_label("L", exact=True).check()
    press(page, "Answer")
    expect(page.locator(".ask .error").last).to_contain_text('"extras" needs an answer')
    page.get_by_label("a", exact=True).check()
    page.get_by_label("c", exact=True).check()
    press(page, "Answer")
    expect(page.locator("#tree a").first).to_contain_text("Built.")
    told = provider.asked("clerk")[-1]
    assert all(text in told.results[0] for text in ('"Ada"', '"L"', '"a"', '"c"'))
    assert "Make it quick." in told.said[-1]
    expect(page.locator("#child").get_by_role("button", name="Stop")).to_have_count(0)

    page.set_viewport_size({"width": 375, "height": 700})
    page.locator("#child").get_by_label("Back to the whole tree").click()
    page.locator("#tree a", has_text="idler").click()
    press(page, "Stop idler")
    expect(page.locator("#child-heading")).to_contain_text("Stopped")
    eventually(lambda: len(provider.asked("lead")) == 2)
    tabs = (f"sessions/{id}{tab}" for tab in ("", "/agents", "/timeline", "/requests/1", "/logs"))
    for path in (*tabs, "sessions", "usage", "waiting", "teams/team", "agents/lead", "tokens"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path


def test_errors_conflicts_and_imports_lose_nothing(page, server):
    define(server, "agents: [{name: lead, system_prompt: Old.}]")
    page.goto("agents/lead")
    page.get_by_label("System prompt").fill("\nMine.\n")
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("Steps").fill("many")
    press(page, "Save")
    expect(page.get_by_label("Steps")).to_be_focused()
    expect(page.get_by_label("Steps")).to_have_accessible_description(
        re.compile("^Expected a whole number")
    )
    page.get_by_label("Steps").fill("7")
    ok(server.api.patch("/agents/lead", json={"system_prompt": "Theirs."}))
    press(page, "Save")
    expect(page.locator("[data-refusal]")).to_contain_text("Theirs.")
    assert ok(server.api.get("/agents/lead"))["system_prompt"] == "Theirs."
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved")
    saved = ok(server.api.get("/agents/lead"))
    assert (saved["system_prompt"], saved["limits"]["steps"]) == ("\nMine.\n", 7)

    page.goto("import")
    text = "agents:\r\n  - {name: lead, system_prompt: Café.}\r\n"
    file = {"name": "team.yaml", "mimeType": "application/yaml"}
    page.get_by_label("Read a file").set_input_files(file | {"buffer": text.encode("cp1252")})
    expect(page.get_by_role("alert")).to_contain_text("Save it as UTF-8")
    page.get_by_label("Read a file").set_input_files(file | {"buffer": text.encode("utf-16")})
    expect(page.get_by_label("YAML")).to_have_value(text.replace("\r", ""))
    press(page, "Show the difference")
    expect(page.locator("ins")).to_have_text("Café.")
    assert ok(server.api.get("/agents/lead")) == saved
    press(page, "Apply 1 change")
    expect(page.get_by_role("status")).to_contain_text("Imported")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export YAML").click()
    assert "system_prompt: Café." in download.value.path().read_text()

    press(page, "Switch theme")
    page.goto("agents/lead")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 24)")
    press(page, "Delete")
    expect(page.get_by_text("No agents yet")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_every_kind_of_definition_survives_its_form_unchanged(page, server, provider):
    define(
        server,
        """
        models:
          - {name: m, model: "openai-chat:m", api_key: sk-secret-1, headers: {X-Key: secret-2}, base_url: "URL/v1",
             price: {input: 0.25, output: 1}, cache_control: false, settings: {temperature: 0, stop: ["\\n", " x"], extra_body: {a: [1, null]}}}
        mcp_servers: [{name: s, command: python, args: [-c, "a\\n b", ""], env: {K: secret-3}, enabled: false}, {name: web, command: no-such-program}]
        environments: [{name: open, sandbox: true, network: unrestricted}, {name: shut, network: []}, {name: some, network: [example.com]}]
        vaults: [{name: v, hosts: [example.com], secrets: {Authorization: secret-4}}]
        budgets: [{name: b, per: user, period: day, usd: 2.5}]
        personas: [{name: p, tools: all, preset_dialogue: [{role: user, content: " hi "}, {role: assistant, content: ho}]}]
        agents:
          - {name: a, model: m, persona: p, tools: [shell, "missing_module:function", manage_tasks], mcp_servers: [s], vaults: [v],
             environment: open, capabilities: [memory], limits: {depth: 0, usd: 1.5}, permission_mode: read-only, confirm_before: [shell]}
          - {name: c}
          - {name: b, engine: command, command: [cat], enabled: false}
        teams: [{name: t, entry_agent: a, relations: [{from: a, to: b}, {from: a, to: c, handoff: true}], chat_enabled: false}]
        orchestrations: [{name: o, strategy: router, participants: [a], settings: {router_rules: {bill: a}, default: a}}]
        """.replace("URL", provider.url),
    )
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    ok(
        server.api.post(
            "/http-tools", json={"name": "h", "url": provider.url, "parameters": schema}
        )
    )
    for path in (
        *("models/m", "mcp-servers/s", "vaults/v", "personas/p", "agents/a", "agents/b"),
        *("environments/open", "environments/shut", "environments/some"),
        *("budgets/b", "http-tools/h", "orchestrations/o", "teams/t"),
    ):
        before = ok(server.api.get(f"/{path}"))
        page.goto(path)
        assert "secret-" not in page.content()
        press(page, "Save")
        expect(page.get_by_role("status")).to_have_text("Saved")
        assert ok(server.api.get(f"/{path}")) == before
    expect(page.locator("#member-a")).to_contain_text("shell (asks first)")
    expect(page.locator("#member-a")).to_contain_text("function")
    expect(page.locator("#member-a code", has_text="MCP")).to_have_text(["MCP: web"])

    provider.script["m"] = ["OK"]
    page.goto("models/m")
    press(page, "Test connection")
    expect(page.get_by_role("status")).to_contain_text("Connected")
    assert {"Bearer sk-secret-1", "secret-2"} <= set(provider.requests[0].headers.values())
