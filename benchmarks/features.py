"""Each feature at a usual size and at ten times that, so that a slow or superlinear one shows.

Stored work: the wall time of one call through Python, the command line and HTTP. The tree has 50
or 500 children of three requests each, the transcript that many tool steps, and the branch that
many files. Each call gets work of its own. A command's time includes starting Python.

Runs: the CPU time of one run with one feature in use, in 100 or 1,000 runs on a scripted model.

    python features.py
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import chdir
from functools import partial
from pathlib import Path

from compare import start_model_server
from pydantic import BaseModel

from retinue import Agent, Approve, BudgetDefinition, File, Middleware, Runtime, tool
from retinue.testing import ScriptedModel, call

SIZES = (50, 500)
RETINUE = [sys.executable, "-m", "retinue"]
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@localhost"]
TOOLS = 'async def lookup(query: str) -> str:\n    """Look it up."""\n    return query * 20\n'


def team(size: int) -> dict:
    limits = {"fanout": size, "sessions": 2 * size, "steps": 2 * size}
    files = f"n=$(cat); for i in $(seq {size}); do seq 50 > $n-$i; done"
    agents = {
        "lead": {"model": f"openai-chat:calls={size},steps=1", "limits": limits},
        "worker": {"model": "openai-chat:steps=2", "tools": [f"lookups{size}:lookup"]},
        "solo": {
            "model": f"openai-chat:steps={size}",
            "tools": [f"lookups{size}:lookup"],
            "limits": limits,
        },
        "coder": {
            "engine": "command",
            "command": ["sh", "-c", f"{files}; retinue session return --finish ok"],
            "isolation": "worktree",
        },
    }
    relation = {"from": "lead", "to": "worker"}
    return {
        "agents": [{"name": name, **fields} for name, fields in agents.items()],
        "teams": [{"name": "team", "entry_agent": "lead", "relations": [relation]}],
    }


async def forked(runtime: Runtime, id: str) -> None:
    await (await runtime.session(id).fork(2, message="Again.")).wait()


# name: (what it acts on, in Python, as a command, as an operation and its fields)
STORED = {
    "messages": ("solo", lambda r, id: r.session(id).messages(), "inspect ID", "list-messages id"),
    "requests": (
        "solo",
        lambda r, id: r.session(id).requests(),
        "inspect ID --requests",
        "list-requests id",
    ),
    "reuse": (
        "team",
        lambda r, id: r.run("team", "go", reuse=id),
        "request -q team go --reuse ID",
        "start-session reuse target=team prompt=go user=reuse2",
    ),
    "fork": ("team", forked, "fork ID --step 2 --message Again.", "fork session step=2 message=A"),
    "record": (
        "team",
        lambda r, id: r.session(id).record("../a"),
        "record ID ../b",
        "get-recording id",
    ),
    "compare": ("team", lambda r, id: r.compare(id, id), "compare ID ID", "compare a b"),
    "usage": ("team", lambda r, id: r.usage("model"), "usage --by model", "get-usage"),
    "diff": ("coder", lambda r, id: r.session(id).diff(), "diff ID", "get-changes id"),
    "merge": ("coder", lambda r, id: r.session(id).merge(), "merge ID", "merge-changes ids"),
    "backup": ("team", lambda r, id: r.backup(f"../{id}"), "backup ../ID", "backup folder"),
    "delete": ("team", lambda r, id: r.session(id).delete(), "delete ID", "delete id"),
    "forget": ("team", lambda r, id: r.forget(user=id), "forget --user ID --yes", "forget user"),
}


async def command(words: str, id: str) -> None:
    argv = [*RETINUE, *words.replace("ID", id).split()]
    await asyncio.to_thread(subprocess.run, argv, check=True, capture_output=True, input=b"")


async def operation(url: str, token: str, words: str, id: str) -> None:
    def post(name: str, body: dict) -> dict:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{url}/api/v1/operations/{name}", json.dumps(body).encode(), headers
        )
        try:
            return json.load(urllib.request.urlopen(request))
        except urllib.error.HTTPError as error:
            raise SystemExit(f"{name}: {error.read().decode()}") from None

    name, *fields = words.split()
    named = {"ids": [id], "folder": os.path.abspath(f"../{id}")}
    body = {}
    for field, _, value in (each.partition("=") for each in fields):
        body[field] = int(value) if value.isdigit() else value or named.get(field, id)
    answer = await asyncio.to_thread(post, name, body)
    if name in ("fork", "start-session"):
        waited = await asyncio.to_thread(post, "wait", {"id": answer["session_id"]})
        assert waited["outcome"] == "result", waited


async def work_for(runtime: Runtime, feature: str, target: str, label: str) -> str:
    """The id that the feature acts on. A token reuses only the runs of the user that it names."""
    user = label if feature == "forget" or label == "reuse2" else None
    result = await runtime.run(target, label if target == "coder" else "go", user=user)
    return label if feature == "forget" else result.session_id


async def time_stored_work(size: int) -> dict[str, list[float]]:
    subprocess.run([*GIT, "init", "-q", "-b", "main"], check=True)
    subprocess.run([*GIT, "commit", "-qm", "Start", "--allow-empty"], check=True)
    Path(f"../lookups{size}.py").write_text(TOOLS)
    Path("../team.yaml").write_text(json.dumps(team(size)))
    await command("apply ../team.yaml", "")
    create = [*RETINUE, "token", "create", "--scope", "admin"]
    token, times = subprocess.check_output(create, text=True).strip(), {}
    serve = [*RETINUE, "serve", "--port", "0"]
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            url = next(
                re.search(r"http://[\d.:]+", line)[0] for line in server.stdout if "http://" in line
            )
            async with Runtime() as runtime:
                await command("request -q worker Warm", "")
                for name, (target, python, words, fields) in STORED.items():
                    ways = (partial(python, runtime), partial(command, words))
                    for number, way in enumerate((*ways, partial(operation, url, token, fields))):
                        id = await work_for(runtime, name, target, f"{name}{number}")
                        started = time.monotonic()
                        await way(id)
                        times.setdefault(name, []).append(time.monotonic() - started)
        finally:
            server.terminate()
            await command("daemon stop", "")
    return times


class Passing(Middleware):
    async def on_input(self, ctx, text):
        return text

    async def around_model(self, ctx, request, proceed):
        return await proceed(request)

    async def on_output(self, ctx, output):
        return output


class Answer(BaseModel):
    words: list[str]


def saying(name: str = "agent", first: object = None, text: str = "Done.", **fields) -> Agent:
    def reply(request):
        return first if first and len(request.items) == 1 else text

    return Agent(name, model=ScriptedModel(reply), **fields)


def kinds_of_run() -> dict[str, tuple[Agent, dict]]:
    inner = saying("inner")

    async def nested() -> str:
        """Run an agent."""
        return (await inner.run("Go.")).output

    @tool(confirm=True)
    async def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    said = [{"role": role, "content": "word " * 50} for role in ("user", "assistant")]
    edit = {"on_interaction": lambda _: Approve(arguments={"amount": 2})}
    return {
        "plain": (saying(), {}),
        "typed, with a validator": (
            saying(text='{"words": []}', output_type=Answer, output_validator=lambda _, it: it),
            {},
        ),
        "prompt function": (saying(system_prompt=[lambda ctx: f"For {ctx.user}."]), {}),
        "middleware": (saying(middleware=[Passing()]), {}),
        "handoff": (saying(first=call("hand_off_to_inner"), handoffs=[inner]), {}),
        "run inside a tool": (saying(first=call("nested"), tools=[nested]), {}),
        "edited approval": (saying(first=call("pay", amount=1), tools=[pay]), edit),
        "history of 100": (saying(), {"history": said * 50}),
        "file of 100 KB": (saying(), {"files": [File(b"word " * 20_000, name="a.txt")]}),
        "budget by user": (saying(), {"user": "ada"}),
    }


async def time_runs(count: int) -> dict[str, float]:
    times = {}
    for name, (agent, options) in kinds_of_run().items():
        budget = BudgetDefinition(name="daily", per="user", period="day", tokens=10**9)
        async with Runtime(definitions=[budget] if "user" in options else []) as runtime:
            await runtime.run(agent, "Warm up.", **options)
            started = time.process_time()
            for _ in range(count // 10):
                await asyncio.gather(*(runtime.run(agent, "Go.", **options) for _ in range(10)))
            times[name] = (time.process_time() - started) / count
    return times


def in_new_home(work) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RETINUE_HOME"] = f"{folder}/home"
        os.mkdir(f"{folder}/project")
        with chdir(f"{folder}/project"):
            return asyncio.run(work)


def main() -> None:
    server, port = start_model_server()
    os.environ |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "unused"}
    try:
        stored = [in_new_home(time_stored_work(size)) for size in SIZES]
    finally:
        server.terminate()
    print("| Seconds, at 50 and 500 | Python | Command | HTTP |")
    for name in STORED:
        pairs = zip(stored[0][name], stored[1][name], strict=True)
        print(f"| {name} |", *(f"{small:.2f}, {large:.2f} |" for small, large in pairs))
    few, many = (in_new_home(time_runs(count)) for count in (100, 1000))
    print("| CPU ms a run | In 100 | In 1,000 |")
    for name in few:
        print(f"| {name} | {few[name] * 1000:.2f} | {many[name] * 1000:.2f} |")


if __name__ == "__main__":
    main()
