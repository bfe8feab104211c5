import os
import time

import click

from retinue.cli.client import call_running_daemon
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
    found = call_running_daemon("daemon-status")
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
    found = call_running_daemon("daemon-stop")
    deadline = time.monotonic() + STOP_SECONDS
    while found and _is_running(found["pid"]) and time.monotonic() < deadline:
        time.sleep(0.01)
    if as_json:
        out_json({"stopped": bool(found)})
    else:
        say(f"Stopped. Trees suspended: {found['trees']}." if found else "It was not running.")


def _is_running(pid: int) -> bool:
    """A process that has ended but is not yet reaped no longer has a working folder."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return os.path.exists(f"/proc/{pid}/cwd") or not os.path.exists("/proc/self")
