"""A full disk and a read-only home, made real with bubblewrap's mounts."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from support.programs import RETINUE, need, retinue

from retinue.testing import call

TEAM = 'agents: [{name: solo, model: "openai-chat:m", tools: ["big:fetch"], limits: {steps: 99}}]'
BIG = """
def fetch(step: int) -> str:
    print(step, file=open("calls.log", "a"))
    return "x" * 40_000
"""


def inside(mounts, script):
    command = [need(shutil.which("bwrap"), "bubblewrap"), "--dev-bind", "/", "/", *map(str, mounts)]
    script = script.replace("RETINUE ", shlex.join(RETINUE) + " ")
    return subprocess.run(
        [*command, "sh", "-c", script], capture_output=True, text=True, timeout=150
    )


def test_a_full_disk_suspends_the_run_and_loses_nothing(provider, home):
    Path("team.yaml").write_text(TEAM)
    Path("big.py").write_text(BIG)
    provider.script["m"] = lambda seen: (
        call("fetch", step=seen.steps) if seen.steps < 30 else "Done."
    )
    done = inside(
        ["--size", 16 * 2**20, "--tmpfs", home],
        f"""head -c 15000000 /dev/zero > {home}/filler
        RETINUE run team.yaml go --id job; echo "exit $?" >&2
        rm {home}/filler
        RETINUE resume job --json""",
    )
    assert "database or disk is full" in done.stderr and "exit 1" in done.stderr
    assert "Traceback" not in done.stderr and "retinue resume" in done.stderr
    result = json.loads(done.stdout)
    assert (result["output"], result["turn"], result["usage"]["requests"]) == ("Done.", 1, 31)
    assert Path("calls.log").read_text().split() == [str(step) for step in range(30)]


def test_a_read_only_home_is_named(home):
    retinue("list")
    done = inside(["--ro-bind", home, home], "RETINUE list")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Read-only file system" in done.stderr and "Set RETINUE_HOME" in done.stderr
