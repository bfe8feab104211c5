"""Running a tree again: what is sent, the CPU that it takes, and what is stored.

Each figure is from a fresh process with a new SQLite store and the stand-in model server. CPU is
that of the run alone, after a small run and rerun have warmed the process, and is the median of
three processes.

- `wide` and `long` are the workloads of compare.py, run and then run again unchanged.
- In `writer`, a lead delegates to 200 workers and then to a writer, whose prompt is then changed.
  The lead and the writer are scripted in this process, so that the lead can call two agents and
  the writer's answer depends on its prompt.

    python reuse.py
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
from pathlib import Path

from compare import WORKLOADS, start_model_server
from contenders import LEAD, WORKER, lookup

RUNS = 3
CHILDREN = 200


def served() -> int:
    """The requests that the server has had since this was last called."""
    url = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    return int(json.load(urllib.request.urlopen(f"{url}/stats"))["requests"])


def stored_mb() -> float:
    files = Path(os.environ["RETINUE_HOME"]).rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file()) / 2**20


async def measure(name: str) -> dict[str, float]:
    from retinue import Agent, Limits
    from retinue.testing import Request, ScriptedModel, call

    limits = Limits(steps=10_000, fanout=10_000, sessions=10_000, tokens=10**9)

    def team(children: int, steps: int, ms: int) -> Agent:
        model = f"openai-chat:steps={steps},ms={ms}"
        worker = Agent("worker", model=model, system_prompt=WORKER, tools=[lookup], limits=limits)
        model = f"openai-chat:calls={children},steps=1,ms={ms}"
        return Agent("lead", model=model, system_prompt=LEAD, delegates=[worker], limits=limits)

    def plan(request: Request) -> object:
        steps = [
            [call("spawn_worker", task=f"item {number}") for number in range(CHILDREN)],
            call("spawn_writer", task="Write it up."),
            request.items[-1].text,
        ]
        return steps[sum(item.type == "reply" for item in request.items)]

    def with_writer(prompt: str) -> Agent:
        writer = Agent("writer", system_prompt=prompt, model=ScriptedModel(lambda r: r.system))
        delegates = [*team(*WORKLOADS["wide"]).delegates, writer]
        return Agent("lead", model=ScriptedModel(plan), delegates=delegates, limits=limits)

    tiny = team(*WORKLOADS["tiny"])
    await tiny.run("go", reuse=(await tiny.run("go")).session_id)
    before = after = team(*WORKLOADS[name]) if name in WORKLOADS else with_writer("Write.")
    if name == "writer":
        after = with_writer("Rhyme.")

    began, cpu = time.perf_counter(), time.process_time()
    first = await before.run("go")
    figures = {"first_s": time.perf_counter() - began, "first_cpu_s": time.process_time() - cpu}
    figures |= {"first_requests": first.usage.requests, "first_stored_mb": stored_mb()}
    served()
    began, cpu = time.perf_counter(), time.process_time()
    second = await after.run("go", reuse=first.session_id)
    figures |= {"rerun_s": time.perf_counter() - began, "rerun_cpu_s": time.process_time() - cpu}
    assert served() == 0, "a worker's request was sent again"
    assert second.output == ("Rhyme." if name == "writer" else first.output)
    return figures | {"rerun_requests": second.usage.requests}


def run(port: int, name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        env = {"RETINUE_HOME": home, "OPENAI_API_KEY": "unused", "PATH": os.defpath}
        env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
        printed = subprocess.check_output([sys.executable, __file__, name], env=env)
    return dict(json.loads(printed))


def main() -> None:
    server, port = start_model_server()
    try:
        for name in ("wide", "long", "writer"):
            runs = [run(port, name) for _ in range(RUNS)]
            medians = {key: statistics.median(each[key] for each in runs) for key in runs[0]}
            print(f"{name:7}", *(f"{key}={value:.3g}" for key, value in medians.items()))
    finally:
        server.terminate()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(asyncio.run(measure(sys.argv[1]))))
    else:
        main()
