"""What work is billed through Retinue and its peers, on billing_server.py, each in a fresh process.

    python bill.py [--only NAME,...] [WORKLOAD ...]

Bills are in full-price tokens, counted by the server. A peer named `_cached` has its documented
prompt caching turned on; the others, and Retinue, run with their defaults. `small`, `fanout` and
`deep` count only if the server saw exactly the expected number of requests. The rest are Retinue's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Sequence
from typing import Any

from compare import HERE, start_model_server

# name: (children, tool steps per child, tokens in the worker's prompt, tokens in a tool result)
TREES = {"small": (1, 1, 20, 50), "fanout": (16, 2, 6000, 300), "deep": (1, 40, 1500, 1500)}
CONTENDERS = ("retinue", "pydantic_ai", "pydantic_ai_cached", "langgraph", "langgraph_cached")
FIRST_BYTE_SECONDS = 3
"""Long enough for all of a fan-out's requests to be sent within it, also on a busy machine."""
QUESTIONS, DOCUMENT, ITEMS, CAP = 50, 20_000, 1000, 10_000


def read_bill(address: str) -> Counter[str]:
    with urllib.request.urlopen(f"{address}/bill") as response:
        return Counter(json.load(response))


def billed(
    address: str, script: dict[str, Any], function: str, kills: Sequence[int] = (), **arguments: Any
) -> Counter[str]:
    """The work is killed, and started again, when the server has each of `kills` requests."""
    urllib.request.urlopen(f"{address}/script", json.dumps(script).encode()).close()
    command = [sys.executable, str(HERE / "bill_work.py"), function, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as home:
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        env |= {"HOME": home, "RETINUE_HOME": home}
        env |= {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": "unused"}
        for requests in kills:
            with subprocess.Popen(command, env=env) as process:
                while read_bill(address)["requests"] < requests:
                    if process.poll() is not None:
                        raise SystemExit("the work ended before it could be killed")
                    time.sleep(0.05)
                time.sleep(0.5)
                process.kill()
        printed = subprocess.check_output(command, env=env)
    return read_bill(address) + Counter(usd=float(printed or 0))


def tree(address: str, workload: str, name: str) -> str:
    children, steps, prompt, result = TREES[workload]
    wait = FIRST_BYTE_SECONDS if children > 1 else 0
    script = {"children": children, "steps": steps, "first_byte_seconds": wait}
    function = name.removesuffix("_cached")
    options: dict[str, Any] = {"cached": True} if function != name else {}
    bill = billed(address, script, function, prompt=prompt, result=result, **options)
    if bill["requests"] != 2 + children * (steps + 1):
        raise SystemExit(f"{name} made {bill['requests']} requests on {workload}")
    return (
        f"{name:20}input billed as {bill['billed_input']:,.0f} of {bill['sent']:,} sent, "
        f"{bill['first_bytes']} first bytes in a row"
    )


def document(address: str) -> str:
    script = {"first_byte_seconds": FIRST_BYTE_SECONDS}
    bill = billed(address, script, "mapped", count=QUESTIONS, document=DOCUMENT)
    share = bill["billed_input"] / (QUESTIONS * DOCUMENT)
    return f"input billed as {bill['billed_input']:,.0f}, {share:.3f} of {QUESTIONS} copies"


def batch(address: str) -> str:
    """Killed before it learns the id of its first batch, and while the second step's is out."""
    work: dict[str, Any] = {"count": ITEMS, "has_tool": True}
    direct = billed(address, {"steps": 2}, "mapped", **work)
    script = {"steps": 2, "unacknowledged_batch": 1}
    bill = billed(address, script, "mapped", kills=(1, 2 * ITEMS), batch=True, **work)
    input, output, usd = (bill[k] / direct[k] for k in ("billed_input", "billed_output", "usd"))
    return (
        f"{bill['requests']:,} requests in {bill['batches']} batches, {bill['repeated']} repeated. "
        f"Against no batch: input {input:.3f}, output {output:.3f}, reported cost {usd:.3f}"
    )


def cap(address: str) -> str:
    found = []
    for children in (16, 200):
        script = {"children": children, "first_byte_seconds": FIRST_BYTE_SECONDS}
        limits = {"tokens": CAP, "fanout": children, "sessions": children + 1}
        bill = billed(address, script, "retinue", prompt=1000, result=0, limits=limits)
        spent = bill["sent"] + bill["output"]
        found.append(f"{children} children: {spent:,} tokens in {bill['requests']} requests")
    return f"of {CAP:,}. " + "; ".join(found)


def main() -> None:
    own = {"document": document, "batch": batch, "cap": cap}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*TREES, *own])
    parser.add_argument("--only", default=",".join(CONTENDERS))
    options = parser.parse_args()
    server, port = start_model_server("billing_server.py")
    address = f"http://127.0.0.1:{port}"
    try:
        for workload in options.workloads:
            if workload in own:
                print(f"{workload:10}{own[workload](address)}", flush=True)
            for name in options.only.split(",") if workload not in own else ():
                print(f"{workload:10}{tree(address, workload, name)}", flush=True)
    finally:
        server.terminate()


if __name__ == "__main__":
    main()
