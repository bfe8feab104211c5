"""The HTTP server under load.

Chats: 500 at once, each delegating to three children, so five model calls each. The model, the
server and this load generator are three processes. A chat opens a conversation and reads its
`ai-stream` to the end, and every stream is checked for all that it should hold. The figure is the
server's CPU time per model call, against that of a process that runs the same 500 trees through
the library. Each side is warmed up, and gets the better of two rounds.

Reads: the median time of a request for a list page and for a tree, with 1,000 and then 100,000
stored sessions. The stored sessions are copies of the rows of one real tree.

    python benchmarks/server.py
"""

import asyncio
import json
import os
import re
import resource
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp

CHATS, CALLS, ROUNDS, WORDS = 500, 5, 2, 50
RETINUE = [sys.executable, "-m", "retinue"]
TEAM = {
    "agents": [
        {"name": "lead", "model": f"openai-chat:calls=3,steps=1,words={WORDS}"},
        {"name": "worker", "model": f"openai-chat:words={WORDS}"},
    ],
    "teams": [
        {"name": "team", "entry_agent": "lead", "relations": [{"from": "lead", "to": "worker"}]}
    ],
}


async def library() -> None:
    from retinue import Runtime

    async with Runtime() as runtime:
        rounds = []
        for chats in (20, *[CHATS] * ROUNDS):
            started = time.process_time()
            await asyncio.gather(*(runtime.run("lead", "Go.") for _ in range(chats)))
            rounds.append(time.process_time() - started)
    print(min(rounds[1:]))


@contextmanager
def running(*command: object, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([*map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def new_home(folder: Path) -> str:
    """Save the team in a new store, and return a token for it."""
    os.environ["RETINUE_HOME"] = str(folder)
    file = folder.with_suffix(".yaml")
    file.write_text(json.dumps(TEAM))
    subprocess.run([*RETINUE, "apply", file], check=True, capture_output=True)
    create = [*RETINUE, "token", "create", "--scope", "chat", "sessions:read"]
    return subprocess.check_output(create, text=True).strip()


async def chat(http: aiohttp.ClientSession) -> str:
    async with http.post("/v1/agents/lead/conversations", json={}) as response:
        id = (await response.json())["session_id"]
    async with http.post(f"/v1/sessions/{id}/ai-stream", json={"content": "Go."}) as response:
        *lines, last = re.findall("^data: (.*)", await response.text(), re.MULTILINE)
    parts = [json.loads(line) for line in lines]
    types = Counter(part["type"] for part in parts)
    assert last == "[DONE]" and parts[-1]["finishReason"] == "stop", parts[-2:]
    assert types["tool-input-available"] == types["tool-output-available"] == 3, types
    assert types["data-child-runs-changed"] == 6, types
    assert "".join(part.get("delta", "") for part in parts) == "word " * WORDS
    return id


async def cpu_seconds(http: aiohttp.ClientSession) -> float:
    async with http.get("/metrics") as response:
        return float(re.search(r"^process_cpu_seconds_total (.*)", await response.text(), re.M)[1])


async def chats(http: aiohttp.ClientSession) -> float:
    rounds = []
    for count in (20, *[CHATS] * ROUNDS):
        before = await cpu_seconds(http)
        await asyncio.gather(*(chat(http) for _ in range(count)))
        rounds.append(await cpu_seconds(http) - before)
    return min(rounds[1:])


def copy_tree(store: Path, root: str, sessions: int) -> None:
    """Copy a tree's rows under new ids until the store holds that many sessions."""
    with closing(sqlite3.connect(store)) as db, db:
        ids = [row[0] for row in db.execute("SELECT id FROM sessions WHERE root = ?", [root])]
        missing = sessions - db.execute("SELECT count(*) FROM sessions").fetchone()[0]
        copies = [{id: os.urandom(8).hex() for id in ids} for _ in range(missing // len(ids))]
        any_id = re.compile("|".join(ids))
        for table in ("sessions", "turns"):
            for row in db.execute(f"SELECT * FROM {table} WHERE root = ?", [root]).fetchall():
                pieces = [any_id.sub(r"%(\g<0>)s", v) if isinstance(v, str) else v for v in row]
                rows = ([v % new if isinstance(v, str) else v for v in pieces] for new in copies)
                db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", rows)


async def reads(http: aiohttp.ClientSession) -> dict[str, list[float]]:
    root, medians = await chat(http), {"list page": [], "tree read": []}
    paths = {"list page": "/v1/sessions", "tree read": f"/v1/sessions/{root}/child-runs"}
    for sessions in (1000, 100_000):
        copy_tree(Path(os.environ["RETINUE_HOME"], "retinue.db"), root, sessions)
        for name, path in paths.items():
            times = []
            for _ in range(100):
                started = time.perf_counter()
                async with http.get(path) as response:
                    await response.read()
                times.append(time.perf_counter() - started)
            medians[name].append(statistics.median(times) * 1000)
    return medians


def served(home: Path, work):
    headers = {"Authorization": f"Bearer {new_home(home)}"}

    async def run(url: str):
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            url, headers=headers, connector=connector, raise_for_status=True
        ) as http:
            return await work(http)

    with running(*RETINUE, "serve", "--port", 0, stderr=subprocess.PIPE) as server:
        return asyncio.run(run(re.search(r"http\S+", server.stderr.readline())[0]))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name in [name for name in os.environ if name.startswith(("RETINUE_", "OPENAI_"))]:
        del os.environ[name]
    os.environ |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "made-up"}
    model = Path(__file__).with_name("model_server.py")
    with tempfile.TemporaryDirectory() as folder, running(sys.executable, model, port):
        new_home(Path(folder, "library"))
        alone = float(subprocess.check_output([sys.executable, __file__, "library"]))
        over_http = served(Path(folder, "chats"), chats)
        milliseconds = [seconds * 1000 / CHATS / CALLS for seconds in (over_http, alone)]
        print(
            f"{CHATS} concurrent chats, no error or lost event: {milliseconds[0]:.2f} ms of CPU "
            f"per model call, against {milliseconds[1]:.2f} in the library: "
            f"{over_http / alone:.2f} times (target: at most 2)"
        )
        for name, (few, many) in served(Path(folder, "reads"), reads).items():
            print(
                f"{name}: {few:.2f} ms with 1,000 sessions, {many:.2f} ms with 100,000: "
                f"{many / few:.2f} times (target: at most 2)"
            )


if __name__ == "__main__":
    asyncio.run(library()) if sys.argv[1:] == ["library"] else main()
