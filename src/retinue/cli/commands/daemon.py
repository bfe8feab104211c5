import os
import time
from typing import Any

import click

from retinue.cli.client import call_running_daemons
from retinue.cli.options import json_option
from retinue.cli.output import duration, out, out_json, say
from retinue.sockets.address import daemon_file

STOP_SECONDS = 30


@click.group("daemon")
def command() -> None:
    """The background process that runs dispatches. It starts and ends by itself."""


@command.command("status")
@json_option
def status(as_json: bool) -> None:
    """Say whether it is running. This does not start it."""
    found = _summed(call_running_daemons("daemon-status"))
    files = {"socket": daemon_file("sock"), "log": daemon_file("log")}
    if as_json:
        out_json({"running": bool(found), "pid": None, **(found or {}), **files})
    elif found:
        age = duration(time.time() - found["started_at"])
        out(f"Running for {age} as process {found['pid']}. Trees with work: {found['trees']}.")
        out(f"Log: {files['log']}")
    else:
        out("Not running.")


@command.command("stop")
@json_option
def stop(as_json: bool) -> None:
    """End it. Its trees are suspended, and go on when a command starts it again."""
    found = _summed(stopping := call_running_daemons("daemon-stop"))
    deadline = time.monotonic() + STOP_SECONDS
    while any(_is_running(each["pid"]) for each in stopping) and time.monotonic() < deadline:
        time.sleep(0.01)
    if as_json:
        out_json({"stopped": bool(found)})
    else:
        say(f"Stopped. Trees suspended: {found['trees']}." if found else "It was not running.")


def _summed(answers: list[dict[str, Any]]) -> dict[str, Any] | None:
    return answers[0] | {"trees": sum(each["trees"] for each in answers)} if answers else None


def _is_running(pid: int) -> bool:
    """A process that has ended but is not yet reaped no longer has a working folder."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return os.path.exists(f"/proc/{pid}/cwd") or not os.path.exists("/proc/self")
