"""A server or a worker that is told to end while a tool runs."""

from contextlib import ExitStack

import pytest
from support.programs import retinue
from support.scripts import write
from support.server import Server, ok, sent, team
from support.workers import Workers

from retinue.testing import call

TOOLS = '''
import asyncio, os, signal

async def pay(ending: bool, seconds: float) -> str:
    """Pay."""
    open("paid", "a").write(f"{os.getpid()}\\n")
    if ending:
        os.kill(os.getpid(), signal.SIGTERM)
    await asyncio.sleep(seconds)
    return str(os.getpid())
'''


@pytest.fixture(params=["server", "worker"])
def paid_across_an_end(request, postgres, provider, tmp_path, monkeypatch):
    """Makes calls, of which one ends its process. Gives their results and both processes' ids."""
    write(tmp_path, {"tools.py": TOOLS})
    has_workers = request.param == "worker"
    if has_workers:
        monkeypatch.setenv("RETINUE_DATABASE_URL", postgres.new_database())

    def run(calls):
        provider.script["lead"] = [calls, "Done."]
        with ExitStack() as stack:
            server = stack.enter_context(
                Server("--import", "tools", *["--no-worker"] * has_workers)
            )
            workers = stack.enter_context(Workers(tmp_path))
            [first] = workers.start("--import", "tools") if has_workers else [server.process]
            team(server, "lead")
            ok(server.api.patch("/agents/lead", json={"tools": ["tools:pay"]}))
            start = {"target": "lead", "prompt": "Go."}
            id = ok(server.api.post("/operations/start-session", json=start))["session_id"]
            assert first.wait(60) == 0
            if has_workers:
                [second] = workers.start("--import", "tools")
            else:
                server.start()
                second = server.process
            list(sent(server.api.get(f"/sessions/{id}/events?until=quiet").text))
        return provider.asked("lead")[-1].results, str(first.pid), str(second.pid)

    return run


def test_a_call_in_flight_finishes_and_the_next_moves(paid_across_an_end, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "3600")
    calls = [call("pay", ending=True, seconds=1), call("pay", ending=False, seconds=0)]
    results, first, second = paid_across_an_end(calls)
    assert results == (tmp_path / "paid").read_text().split() == [first, second]


def test_a_call_that_outlasts_the_wait_is_cut_off(paid_across_an_end, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "1")
    [result], first, _ = paid_across_an_end(call("pay", ending=True, seconds=3600))
    assert "its outcome is unknown" in result
    assert (tmp_path / "paid").read_text().split() == [first]


def test_a_wait_that_is_no_number_is_refused_at_the_start(monkeypatch):
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "5s")
    refusal = retinue("serve", "--port", "0", code=2).stderr
    assert 'RETINUE_DRAIN_SECONDS must be from 0 to 3600, not "5s"' in refusal
