"""A coding agent and its own subagent, in Chromium."""

from pathlib import Path

from playwright.sync_api import expect
from support import console
from support.coding import shell, subagent
from support.console import define, press, start
from support.server import Server


def test_a_subagent_is_read_and_its_command_approved(models, tmp_path_factory):
    models.script = {
        "go": [*subagent("claude", "leaf"), "all done"],
        "leaf": [shell("claude", "touch made"), "leaf done"],
    }
    with Server() as server, console.chromium(tmp_path_factory.mktemp("chromium")) as browser:
        define(server, "agents: [{name: coder, engine: claude}]")
        page = browser.new_page(base_url=f"{server.url}/console/")
        page.set_default_timeout(60_000)
        page.goto(console.link(server))
        page.goto(f"sessions/{start(server, 'coder', '@@go')}/agents")
        page.locator("#tree a").click()
        expect(page.locator("#child-heading")).to_contain_text("claude")
        expect(page.locator(".ask .command")).to_have_text("touch made")
        press(page, "Approve")
        expect(page.locator("#child")).to_contain_text("leaf done")
        expect(page.locator("#child .tool summary", has_text="Bash")).to_contain_text("touch made")
        expect(page.locator("#heading .badge")).to_have_text("Awaiting")
        assert Path("made").exists()
        assert page.get_by_role("link", name="Request").count() == 0
        assert page.locator("#send").count() == 0
