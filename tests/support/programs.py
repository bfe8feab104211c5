"""Running real processes."""

import json
import os
import subprocess
import sys
import time

import pytest

RETINUE = [sys.executable, "-m", "retinue"]


def need(found, what):
    """Skip on a machine that lacks a program, but never in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def retinue(*args, code=0, input="", **options):
    done = subprocess.run(
        [*RETINUE, *map(str, args)],
        input=input,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert done.returncode == code, done.stderr
    return done


def retinue_json(*args, **options):
    return json.loads(retinue(*args, "--json", **options).stdout)


def spawn(*args, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*RETINUE, *map(str, args)], text=True, **pipes | options)


def eventually(probe, seconds=60):
    """For what another process does, when there is no event to wait on."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
