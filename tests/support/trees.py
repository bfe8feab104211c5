"""Looking at trees from tests."""

import asyncio
from collections import Counter
from contextlib import aclosing

from retinue.core.events import Reply, ToolResult
from retinue.service import operations, runs


def results(request):
    """The tool results in a `ScriptedModel` request."""
    return [item.text for item in request.items if isinstance(item, ToolResult)]


def steps(request):
    return sum(isinstance(item, Reply) for item in request.items)


def said(request):
    return "\n".join(item.text for item in request.items)


def relay(*replies):
    """A script that each session follows for itself, and that then answers with its results."""

    def reply(request):
        step = steps(request)
        return replies[step] if step < len(replies) else " | ".join(results(request))

    return reply


class Gate:
    """A reply that waits until the test lets it through."""

    def __init__(self, reply="through"):
        self.reply, self.reached, self.open = reply, asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.reached.set()
        await self.open.wait()
        return self.reply


async def seen(session, type, agent=None, count=1):
    """Wait until the tree has stored that many events of a type."""
    forever = asyncio.get_running_loop().create_future()
    async with asyncio.timeout(60), aclosing(session.events(until=forever)) as events:
        async for event in events:
            count -= event.type == type and agent in (None, event.agent)
            if not count:
                return event
    return None


async def assert_sound(session):
    """The guarantees that can be read from a quiet tree's journal."""
    events = [event async for event in session.events(live=False)]
    calls = Counter(c.id for e in events if e.type == "reply" for c in e.event.calls)
    assert calls == Counter(e.event.call_id for e in events if e.type == "tool_result")
    assert set(calls.values()) <= {1}
    views = await session.tree()
    assert {view.state for view in views} <= {"FINISHED", "CLOSED", "AWAITING"}
    ended = Counter(e.session_id for e in events if e.type == "turn_ended")
    assert ended == {view.id: view.turns for view in views if view.turns}
    assert await session.interactions() == []
    rows = await session._caller.read_session(
        session.id, lambda tx, row: tx.sessions.of_tree(row.root)
    )
    assert not any(row.live or row.asks or row.busy or row.queued or row.running for row in rows)
    return events


async def orchestration_run(runtime, id):
    """The record of an orchestration's run, as the HTTP API gives it."""
    return (await runs.get_run(runtime.caller(), operations.GetRun(id))).to_data()
