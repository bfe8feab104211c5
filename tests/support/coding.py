"""The same steps in the words of each coding agent's model."""

import asyncio
import os
from pathlib import Path

from retinue import Agent
from retinue.testing import call

WAIT = call("collaboration.wait_agent", timeout_ms=120_000)


def coder(engine, name="coder", **fields):
    return Agent(name, engine=engine, **fields)


def shell(engine, command):
    if engine == "claude":
        return call("Bash", command=command)
    return call("exec_command", cmd=command, yield_time_ms=30_000)


def write(engine, path, text):
    if engine == "claude":
        return call("Write", file_path=os.path.abspath(path), content=f"{text}\n")
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
    return shell(engine, f"apply_patch <<'END'\n{patch}\nEND")


def subagent(engine, marker, background=False):
    """The steps that start a subagent and, unless it is in the background, wait for it."""
    if engine == "claude":
        given = {"description": marker, "prompt": f"@@{marker}", "run_in_background": background}
        return [call("Agent", subagent_type="general-purpose", **given)]
    given = {"task_name": marker, "message": f"@@{marker}", "fork_turns": "none"}
    return [call("collaboration.spawn_agent", **given), *[WAIT] * (not background)]


def mcp(engine, server, tool, **arguments):
    return call(f"mcp__{server}{'__' if engine == 'claude' else '.'}{tool}", **arguments)


async def until(probe):
    async with asyncio.timeout(90):
        while not (found := probe()):
            await asyncio.sleep(0.02)
    return found


def processes_in(folder):
    """The ids of the processes, other than this one, that work in a folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() == Path(folder) and int(entry.name) != os.getpid():
                found.append(int(entry.name))
        except OSError:
            continue
    return found
