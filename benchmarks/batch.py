"""1,000 items through a three-agent sequence, against the CPU per model call of `wide`.

Each run is a fresh process on default limits, with a new SQLite store and the stand-in model
server at no latency. CPU is that of the run alone, and the figure is the median of three runs.
A last batch is ended halfway by a usd limit and resumed with a higher one. It repeated no call if
the server saw exactly three requests an item.

    python batch.py
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request

from compare import WORKLOADS, measure, start_model_server

ITEMS, RUNS, TARGET = 1000, 3, 1.5
CALLS = 3 * ITEMS


async def batch(capped: bool) -> None:
    from retinue import Agent, Limits, ModelDefinition, Orchestration, TurnFailed, workflow

    price = {"input": 0, "output": 50}  # the server reports 20 tokens, so a call costs $0.001
    model = ModelDefinition(name="stand-in", model="openai-chat:steps=0", price=price)
    agents = [Agent(name, model=model) for name in ("extract", "check", "write")]
    line = Orchestration("line", strategy="sequential", participants=agents)

    @workflow
    async def run_all(ctx, task):
        results = await ctx.map(line, [f"item {number}" for number in range(ITEMS)])
        return sum(result.outcome == "result" for result in results)

    cpu = time.process_time()
    if capped:
        try:
            await run_all.run("go", id="batch", limits=Limits(usd=CALLS / 2000))
            raise SystemExit("the limit did not end the batch")
        except TurnFailed as failure:
            assert failure.result.outcome == "limit-reached", failure
        result = await run_all.run("go", id="batch", retry=True, limits=Limits(usd=CALLS))
    else:
        result = await run_all.run("go")
    assert result.output == str(ITEMS), result
    print(time.process_time() - cpu)


def run(port: int, mode: str) -> tuple[float, int]:
    """CPU in ms per model call, and the requests that the server saw."""
    with tempfile.TemporaryDirectory() as home:
        url = f"http://127.0.0.1:{port}"
        env = {"RETINUE_HOME": home, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused"}
        command = [sys.executable, __file__, mode]
        printed = subprocess.check_output(command, env=env | {"PATH": os.defpath})
    return 1000 * float(printed) / CALLS, json.load(urllib.request.urlopen(f"{url}/stats"))[
        "requests"
    ]


def main() -> None:
    server, port = start_model_server()
    try:
        measure("retinue", port, *WORKLOADS["tiny"])  # warm-up
        wide, plain = [], []
        for _ in range(RUNS):
            wide.append(measure("retinue", port, *WORKLOADS["wide"])["cpu_ms_per_call"])
            cpu, requests = run(port, "plain")
            assert requests == CALLS, f"{requests} of {CALLS} model requests"
            plain.append(cpu)
        repeated = run(port, "capped")[1] - CALLS
    finally:
        server.terminate()
    ours, yardstick = statistics.median(plain), statistics.median(wide)
    print(f"CPU per model call: batch {ours:.2f} ms, wide {yardstick:.2f} ms")
    print(f"ratio: {ours / yardstick:.2f} (target: at most {TARGET})")
    print(f"calls repeated after a usd limit and a resume: {repeated} (target: 0)")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(batch(sys.argv[1] == "capped"))
    else:
        main()
