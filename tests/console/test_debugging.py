"""From a run that went wrong to one that went right, in Chromium."""

import re
import threading

from aiohttp import web
from playwright.sync_api import expect
from support import console
from support.console import Trickle, define, held, press, reader, start, tab
from support.programs import eventually, spawn
from support.provider import never
from support.server import ok, team

from retinue.testing import Recording, call

browser, page = console.browser, console.page

# Bodies that these providers have sent, as quoted in public bug reports.
NO_QUOTA = {
    "error": {
        "message": "You exceeded your current quota, please check your plan and billing details.",
        "type": "insufficient_quota",
        "param": None,
        "code": "insufficient_quota",
    }
}
BAD_KEY = {
    "type": "error",
    "error": {"type": "authentication_error", "message": "invalid x-api-key"},
    "request_id": "req_1",
}


def state(page):
    return page.locator("#heading .badge")


def test_a_reply_opens_its_request_and_is_forked_beside_the_old_tree(page, server, provider):
    team(server, "lead", lead=["finder"])
    define(
        server, 'models: [{name: m, model: "openai-chat:lead", price: {input: 1000, output: 0}}]'
    )
    ok(server.api.patch("/agents/lead", json={"model": "m", "system_prompt": "Be long."}))
    provider.script = {
        "lead": [call("spawn_finder", task="Find it."), "A long answer."],
        "finder": ["Found."],
        "other": ["Short."],
    }
    old = start(server, "team", "Look.")
    page.goto(f"sessions/{old}")
    reply = page.locator("[data-reply]", has_text="A long answer.")
    figures = r"openai-chat:lead\s+\d+ in\s*10 out\s*0 cached\s*\$0\.\d+\s+[\d.]+ m?s"
    expect(reply.locator("footer")).to_contain_text(re.compile(figures))
    reply.get_by_role("link", name="Request").click()
    expect(page.locator("#body")).to_contain_text("Found.")
    assert page.request.get(f"{page.url}/body").json() == provider.asked("lead")[1].body

    page.get_by_role("link", name="Fork from here").click()
    expect(page.get_by_label("System prompt")).to_have_value("Be long.")
    page.get_by_label("System prompt").fill("Be short.")
    page.get_by_label("Model").fill("nowhere:m")
    page.get_by_label("Message").fill("One word.")
    press(page, "Fork")
    expect(page.locator(".fork .error")).to_contain_text("nowhere")
    page.get_by_label("Model").fill("openai-chat:other")
    press(page, "Fork")
    expect(page.locator("#now")).to_contain_text("Short.")
    expect(page.locator("#before")).to_contain_text("A long answer.")
    expect(page.locator("#now .row .badge")).to_have_text(["Reused 1 of 2", "Reused"])
    expect(page.locator("#parting .added", has_text="Be short.")).to_be_visible()
    (sent,) = provider.asked("other")
    assert sent.system.startswith("Be short.") and sent.said == ["Look.", "One word."]
    assert ok(server.api.get("/agents/lead"))["system_prompt"] == "Be long."

    page.goto(f"sessions/{old}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download recording").click()
    assert Recording(download.value.path()) and "Found." in download.value.path().read_text()
    press(page, "Run again")
    expect(page.locator("#parting")).to_have_text("Both did the same.")
    assert len(provider.requests) == 4
    provider.script["lead"] = ["Anew.", "From a new task."]
    page.locator("#more summary").click()
    press(page, "Run afresh")
    expect(page.locator("#now")).to_contain_text("Anew.")
    tab(page, "Chat")
    page.get_by_role("link", name="Fork from here").click()
    expect(page.get_by_label("Message")).to_have_value("Look.")
    page.get_by_label("Message").fill("Listen.")
    press(page, "Fork")
    expect(page.locator("#now")).to_contain_text("From a new task.")
    assert provider.requests[-1].said == ["Listen."]


