"""Reuse together with attachments, and with runs inside tools."""

import re

import pytest
from support.reuse import NOTHING, Desk, child_ids
from support.trees import steps

from retinue import Agent, Runtime
from retinue.testing import Recording, call


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


async def assert_reused_and_replayed(runtime, desk, lead, path):
    first = await runtime.run(lead, "Go.")
    await runtime.session(first.session_id).record(path)
    desk.forget()
    for source in (first.session_id, Recording(path)):
        same = await runtime.run(lead, "Go.", reuse=source)
        assert (same.output, desk.forget()) == (first.output, NOTHING)
    return first


@pytest.mark.parametrize("background", [False, True])
async def test_a_childs_long_answer_is_attached_by_its_id(runtime, tmp_path, background):
    desk = Desk()

    def script(request):
        last = request.items[-1].text
        if not steps(request):
            return call("spawn_long", task="Go.", background=background)
        if "xxx" in last:
            ids = re.findall(r"\[id: (\w+)\]", last) or child_ids(request)
            return call("spawn_reader", task="Read.", attach=ids[:1])
        return "Read." if "got 1" in last else "Waiting."

    long = Agent("long", model=desk.model("long", lambda _: "x" * 2000))
    count = desk.model("reader", lambda r: f"got {len(r.items[-1].attachments)}")
    lead = Agent(
        "lead", model=desk.model("lead", script), delegates=[long, Agent("reader", model=count)]
    )
    first = await assert_reused_and_replayed(runtime, desk, lead, tmp_path / "run.yaml")
    assert first.output == "Read."


async def test_what_a_reused_call_attached_is_not_read_again(runtime, tmp_path, monkeypatch):
    desk = Desk()
    monkeypatch.chdir(tmp_path)

    def script(request):
        if steps(request):
            return request.items[-1].text
        return call("spawn_reader", task="Read.", attach=["notes.txt"])

    def read(request):
        return desk.noisy("Read.")

    reader = Agent("reader", model=desk.model("reader", read))
    lead = Agent("lead", model=desk.model("lead", script), delegates=[reader], tools=["read_file"])
    (tmp_path / "notes.txt").write_text("old")
    first = await assert_reused_and_replayed(runtime, desk, lead, tmp_path / "run.yaml")
    assert first.output.startswith("Read.")
    (tmp_path / "notes.txt").unlink()
    for source in (first.session_id, Recording(tmp_path / "run.yaml")):
        assert (await runtime.run(lead, "Go.", reuse=source)).output == first.output
    assert desk.forget() == NOTHING

    (tmp_path / "notes.txt").write_text("new")
    await runtime.run(lead, "Go.", reuse=first.session_id, rerun=["spawn_reader"])
    assert desk.forget() == ({"reader": 1, "lead": 1}, [])


async def test_a_tool_that_ran_an_agent_is_reused_with_it(runtime, tmp_path):
    desk = Desk()
    inner = desk.researcher()

    async def study(topic: str) -> str:
        """Study a topic."""
        return (await inner.run(topic)).output

    def script(request):
        return request.items[-1].text if steps(request) else call("study", topic="cats")

    lead = Agent("lead", model=desk.model("lead", script), tools=[study])
    first = await assert_reused_and_replayed(runtime, desk, lead, tmp_path / "run.yaml")
    again = await runtime.run(lead, "Go.", reuse=first.session_id, rerun=["study"])
    assert (again.output, desk.forget()) == (first.output, NOTHING)
    await runtime.run(lead, "Go.", reuse=first.session_id, rerun=["study", "lookup"])
    assert desk.forget() == ({}, ["cats"])
