"""A soak: trees run back to back in one `Runtime` against a provider that keeps failing.

    python benchmarks/soak.py [SECONDS]

A fifth of the requests get a 429, a 500, a 400 or a stream that breaks off, and a tenth of the
trees are stopped midway. It prints this process's memory, open files, threads and tasks as it goes
(Linux only), and at the end checks that each outcome that was returned is in the store.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from aiohttp import web

from retinue import Agent, ModelDefinition, Runtime

chance = random.Random(0)


async def complete(request: web.Request) -> web.Response:
    body, fate = await request.json(), chance.random()
    await asyncio.sleep(0.1)
    if fate < 0.15:
        status = 429 if fate < 0.02 else 400 if fate < 0.04 else 500
        return web.Response(status=status, headers={"Retry-After": "0.05"})
    delta: dict = {"content": "word " * 50}
    if len(body["messages"]) == 1:
        function = {"name": body["tools"][0]["function"]["name"], "arguments": '{"task": "t"}'}
        delta = {"tool_calls": [{"index": i, "function": function} for i in range(3)]}
    chunk = {"choices": [{"delta": delta, "finish_reason": None if fate < 0.2 else "stop"}]}
    return web.Response(text=f"data: {json.dumps(chunk)}\n\n", content_type="text/event-stream")


def lookup(task: str) -> str:
    """Look something up."""
    return "fact " * 200


def report(elapsed: float, trees: int) -> None:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    print(
        f"{elapsed:4.0f} s  {trees:5} trees  {pages * os.sysconf('SC_PAGESIZE') / 2**20:4.0f} MB  "
        f"{len(os.listdir('/proc/self/fd')):3} files  {threading.active_count():2} threads  "
        f"{len(asyncio.all_tasks()):3} tasks",
        flush=True,
    )


async def main(seconds: float, folder: str) -> None:
    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    server = web.AppRunner(app)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{server.addresses[0][1]}"
    model = ModelDefinition(name="flaky", model="openai-chat:m", base_url=url)
    lead = Agent("lead", model=model, delegates=[Agent("worker", tools=[lookup])])
    returned, started = {}, time.monotonic()

    async with Runtime(database_url=f"sqlite:///{folder}/store.db") as runtime:

        async def client() -> None:
            while time.monotonic() - started < seconds:
                session = await runtime.start(lead, "Go.")
                if chance.random() < 0.1:
                    await asyncio.sleep(chance.uniform(0, 0.3))
                    await session.stop()
                returned[session.id] = (await session.wait()).outcome

        clients = asyncio.gather(*(client() for _ in range(6)))
        while not clients.done():
            await asyncio.wait([clients], timeout=seconds / 10)
            report(time.monotonic() - started, len(returned))
        await clients
    async with Runtime(database_url=f"sqlite:///{folder}/store.db") as runtime:
        stored = {view.id: view.outcome for view in await runtime.sessions(limit=10**9)}
    print(dict(Counter(returned.values())), "all stored" if stored == returned else "MISMATCH")
    await server.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(float(sys.argv[1]) if sys.argv[1:] else 600, scratch))
