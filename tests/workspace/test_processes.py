import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import eventually, need
from support.sites import site

from retinue.workspace.boundary import Boundary, SetupError
from retinue.workspace.processes import start_process, wrap_process

STUBBORN = "trap '' TERM; setsid sleep 600 & echo $!; sleep 600 & echo $!; wait"
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).status)"


def alive(pid):
    return Path(f"/proc/{int(pid)}").exists()


async def output(argv, boundary, **extras):
    async with start_process(argv, boundary, stderr=subprocess.STDOUT, **extras) as process:
        return (await process.communicate())[0].decode()


@pytest.fixture
def plain(tmp_path):
    return Boundary(str(tmp_path))


@pytest.fixture
def bwrap():
    need(shutil.which("bwrap"), "bubblewrap")


async def test_a_process_gets_its_input_a_minimal_environment_and_its_exit_code(plain, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    script = "cat; echo $OPENAI_API_KEY/$EXTRA; pwd; exit 3"
    async with start_process(["sh", "-c", script], plain, env={"EXTRA": "x"}) as process:
        said, _ = await process.communicate(b"in ")
    assert (said.decode(), process.returncode) == (f"in /x\n{plain.workspace}\n", 3)


async def test_a_missing_program_is_named(plain):
    with pytest.raises(SetupError, match="cannot run no-such-program: it was not found"):
        await output(["no-such-program"], plain)


async def test_leaving_the_block_ends_even_those_that_left_the_group_or_ignore_sigterm(plain):
    async with start_process(["sh", "-c", STUBBORN], plain) as process:
        pids = [await process.stdout.readline() for _ in range(2)]
    assert not any(map(alive, pids))


async def test_what_a_program_leaves_behind_ends_with_it(plain):
    assert not alive(await output(["sh", "-c", "setsid sleep 600 & echo $!"], plain))


async def test_cancelling_ends_a_process_whose_output_nobody_reads(plain):
    started = asyncio.get_running_loop().create_future()

    async def run():
        async with start_process(["sh", "-c", "echo $$; exec yes"], plain) as process:
            process.stdin.write(b"x" * 2**20)
            started.set_result(await process.stdout.readline())
            await asyncio.Event().wait()

    task = asyncio.create_task(run())
    pid = await started
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and not alive(pid)


def test_nothing_outlives_a_killed_runtime():
    script = f"""
import asyncio
from retinue.workspace.processes import Boundary, start_process
async def main():
    async with start_process(["sh", "-c", {STUBBORN!r}], Boundary("."), stdout=None) as process:
        await process.wait()
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as runtime:
        pids = [runtime.stdout.readline() for _ in range(2)]
        runtime.kill()
        eventually(lambda: not any(map(alive, pids)))


async def test_a_wrapped_program_is_scrubbed_and_ends_when_its_starter_kills_it(plain):
    async with wrap_process(["sh", "-c"], plain, keep=["SDK_*"]) as launch:
        env = os.environ | {"OUR_KEY": "secret", "SDK_MODE": "on"} | launch.env
        argv = [*launch.argv, f"echo $OUR_KEY/$SDK_MODE; {STUBBORN}"]
        with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) as process:
            said, *pids = [process.stdout.readline() for _ in range(3)]
            process.kill()
    assert said == b"/on\n"
    eventually(lambda: not any(map(alive, pids)))


async def test_a_sandbox_hides_both_homes_even_inside_its_workspace(bwrap, home, tmp_path):
    home.mkdir()
    (home / "key").write_text("hidden")
    (home.parent / "diary").write_text("hidden")
    script = f"cat {home}/key {home.parent}/diary; echo made > {tmp_path}/file; echo done"
    for workspace in (tmp_path, tmp_path.parent):
        said = await output(["sh", "-c", script], Boundary(str(workspace), sandbox=True))
        assert "hidden" not in said and said.endswith("done\n")
        assert (tmp_path / "file").read_text() == "made\n"
    with pytest.raises(SetupError, match="a sandbox hides"):
        await output(["true"], Boundary(str(home.parent), sandbox=True))


@pytest.mark.parametrize("sandbox", [True, False])
async def test_the_network_policy_decides_what_a_process_reaches(bwrap, tmp_path, sandbox):
    need(shutil.which("tinyproxy"), "tinyproxy")

    async def fetch(url, network, **extras):
        boundary = Boundary(str(tmp_path), sandbox, network)
        return await output([sys.executable, "-c", FETCH, url], boundary, **extras)

    async with site() as server:
        assert await fetch(server.url, None) == "200\n"
        assert "Connection refused" in await fetch(server.url, ())
        assert await fetch(server.url, (), ports=[server.port]) == "200\n"
        assert await fetch(server.url, ("127.0.0.1",)) == "200\n"
        assert "403" in await fetch(server.url, ("localhost",))
        assert "Connection refused" in await fetch(
            server.url, ("127.0.0.1",), env={"no_proxy": "*"}
        )
        assert len(server.requests) == 3
