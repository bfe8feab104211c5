"""The console on a tree of 2,000 sessions and on a transcript of 5,000 messages and tool results.

This process runs both with scripted models, on a new SQLite store. A real `retinue serve` shows
them to the `chromium` on PATH. "Opens" is the time from navigation to the first frame after the
load, as the median of three. Then each grows by ten items a second while its page is open: "lag" is
from the last item's end until the page shows it, and "stall" is the longest gap between two frames.
The comparison is of the tree with a run that reused it, and the request is the transcript's last.

    python benchmarks/console.py
"""

import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time

from playwright.async_api import Page, async_playwright

from retinue import Agent, Limits, Runtime, workflow
from retinue.testing import ScriptedModel, call

SESSIONS, MESSAGES, UPDATES = 2000, 5000, 40
ANSWER = (
    "### Findings\n\n" + "- A **claim**, with `code` and [a source](https://example.com).\n" * 6
)
FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
WATCH_FRAMES = """
window.stall = 0;
let last = performance.now();
(function frame() {
  stall = Math.max(stall, performance.now() - last);
  last = performance.now();
  requestAnimationFrame(frame);
})();
"""


def report(name: str, seconds: float, target: float) -> None:
    print(f"{name:<24}{seconds * 1000:7.0f} ms   target {target * 1000:.0f} ms", flush=True)


async def opens(page: Page, name: str, url: str) -> None:
    times = []
    for _ in range(3):
        await page.goto("about:blank")
        started = time.perf_counter()
        assert (await page.goto(url)).ok
        await page.evaluate(FRAME)
        times.append(time.perf_counter() - started)
    report(f"{name} opens", statistics.median(times), 1)


async def updates(page: Page, name: str, grow, last: str) -> None:
    await page.evaluate(WATCH_FRAMES)
    await grow()
    ended = time.perf_counter()
    await page.wait_for_selector(last, state="attached")
    report(f"{name} lag", time.perf_counter() - ended, 1)
    report(f"{name} stall", await page.evaluate("stall") / 1000, 0.2)


async def tree(runtime: Runtime, page: Page, base: str) -> None:
    worker = Agent("worker", model=ScriptedModel(lambda _: ANSWER))
    built, more = asyncio.Event(), asyncio.Event()

    @workflow
    async def batch(ctx, task):
        await ctx.map(worker, [f"Check item {number}." for number in range(SESSIONS)])
        built.set()
        await more.wait()
        for number in range(UPDATES):
            await ctx.run(worker, f"Check extra item {number}.")
            await asyncio.sleep(0.1)
        return "Done."

    async def grow() -> None:
        more.set()
        await session.wait()

    session = await runtime.start(batch, "Check everything.")
    await built.wait()
    await opens(page, "timeline", f"{base}/{session.id}/timeline")
    await opens(page, "zoomed timeline", f"{base}/{session.id}/timeline?start=0.2&end=0.6")
    await opens(page, "sorted tree", f"{base}/{session.id}/agents?sort=cost")
    await opens(page, "searched tree", f"{base}/{session.id}/agents?q=item+17")
    await opens(page, "tree", f"{base}/{session.id}/agents")
    await updates(page, "tree", grow, "#heading .good")
    assert await page.locator("#tree a").count() == SESSIONS + UPDATES

    await page.goto("about:blank")
    again = await runtime.start(batch, "Check everything.", reuse=session.id)
    await again.wait()
    await opens(page, "comparison", f"{base}/{again.id}/compare")


async def transcript(runtime: Runtime, page: Page, base: str) -> None:
    async def look(query: str) -> str:
        return ANSWER

    steps = [[ANSWER, *[call("look", query=f"item {n}")] * 3] for n in range(MESSAGES // 4)]
    model = ScriptedModel([*steps, *[ANSWER] * UPDATES, "*The end.*"])
    agent = Agent("reader", model=model, tools=[look], limits=Limits(steps=MESSAGES, tokens=10**12))
    session = await runtime.start(agent, "Read it all.")
    await session.wait()

    async def grow() -> None:
        for _ in range(UPDATES):
            await asyncio.sleep(0.1)
            await (await session.send("Go on.")).wait()

    await opens(page, "transcript", f"{base}/{session.id}")
    await updates(page, "transcript", grow, "#transcript em")
    await opens(page, "requests", f"{base}/{session.id}/requests")
    await opens(page, "request", f"{base}/{session.id}/requests/{len(steps)}")
    await opens(page, "fork form", f"{base}/{session.id}/requests/{len(steps)}/fork")


async def overviews(runtime: Runtime, page: Page, base: str) -> None:
    await opens(page, "sessions", f"{base}?q=check+everything&outcome=result")
    await opens(page, "usage", base.replace("/sessions", "/usage"))


async def main(home: str) -> None:
    os.environ["RETINUE_HOME"] = home
    os.environ.pop("RETINUE_DATABASE_URL", None)
    argv = (sys.executable, "-m", "retinue", "serve", "--port", "0")
    server = await asyncio.create_subprocess_exec(*argv, stderr=asyncio.subprocess.PIPE)
    try:
        url, link = [(await server.stderr.readline()).split()[-1].decode() for _ in range(2)]
        async with Runtime() as runtime, async_playwright() as playwright:
            browser = await playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=[
                    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                    "--no-proxy-server",
                ],
                env={"HOME": home, "PATH": os.environ["PATH"]},
            )
            page = await browser.new_page()
            await page.goto(link)
            for measure in (tree, transcript, overviews):
                await measure(runtime, page, f"{url}/console/sessions")
    finally:
        server.terminate()
        await server.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