def test_failed_and_capped_runs_are_shown_found_and_resumed(page, server, provider):
    define(
        server,
        """
        agents:
          - {name: first, model: "openai-chat:first"}
          - {name: second, model: "anthropic:second"}
          - {name: busy, model: "openai-chat:busy", tools: [manage_tasks], limits: {steps: 1}}
        orchestrations: [{name: line, strategy: sequential, participants: [first, second]}]
        """,
    )
    work = call("manage_tasks", action="list")
    provider.script = {
        "first": ["One.", web.json_response(NO_QUOTA, status=429), "Paid up."],
        "second": [web.json_response(BAD_KEY, status=401), "Two."],
        "busy": [work, "Out of steps.", work, "All done."],
    }
    run = start(server, "line", "Count.")
    page.goto(f"sessions/{run}")
    expect(page.locator("#setback")).to_contain_text("invalid x-api-key")
    assert page.get_by_label("Message line").count() == 0
    page.goto(f"runs/{run}")
    press(page, "Resume")
    expect(page.locator("#output")).to_contain_text("Two.")
    assert len(provider.asked("first")) == 1

    chat, capped = start(server, "first", "Émile wants a refund"), start(server, "busy", "Work.")
    page.goto(f"sessions/{capped}")
    expect(page.get_by_label("Limit", exact=True)).to_have_value("steps")
    page.get_by_label("New value of the limit").fill("lots")
    press(page, "Resume")
    expect(page.locator("#retry-error")).to_contain_text("expected a whole number")
    page.get_by_label("New value of the limit").fill("2")
    press(page, "Resume")
    expect(page.locator("#transcript")).to_contain_text("All done.")
    expect(page.locator("#setback")).to_have_count(0)

    page.goto("sessions")
    page.get_by_label("Outcome").select_option("Went wrong")
    press(page, "Filter")
    expect(page.locator("#list a .badge")).to_have_text(["API error"])
    page.locator(f"#s{chat}").click()
    expect(state(page)).to_have_text("API error")
    expect(page.locator("#transcript")).to_contain_text("You exceeded your current quota")
    page.get_by_role("link", name="See its requests").click()
    expect(page.locator("#r1")).to_contain_text("Failed")
    warnings = []
    page.on("dialog", lambda dialog: warnings.append(dialog.message))
    press(page, "Resume")
    expect(state(page)).to_have_text("Awaiting")
    page.locator("#more summary").click()
    press(page, "Close")
    expect(state(page)).to_have_text("Closed")
    assert "never be resumed" in warnings[0]

    provider.script["first"] = lambda _: "Hello."
    given = {"target": "first", "prompt": "Hi", "id": "nightly-7"}
    named = ok(server.api.post("/operations/start-session", json=given | {"user": "ada"}))
    own = ok(server.api.post("/operations/start-session", json=given | {"user": "token:console"}))
    today = page.evaluate("new Date().toLocaleDateString('sv')")
    for label, typed, found in (
        ("Search", "émile", [chat]),
        ("Search", "REFUND wants", [chat]),
        ("Search", "nightly-7", [own["session_id"]]),
        ("User", "ada", [named["session_id"]]),
        ("First day", today, [own["session_id"], named["session_id"], capped, chat, run]),
        ("Last day", "2020-01-01", []),
    ):
        page.goto("sessions")
        page.get_by_label(label, exact=True).fill(typed)
        with page.expect_navigation():
            press(page, "Filter")
        assert page.locator("#list a").evaluate_all("all => all.map(a => a.id.slice(1))") == found


