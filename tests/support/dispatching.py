"""Agents that are shell scripts, for tests of the thin commands."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from retinue import Runtime
from support.programs import eventually, retinue, retinue_json

FREE = ("--permission-mode", "unrestricted")


def save(more="", **scripts):
    """Save `sh`, whose prompt is its script, an agent for each script given, and `more` YAML."""
    lines = ["agents:", "  - {name: sh, engine: command, command: [sh]}"]
    for name, script in scripts.items():
        Path(f"{name}.sh").write_text(script)
        lines.append(f"  - {{name: {name}, engine: command, command: [sh, {name}.sh]}}")
    Path("agents.yaml").write_text("\n".join([*lines, more]))

    async def work():
        async with Runtime() as runtime:
            await runtime.save(await runtime.load("agents.yaml"))

    with ThreadPoolExecutor(1) as thread:  # the test may have an event loop of its own
        thread.submit(asyncio.run, work()).result()


def until(file):
    """A line of shell that waits for the test to create a file."""
    return f"while [ ! -e {file} ]; do sleep 0.05; done"


def appears(file):
    return eventually(lambda: Path(file).exists() and Path(file).read_text())


def ask(*args, **options):
    return retinue("request", "-q", *args, **options).stdout.removesuffix("\n")


def begin(*args, **options):
    """Dispatch a turn that goes on in the background, and give its session's id."""
    return retinue_json("request", "-q", *args, "--timeout", 0, code=124, **options)["session_id"]


def job(*args, **options):
    return retinue("job", "run", *args, **options).stdout.strip()


def daemon_pid():
    return retinue_json("daemon", "status")["pid"]


def has_ended(pid):
    with suppress(OSError):
        return not os.readlink(f"/proc/{int(pid)}/cwd")
    return True
