"""A program's conversations as sessions: its own, and one for each subagent that it starts."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Literal

from retinue.core.events import Call, Charged, Delta, Event, Log, Reply, ToolResult, ToolStarted
from retinue.core.outcomes import Outcome, Usage
from retinue.core.values import storable
from retinue.errors import Refused
from retinue.host import delegating
from retinue.host.turn import Turn
from retinue.tree.budgets import LimitReached
from retinue.tree.requests import Mirror as MirrorRequest

NO_RESULT = "The program reported no result for this call, so its outcome is unknown."
VANISHED = Outcome("hangup", error="the program that ran this subagent has ended.")

_followed: dict[str | None, list["Mirror"]] = {}
"""This process's subagents, by conversation, in the order of their turns."""


def new_id() -> str:
    """A program's own ids may repeat in a later turn."""
    return os.urandom(8).hex()


class Mirror:
    """Records one turn of one conversation. Reporting to it never waits."""

    def __init__(self, owner: Turn, id: str = "", parent: "Mirror | None" = None) -> None:
        self.owner, self.id, self.parent = owner, id, parent
        """`owner` is the turn that runs the program, and `id` the program's name for this."""
        self.turn: Turn | None = None if parent else owner
        self.outcome: Outcome | None = None
        self.model: str = parent.model if parent else ""
        self.last_text = ""
        self.forwarded: Outcome | None = None
        """A child's result that it gave as its own."""
        self.calls: dict[str, Call] = {}
        """The open ones, by the program's id."""
        self.ended, self._settled = asyncio.Event(), asyncio.Event()
        self._backlog: list[Event] = []
        self._reply, self._pauses, self._working = new_id(), 0, ExitStack()
        self._is_working = self._idle = False
        if not parent:
            self._settled.set()

    async def live_turn(self) -> Turn | None:
        """The turn once it has begun, unless it is over."""
        await self._settled.wait()
        return None if self.outcome else self.turn

    def stream(self, text: str, kind: Literal["text", "reasoning"] = "text") -> None:
        if self.turn and not self.outcome:
            self.turn.emit(Delta(self._reply, self._clean(text), kind))

    def reply(self, text: str = "", reasoning: str = "") -> None:
        if text or reasoning:
            self.last_text = self._clean(text) or self.last_text
            self._replied(self._clean(text), (), self._clean(reasoning))

    def call(self, id: str, name: str, arguments: Any, *, started: bool = True) -> Call:
        if id not in self.calls:
            named = arguments if isinstance(arguments, dict) else {"input": arguments}
            text = self._clean(json.dumps(named, ensure_ascii=False))
            call = self.calls[id] = Call(new_id(), self._clean(name), text, storable(id))
            self.last_text = ""
            self._replied("", (call,), "")
            if started:
                self.record(ToolStarted(call.id, call.name))
            self._update()
        return self.calls[id]

    def result(self, id: str, text: str, *, error: bool = False) -> None:
        if call := self.calls.get(id):
            self.record(ToolResult(call.id, call.name, self._clean(text), error=error))
            self.forget(id)

    def forget(self, id: str) -> None:
        """The call's result is recorded."""
        self.calls.pop(id, None)
        self._update()

    def charge(self, usage: Usage) -> None:
        if self.outcome:  # what a stopped subagent spent still counts
            self.owner.record(Charged(usage))
        else:
            self.record(Charged(usage))

    def record(self, event: Event) -> None:
        if self.outcome:
            return
        if self.turn:
            self.turn.record(event)
        else:
            self._backlog.append(event)

    def rest(self, idle: bool) -> None:
        """Whether it has answered, and at most waits for subagents."""
        self._idle = idle
        self._update()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While it waits for a person. So do those above it, since not every program reports
        that a conversation is waiting for its subagent."""
        self._pauses += 1
        self._update()
        try:
            with self.parent.paused() if self.parent else nullcontext():
                yield
        finally:
            self._pauses -= 1
            self._update()

    def end(self, outcome: Outcome) -> None:
        if not self.outcome:
            for id in list(self.calls):
                self.result(id, NO_RESULT, error=True)
            self.outcome = outcome
            self._update()
            self.ended.set()

    async def follow(self, request: MirrorRequest, stopped: Callable[["Mirror"], None]) -> None:
        """Give a subagent its turn, and call `stopped` if someone else ends that."""
        assert self.parent
        outcome = Outcome("abandoned", error="its parent was stopped.")
        key = request.conversation
        _followed.setdefault(key, []).append(self)
        try:
            await self.parent._settled.wait()
            if above := self.parent.turn:
                outcome = await delegating.collect(above, await delegating.dispatch(above, request))
        except Refused as error:
            if error.code == "CAP_REACHED":
                outcome = Outcome("limit-reached", error=str(error))
                self.owner.log(Log("warning", f"a subagent is stopped: {error}"))
                self.owner.record(*(each for each in self._backlog if isinstance(each, Charged)))
                if not request.stoppable:
                    raise LimitReached(str(error)) from None
        finally:
            self._settled.set()
            _followed[key].remove(self)
            if not _followed[key]:
                del _followed[key]
        if not self.outcome:
            self.calls.clear()  # ending the turn gave them results
            self.end(outcome)
            stopped(self)

    async def occupy(self, turn: Turn) -> Outcome:
        self.turn = turn
        if self._backlog:
            turn.record(*self._backlog)
        self._update()
        self._settled.set()
        await self.ended.wait()
        assert self.outcome
        return self.outcome

    def _replied(self, text: str, calls: tuple[Call, ...], reasoning: str) -> None:
        self.record(Reply(self._reply, text, calls, reasoning, model=self.model))
        self._reply = new_id()

    def _update(self) -> None:
        """A conversation with a live subagent counts as waiting unless its model is at work."""
        working = not (self.calls or self._pauses or self._idle or self.outcome)
        if self.turn and working != self._is_working:
            self._is_working = working
            if working:
                self._working.enter_context(self.turn.activity.working)
            else:
                self._working.close()

    def _clean(self, text: str) -> str:
        return self.owner.plan.pool.redact(storable(text))


async def run(turn: Turn) -> Outcome:
    """Carry out a subagent's turn, which is only to let its mirror record."""
    for mirror in _followed.get(turn.session.conversation, ()):
        if not mirror.turn:
            return await mirror.occupy(turn)
    return VANISHED
