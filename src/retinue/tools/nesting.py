"""Runs that a tool or a workflow begins with `agent.run`. Each is a child of that session."""

import asyncio
from collections import Counter
from contextvars import Token
from dataclasses import dataclass, field
from typing import Any

from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.host import delegating
from retinue.host.caller_values import running_call
from retinue.host.sponsors import Sponsor
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.tool import Output, ToolContext
from retinue.tree import inbox, lifecycle
from retinue.tree.repeats import message_digest
from retinue.tree.requests import Continue, Start


@dataclass(slots=True)
class RunningCall:
    """`with` it around users' code, whose runs then belong to this call."""

    context: ToolContext
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    is_over: bool = False
    _outer: Token[Any] = field(init=False)

    @property
    def app(self) -> str:
        return self.context.turn.session.app

    def __enter__(self) -> None:
        self._outer = running_call.set(self)

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        running_call.reset(self._outer)

    def key_for(self, work: Start | Continue) -> str:
        """The same when the tool runs again after a crash, and asks for the same."""
        turn, id = self.context.turn, self.context.call_id
        asked = turn.nesting.setdefault(id, Counter())
        what = f"{work.target} {message_digest(work)}"
        asked[what] += 1
        return f"{id} {work.key}" if work.key else f"{id} {what} {asked[what]}"


def enclosing_call() -> RunningCall | Sponsor | None:
    """None also in a task or thread that has outlived its tool or other function."""
    call: RunningCall | Sponsor | None = running_call.get()
    return None if call is None or call.is_over else call


async def conclude(turn: Turn, call_id: str, output: Output, *, was_lost: bool) -> None:
    """A call's runs end with it. If a crash took its tool, they finish and report instead."""
    turn.nesting.pop(call_id, None)
    if was_lost:
        begun = await turn.read(lambda tx: _begun(tx, turn, call_id))
        going_on = [c for c in begun if c.outcome or await delegating.revive(turn, c)]
        for child in going_on:
            report = inbox.describe(await delegating.collect(turn, child), child.session)
            output.text += f"\n\n[It had begun a run, id {child.session}, which gave:]\n{report}"
    output.consumes += tuple(await turn.write(lambda tx: _end_all(tx, turn, call_id)))


def conclude_unreported(turn: Turn, call_id: str) -> None:
    """The same for a workflow or its step, where no model is told of them."""

    def end(tx: Transaction) -> None:
        for child in _end_all(tx, turn, call_id):
            tx.inbox.consume(turn.session.id, child)

    if turn.nesting.pop(call_id, None) and not turn.goes_on_later:
        turn.journal.write(turn.row.root, end)


def _begun(tx: Transaction, turn: Turn, call_id: str) -> list[TurnRow]:
    children = tx.turns.dispatched_by(turn.row.id)
    return [each for each in children if each.spec.nested and each.spec.nested.call == call_id]


def _end_all(tx: Transaction, turn: Turn, call_id: str) -> list[str]:
    children = [child.id for child in _begun(tx, turn, call_id)]
    for id in reversed(children):  # the queued ones first, so that none starts
        _abandon(tx, id)
    return children


def give_up(turn: Turn, child: str) -> None:
    """It does not wait, and holds whether or not the turn itself is ending."""
    turn.journal.write(turn.row.root, lambda tx: _abandon(tx, child))


def _abandon(tx: Transaction, turn_id: str) -> None:
    if (child := tx.turn(turn_id)).state != "done":
        gone = Outcome("abandoned", error="the tool that began it no longer waits for it.")
        lifecycle.end_turn(tx, child, gone, tell=False)
