"""Two workers and a server that runs no turn, on a PostgreSQL that this script starts.

    python cluster.py [--peers PYTHON] [--runs N]

- Wide: the `wide` workload of compare.py, as one team chat request, from sending it to its answer.
  Every commit is synced to disk. PYTHON has the peers installed, and runs LangGraph with SQLite
  through compare.py on the same model server. Each figure is the median after one warm-up.
- Statements: what pg_stat_statements counts during those runs, for all three processes, with BEGIN
  and COMMIT, divided by the model calls. CPU is read from /proc over the same runs.
- Growth: model calls a second with one worker and then two, while 32 clients each start one chat
  after another. A chat has three children with three tool steps each, and the model has no delay.
- Dispatch: a parent on one worker hands 50 tasks in turn to a child whose queue only the other
  takes. It runs from the start of the dispatch's transaction to the child's model request arriving.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from compare import WORKLOADS, start_model_server  # noqa: E402
from contenders import LEAD, WORKER  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.provider import Provider  # noqa: E402
from support.server import Server, ok  # noqa: E402
from support.workers import Workers, query  # noqa: E402

from retinue.testing import call  # noqa: E402

DISPATCHES, CHATS = 50, 400


def cpu_seconds(pids: list[int]) -> float:
    ticks = 0
    for pid in pids:
        ticks += sum(
            map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])
        )
    return ticks / os.sysconf("SC_CLK_TCK")


def save(server: Server, name: str, url: str, lead: dict, child: dict) -> None:
    limits = {"steps": 10_000, "fanout": 10_000, "sessions": 10_000, "tokens": 10**9}
    agents = [lead | {"limits": limits}, child | {"limits": limits}]
    models = [
        {
            "name": a["name"],
            "model": f"openai-chat:{a['model']}",
            "base_url": url,
            "api_key": "none",
        }
        for a in agents
    ]
    relations = [{"from": lead["name"], "to": child["name"]}]
    definitions = {
        "models": models,
        "agents": [agent | {"model": agent["name"]} for agent in agents],
        "teams": [{"name": name, "entry_agent": lead["name"], "relations": relations}],
    }
    ok(server.api.post("/config/import", json=definitions))


def chat(server: Server, team: str) -> float:
    started = time.perf_counter()
    answer = ok(server.api.post(f"/teams/{team}/chat", json={"message": "go", "stream": False}))
    assert answer["outcome"] == "result", answer
    return time.perf_counter() - started


def wide(server: Server, pids: list[int], runs: int) -> float:
    children, steps, ms = WORKLOADS["wide"]
    calls = 2 + children * (steps + 1)
    models, port = start_model_server()
    try:
        lead = {"name": "lead", "model": f"calls={children},steps=1,ms={ms}", "system": LEAD}
        child = {"name": "worker", "model": f"steps={steps},ms={ms}", "system": WORKER}
        child["tools"] = ["contenders:lookup"]
        save(server, "wide", f"http://127.0.0.1:{port}/v1", lead, child)
        chat(server, "wide")
        sql = "SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()"
        backends = [pid for (pid,) in query(sql)]
        query("SELECT pg_stat_statements_reset()")
        before = cpu_seconds(pids), cpu_seconds(backends)
        seconds = statistics.median(chat(server, "wide") for _ in range(runs))
        ours, theirs = cpu_seconds(pids) - before[0], cpu_seconds(backends) - before[1]
        [(statements,)] = query("SELECT sum(calls) FROM pg_stat_statements")
        seen = json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/stats"))["requests"]
        assert seen == calls * (runs + 1), seen
    finally:
        models.terminate()
    per_call = 1 / (calls * runs)
    print(f"statements per model call: {float(statements) * per_call:.1f}")
    print(f"CPU per model call: Retinue {ours * per_call * 1000:.2f} ms, ", end="")
    print(f"PostgreSQL {theirs * per_call * 1000:.2f} ms")
    return seconds


def calls_a_second(server: Server) -> float:
    models, port = start_model_server()
    try:
        lead = {"name": "busy-lead", "model": "calls=3,steps=1"}
        child = {"name": "worker", "model": "steps=3", "tools": ["contenders:lookup"]}
        save(server, "busy", f"http://127.0.0.1:{port}/v1", lead, child)
        with ThreadPoolExecutor(32) as clients:
            list(clients.map(chat, [server] * 32, ["busy"] * 32))
            started = time.perf_counter()
            list(clients.map(chat, [server] * CHATS, ["busy"] * CHATS))
            return CHATS * 14 / (time.perf_counter() - started)
    finally:
        models.terminate()


def dispatch(server: Server) -> float:
    arrivals = []

    def lead(seen):
        return call("spawn_far", task="Go.") if seen.steps < DISPATCHES else "Done."

    with Provider() as provider:
        provider.script = {"near": lead, "far": lambda _: arrivals.append(time.time()) or "Done."}
        agents = [{"name": name, "model": name, "queue": name} for name in ("near", "far")]
        save(server, "relay", f"{provider.url}/v1", *agents)
        chat(server, "relay")
    made = query("SELECT created FROM sessions WHERE agent = 'far' ORDER BY created")
    return statistics.median(end - start for end, (start,) in zip(arrivals, made, strict=True))


def langgraph(python: str, runs: int) -> float:
    command = [python, HERE / "compare.py", "wide", "--only=langgraph_sqlite", f"--runs={runs}"]
    return json.loads(subprocess.check_output([*command, "--json"]))["run_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    peer = langgraph(args.peers, args.runs) if args.peers else None
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ.update(RETINUE_HOME=folder, RETINUE_DATABASE_URL=postgres.url())
        query("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        postgres.stop()
        postgres.start()
        query("CREATE EXTENSION pg_stat_statements")
        with Server("--no-worker") as server, Workers(folder) as workers:
            pids = [server.process.pid]
            for queue in ("near", "far"):
                options = ("--queue=default", f"--queue={queue}", f"--import={HERE}/contenders.py")
                pids.append(workers.start(*options)[0].pid)
                print(f"calls a second with {len(pids) - 1}: {calls_a_second(server):.0f}")
            seconds = wide(server, pids, args.runs)
            target = f"at most {peer:.2f} s," if peer else "with --peers,"
            print(f"wide: {seconds:.2f} s (target: {target} LangGraph with SQLite)")
            print(
                f"dispatch to another worker: {dispatch(server) * 1000:.1f} ms (target: under 30)"
            )


if __name__ == "__main__":
    main()
