"""What a person approves and merges is what they saw, in Chromium."""

import json

import pytest
from playwright.sync_api import expect
from support import console
from support.console import define, press, start
from support.programs import eventually
from support.scripts import git, repository
from support.server import ok

from retinue.testing import call

browser, page = console.browser, console.page


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path, {"query.sql": "-- old\nSELECT 1;\n"})


def pending(server):
    return ok(server.api.post("/operations/list-pending", json={}))


def test_an_answered_card_keeps_its_place_and_a_new_one_takes_no_click(
    page, server, provider, repo
):
    define(server, 'agents: [{name: clerk, model: "openai-chat:clerk", tools: [shell]}]')
    provider.script["clerk"] = lambda seen: (
        "Done." if seen.results else call("shell", command=seen.task)
    )
    small = start(server, "clerk", "touch refund-20")
    eventually(lambda: pending(server))
    start(server, "clerk", "touch refund-900")
    page.goto("waiting")
    expect(page.locator(".command")).to_have_text(["touch refund-20", "touch refund-900"])
    places = [card.bounding_box() for card in page.locator(".ask").all()]
    page.get_by_role("button", name="Approve", exact=True).first.hover()
    answer = {"id": pending(server)[0]["interaction_id"], "answer": {"decision": "reject"}}
    ok(server.api.post("/operations/respond", json=answer))
    expect(page.locator(".ask").first).to_contain_text("Denied")
    assert [card.bounding_box() for card in page.locator(".ask").all()] == places
    page.mouse.down()
    page.mouse.up()

    page.get_by_role("button", name="Clear the answered").press("Enter")
    expect(page.locator(".command")).to_have_text(["touch refund-900"])
    expect(page.locator(".ask")).to_be_focused()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".ask .error")).to_contain_text("just come under your pointer")
    assert len(pending(server)) == 1
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    eventually((repo / "refund-900").exists)
    assert not (repo / "refund-20").exists()
    page.goto(f"sessions/{small}")
    expect(page.locator(".tool summary .badge")).to_have_text("Denied")


def test_an_edit_shows_its_diff_and_a_command_is_edited_or_always_allowed(
    page, server, provider, repo
):
    define(
        server, 'agents: [{name: coder, model: "openai-chat:coder", tools: [shell, write_file]}]'
    )
    provider.script["coder"] = [
        call("write_file", path="query.sql", content="-- <b>new</b>\nSELECT 1;\n"),
        call("shell", command="touch wrong"),
        *[call("shell", command="touch again")] * 2,
        "Done.",
    ]
    page.goto(f"sessions/{start(server, 'coder', 'Go.')}")
    expect(page.locator(".ask .removed")).to_have_text("--- old")
    expect(page.locator(".ask .added")).to_have_text("+-- <b>new</b>")
    press(page, "Approve")

    card = page.locator(".ask", has_text="touch wrong")
    card.get_by_text("Edit the arguments").click()
    expect(card.get_by_role("button", name="Approve", exact=True)).to_be_hidden()
    card.get_by_label("Arguments, as JSON").fill('{"command": 5}')
    press(page, "Approve as edited")
    expect(card.locator(".error")).to_contain_text("cannot take that")
    card.get_by_label("Arguments, as JSON").fill(json.dumps({"command": "touch right"}))
    press(page, "Approve as edited")

    card = page.locator(".ask", has_text="touch again")
    expect(card).to_contain_text("Always allows shell(touch")
    card.get_by_role("button", name="Always allow").press("Enter")
    expect(page.locator("#transcript")).to_contain_text("Done.")
    expect(page.get_by_label("Message coder")).to_be_focused()
    assert (repo / "right").exists() and not (repo / "wrong").exists()


def test_a_worktree_childs_changes_are_merged_as_they_were_read(page, server, provider, repo):
    define(
        server,
        """
        agents:
          - {name: lead, model: "openai-chat:lead", permission_mode: unrestricted}
          - {name: coder, model: "openai-chat:coder", tools: [shell], isolation: worktree}
        teams: [{name: team, entry_agent: lead, relations: [{from: lead, to: coder}]}]
        """,
    )
    provider.script = {
        "lead": [call("spawn_coder", task="Add it."), "Added."],
        "coder": [call("shell", command="echo 'SELECT 2;' >> query.sql"), "Done."],
    }
    page.goto(f"sessions/{start(server, 'team', 'Go.')}/agents")
    expect(page.locator("#heading .badge")).to_have_text("Awaiting")
    page.locator("#tree a").click()
    expect(page.locator("#child [data-ended]")).to_contain_text("Changes are on branch")
    assert page.locator("#transcript").inner_text().count("Done.") == 1
    page.locator("#child").get_by_role("link", name="Changes").click()
    expect(page.locator("#patch .added")).to_have_text("+SELECT 2;")

    id = page.url.split("/")[-2]
    worktree = ok(server.api.post("/operations/get-changes", json={"id": id}))["worktree"]
    with open(f"{worktree}/query.sql", "a") as file:
        file.write("SELECT 3;\n")
    git(worktree, "commit", "-qam", "More")
    press(page, "Merge")
    expect(page.locator("#merge-report")).to_contain_text("not those you saw")
    with page.expect_navigation():
        page.get_by_role("link", name="Reload the changes").click()
    expect(page.locator("#patch .added")).to_have_count(2)
    page.get_by_label("Check").fill("echo broken; false")
    press(page, "Merge")
    expect(page.locator("#merge-report")).to_contain_text("the check failed")
    assert "SELECT 2" not in (repo / "query.sql").read_text()
    page.get_by_label("Check").fill("grep -q 2 query.sql")
    page.get_by_label("Commit message").fill(message := 'Add "2" & <3> to $QUERY, née 1')
    press(page, "Merge")
    expect(page.locator("#merge-report")).to_contain_text("Merged into")
    expect(page.locator("#branch .badge")).to_have_text("Merged")
    assert (repo / "query.sql").read_text().endswith("SELECT 2;\nSELECT 3;\n")
    assert git(repo, "log", "-1", "--format=%s").strip() == message