def test_a_killed_run_has_one_state_and_true_times(page, server, provider, tmp_path):
    (tmp_path / "line.yaml").write_text(
        'agents: [{name: a, model: "openai-chat:a"}, {name: b, model: "openai-chat:b"}]\n'
        "orchestrations: [{name: line, strategy: sequential, participants: [a, b]}]"
    )
    provider.script = {"a": ["One."], "b": [never, "Two."]}
    process = spawn("run", tmp_path / "line.yaml", "Count.", "--id", "count")
    eventually(lambda: provider.asked("b"))
    process.kill()
    process.wait()
    page.goto("sessions?q=count")
    expect(page.locator("#list a .badge")).to_have_text(["Suspended"])
    id = page.locator("#list a").get_attribute("id")[1:]
    page.goto("runs")
    expect(page.locator("#list a .badge")).to_have_text(["Suspended"])
    page.goto(f"runs/{id}")
    expect(state(page)).to_have_text("Suspended")
    page.goto(f"sessions/{id}/agents")
    expect(page.locator("#heading .badge, #tree .badge")).to_have_text(
        ["Suspended", "Finished", "Suspended"]
    )
    expect(page.locator("#suspension")).to_contain_text("the server's keys pay")
    writer = reader(server, server.token("sessions:read", "sessions:write"))
    shown = writer.get(f"/sessions/{id}").text
    assert f"retinue resume {id}" in shown and "Resume in this server" not in shown
    child = page.locator("#tree a").first.get_attribute("id")[1:]
    assert writer.post(f"/sessions/{child}/send", data={"text": "More."}).status_code == 409
    assert writer.post(f"/sessions/{id}/resume").status_code == 409
    assert len(provider.requests) == 2
    press(page, "Resume in this server")
    expect(state(page)).to_have_text("Finished")
    assert "moved this tree to the server" in writer.get(f"/sessions/{id}/logs").text
    expect(page.locator("#tree a").last).to_contain_text("Go on from the work of a.")
    times = page.locator("#tree a > :nth-child(3)").all_inner_texts()
    tab(page, "Timeline")
    expect(page.locator(".tiles")).to_contain_text("in which no process ran it")
    took, *of_children = page.locator("#bars a > :nth-child(3)").all_inner_texts()
    assert of_children == times
    page.goto(f"runs/{id}")
    expect(page.locator("#heading .facts")).to_contain_text(took)
    run = ok(server.api.post("/operations/get-run", json={"id": id}))
    events = ok(server.api.post("/operations/inspect", json={"id": id}))["events"]
    (down,) = (e["time"] - e["event"]["since"] for e in events if e["event"]["type"] == "resumed")
    assert abs(run["ended_at"] - run["started_at"] - down - run["duration_ms"] / 1000) < 0.002
    assert 0 < run["handoffs"][-1]["seconds"] < run["duration_ms"] / 1000


def test_a_chat_shows_what_is_queued_under_way_retried_and_handed_over(page, server, provider):
    define(
        server,
        """
        agents:
          - {name: desk, model: "openai-chat:desk"}
          - {name: expert, model: "openai-chat:expert"}
        teams: [{name: team, entry_agent: desk, relations: [{from: desk, to: expert, handoff: true}]}]
        """,
    )
    gate, retried = threading.Event(), threading.Event()

    def limited(seconds):
        body = {"error": {"message": "Slow down."}}
        return web.json_response(body, status=429, headers={"Retry-After": seconds})

    provider.script = {
        "desk": [Trickle(gate), call("hand_off_to_expert")],
        "expert": [limited("0.1"), held(retried, "Solved."), limited("50")],
    }
    page.goto(f"sessions/{start(server, 'team', 'Help.')}")
    expect(page.locator("#draft")).to_contain_text("So far So far")
    page.reload()
    expect(page.locator("#draft")).to_contain_text("In the beginning, So far")

    box = page.get_by_label("Message desk")
    box.fill("It is urgent.")
    tab(page, "Logs")
    tab(page, "Chat")
    expect(box).to_have_value("It is urgent.")
    file = {"name": "notes é.txt", "mimeType": "text/plain", "buffer": b"<b>Notes</b>"}
    page.get_by_label("Attach files").set_input_files(file)
    box.press("Enter")
    expect(page.locator(".queued.from-user")).to_contain_text("It is urgent.")
    gate.set()
    expect(page.locator("#transcript .notice")).to_contain_text("Slow down. Trying again in 0.1")
    expect(state(page)).to_have_text("Retrying")
    retried.set()
    expect(page.locator("#transcript")).to_contain_text("Solved.")
    expect(page.locator(".from-user", has_text="It is urgent.")).to_have_count(1)
    expect(page.locator(".tool summary", has_text="Handoff")).to_contain_text("desk → expert")
    with page.expect_download() as download:
        page.get_by_role("link", name=file["name"]).click()
    assert download.value.suggested_filename == file["name"]
    assert download.value.path().read_bytes() == file["buffer"]
    page.reload()
    expect(page.get_by_label("Message expert")).to_have_value("")
    page.get_by_label("Message expert").fill("Thanks.")
    press(page, "Send")
    expect(state(page)).to_have_text("Retrying")
    expect(page.locator("#outage")).to_contain_text("Waiting for the provider")
