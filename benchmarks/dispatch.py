"""How quick the thin commands are, on real processes and a scratch home.

- `result`: the median wall time of `retinue result ID` with the daemon up, in runs that alternate
  with a bare `python -c "import click, json, http.client"`.
- Collector: from the time stored with a turn's outcome, which is taken before its commit, to the
  arrival of the first byte that `retinue wait` prints.
- Barrier: from the time stored with the last job's outcome to the first line of the woken program.
- Cold start: 64 `request -q` commands at once with no daemon, each due its own result.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RETINUE = str(Path(sys.executable).with_name("retinue"))
AGENTS = """
agents:
  - {name: sh, engine: command, command: [sh], permission_mode: unrestricted}
  - {name: lead, engine: command, command: [sh, lead.sh], permission_mode: unrestricted}
"""
LEAD = """
if [ $RETINUE_TURN = 1 ]; then
  retinue job run 'sleep 1' --group wave
  retinue session return --await --until-group wave armed
else
  retinue session return --finish "$(date +%s.%N)"
fi
"""


def run(*args: str) -> str:
    return subprocess.run([RETINUE, *args], capture_output=True, text=True).stdout


def data(*args: str):
    return json.loads(run(*args, "--json"))


def seconds(*argv: str) -> float:
    began = time.perf_counter()
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def cold_start(count: int) -> None:
    began = time.perf_counter()
    racers = [
        subprocess.Popen(
            [RETINUE, "request", "-q", "sh", f"retinue session return --finish {n}"],
            stdout=subprocess.PIPE,
        )
        for n in range(count)
    ]
    right = sum(racer.communicate()[0] == b"%d\n" % n for n, racer in enumerate(racers))
    elapsed = time.perf_counter() - began
    print(f"cold start: {right} of {count} got their own result, in {elapsed:.1f} s (target: all)")


def result() -> None:
    id = data("list")[0]["id"]
    bare = (sys.executable, "-c", "import click, json, http.client")
    pairs = [(seconds(RETINUE, "result", id), seconds(*bare)) for _ in range(25)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    times = f"{ours * 1000:.0f} ms against {theirs * 1000:.0f} ms"
    print(f"result:     {ours / theirs:.2f} times the bare imports, {times} (target: 1.5)")


def collector_delay() -> float:
    script = "sleep 0.7; retinue session return --finish done"
    id = data("request", "sh", script, "--timeout", "0")["session_id"]
    with subprocess.Popen([RETINUE, "wait", id], stdout=subprocess.PIPE) as collector:
        collector.stdout.read(1)
        printed = time.time()
    return printed - data("tree", id)[0]["ended_at"]


def barrier_delay() -> float:
    id = data("request", "lead", "go")["session_id"]
    woken = float(run("wait", "--next", id, "--after", "1"))
    return woken - data("tree", id)[1]["ended_at"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        kept = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        os.environ.clear()
        os.environ.update(kept, HOME=folder, RETINUE_HOME=f"{folder}/home")
        Path("agents.yaml").write_text(AGENTS)
        Path("lead.sh").write_text(LEAD)
        run("apply", "agents.yaml")
        try:
            cold_start(64)
            result()
            for name, measure in (("collector:", collector_delay), ("barrier:", barrier_delay)):
                delays = [measure() * 1000 for _ in range(5)]
                figures = f"median {median(delays):.0f} ms, worst {max(delays):.0f} ms"
                print(f"{name:12}{figures} (target: 100 ms)")
        finally:
            run("daemon", "stop")


if __name__ == "__main__":
    main()
