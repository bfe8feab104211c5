"""Random dispatches, stops, messages, approvals and restarts, against the guarantees."""

import asyncio
import os
import tempfile
from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from support.trees import assert_sound

from retinue import Agent, Limits, Refused, Runtime, ToolContext, tool
from retinue.core.events import Message, Reply, ToolResult
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel, call

LIMITS = Limits(fanout=2, sessions=12, usd=60)
# Each letter is one call of the next reply: block on a child, background one, pay, fail, wait.
PLANS = st.text("bgpfw", min_size=1, max_size=4)
PICK = st.integers(0, 30)


class Trees(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.loop = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.paid, self.approved, self.faults = [], set(), []

        @tool(confirm=True)
        async def pay(ctx: ToolContext):
            self.paid.append(ctx.call_id)
            await asyncio.sleep(0.002)

        model = ScriptedModel(self.reply, usd=1)
        self.top = Agent("leaf", model=model, tools=[pay])
        for name in ("mid", "top"):
            self.top = Agent(name, model=model, tools=[pay], delegates=[self.top], limits=LIMITS)
        self.open()

    def open(self):
        url = f"sqlite:///{os.path.join(self.folder.name, 'store.db')}"
        self.runtime = self.loop.run(Runtime(database_url=url, definitions=[self.top]).__aenter__())

    async def reply(self, request):
        calls = [c.id for item in request.items if isinstance(item, Reply) for c in item.calls]
        if calls != [item.call_id for item in request.items if isinstance(item, ToolResult)]:
            self.faults.append("a request had a call without exactly one result")
        await asyncio.sleep(0.001)
        last = request.items[-1]
        if not isinstance(last, Message) or last.source not in ("user", "parent"):
            return f"result {os.urandom(6).hex()}"
        if last.text == "f":
            return ModelError("scripted")
        spawn, rest = request.tools[0].name, last.text[1:] or "w"
        choices = {
            "b": call(spawn, task=rest),
            "g": call(spawn, task=rest, background=True),
            "p": call("pay"),
            "w": call("manage_children", action="wait"),
        }
        return [choices[letter] for letter in last.text if letter in choices] or "nothing to do"

    def rows(self):
        read = self.runtime.host.journal.read(lambda tx: tx.session_rows("1 = 1 ORDER BY created"))
        return self.loop.run(read)

    def on_session(self, pick, action):
        if rows := self.rows():
            with suppress(Refused):
                self.loop.run(action(self.runtime.session(rows[pick % len(rows)].id)))

    @rule(plan=PLANS, chat=st.booleans())
    def dispatch(self, plan, chat):
        self.loop.run(self.runtime.start("top", plan, chat=chat))

    @rule(milliseconds=st.integers(1, 25))
    def let_it_run(self, milliseconds):
        self.loop.run(asyncio.sleep(milliseconds / 1000))

    @rule(pick=PICK, close=st.booleans())
    def stop(self, pick, close):
        self.on_session(pick, lambda session: session.close() if close else session.stop())

    @rule(pick=PICK, plan=PLANS)
    def send(self, pick, plan):
        self.on_session(pick, lambda session: session.send(plan))

    @rule(pick=PICK, approve=st.booleans())
    def answer(self, pick, approve):
        if pending := self.loop.run(self.runtime.interactions()):
            self.loop.run(self.respond(pending[pick % len(pending)], approve))

    async def respond(self, interaction, approve):
        if approve:
            self.approved.add(interaction.call_id)
        with suppress(Refused):
            await self.runtime.respond(interaction, approve)

    @rule()
    def restart(self):
        self.loop.run(self.runtime.__aexit__())
        self.open()

    @invariant()
    def caps_hold_and_nothing_is_orphaned(self):
        rows = self.rows()
        by_id, live = {row.id: row for row in rows}, Counter(row.parent for row in rows if row.busy)
        assert all(row.live == live[row.id] <= LIMITS.fanout for row in rows)
        assert max(Counter(row.root for row in rows).values(), default=0) <= LIMITS.sessions
        assert all(by_id[row.parent].busy for row in rows if row.busy and row.parent)
        assert not any(row.busy for row in rows if row.closed)

    @invariant()
    def only_approved_calls_run_and_only_once(self):
        assert len(set(self.paid)) == len(self.paid) and set(self.paid) <= self.approved
        assert not self.faults

    def teardown(self):
        try:
            self.loop.run(asyncio.wait_for(self.settle(), 60))
        finally:
            self.loop.run(self.runtime.__aexit__())
            self.loop.close()
            self.folder.cleanup()

    async def settle(self):
        """Every tree can finish, and each outcome is then in its parent's history or inbox, once."""
        read = self.runtime.host.journal.read
        while await read(lambda tx: tx.sessions.busy_roots()):
            for interaction in await self.runtime.interactions():
                await self.respond(interaction, True)
            await asyncio.sleep(0.005)
        unread = {row[0] for row in await read(lambda tx: tx.all("SELECT turn FROM inbox"))}
        for root in await self.runtime.sessions(limit=99):
            events = await assert_sound(self.runtime.session(root.id))
            for turn in await read(lambda tx, root=root: tx.turns.of_tree(root.id)):
                assert turn.outcome.kind != "failed", turn.outcome.error
                if (
                    turn.parent
                    and turn.outcome.output.startswith("result")
                    and turn.outcome.kind == "result"
                ):
                    texts = [e.text for e in events if e.session_id == turn.parent]
                    heard = sum(
                        turn.outcome.output in t
                        for t in texts
                        if "without a result" not in t or "]\n" in t
                    )
                    assert heard + (turn.id in unread) == 1


TestTrees = Trees.TestCase
TestTrees.settings = settings(
    max_examples=int(os.environ.get("EXAMPLES", 25)),
    stateful_step_count=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
