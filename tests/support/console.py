"""The console in a real Chromium. A test module takes the fixtures `browser` and `page`."""

import asyncio
import os
import re
import shutil
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from support.programs import need
from support.provider import Events, chat_events
from support.server import ok

expect.set_options(timeout=60_000)


@contextmanager
def chromium(home):
    """It can resolve no name, so it reaches nothing but the loopback address."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=need(shutil.which("chromium"), "chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
            env={"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
        )


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as running:
        yield running


def link(server):
    return re.findall(r"Console: (\S+)", server.log)[-1]


@pytest.fixture
def page(browser, server):
    """Signed in by the printed link. A script error or a breach of the policy fails the test."""
    faults = []
    with browser.new_context(base_url=f"{server.url}/console/") as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(link(server))
        yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def reader(server, token=None):
    """A plain HTTP client, whose paths are under /console."""
    client = server.client(token or server.admin_token)
    client.base_url = httpx.URL(f"{server.url}/console")
    return client


def start(server, target, text, token=None):
    """The id of a new session."""
    response = reader(server, token).post("/sessions", data={"target": target, "text": text})
    assert response.status_code == 303, response.text
    return response.headers["location"].rpartition("/")[2]


def define(server, yaml):
    headers = {"content-type": "application/yaml"}
    ok(server.api.post("/config/import", content=yaml, headers=headers))


def tab(page, name):
    page.get_by_label("Session", exact=True).get_by_role("link", name=name).click()


def held(gate, reply):
    """A reply that comes once the gate opens."""

    async def answer(_):
        while not gate.is_set():
            await asyncio.sleep(0.02)
        return reply

    return answer


class Trickle(Events):
    """A reply that keeps arriving until the gate opens."""

    def __init__(self, gate):
        self.gate = gate

    def __iter__(self):
        role, opening, rest, *_ = chat_events("In the beginning, ", [], 10)
        _, first, second, *end = chat_events("**So far** ", [], 10)
        yield from (role, opening, rest)
        while not self.gate.is_set():
            yield from (first, second, 0.1)
        yield from end
