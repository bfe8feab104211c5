"""Runs that a function tool begins in its own code. Each is a child of the tool's session."""

import asyncio
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass

from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.host import delegating
from retinue.host.caller_values import NOT_INHERITED
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.tool import Output, ToolContext
from retinue.tree import inbox, lifecycle
from retinue.tree.repeats import message_digest
from retinue.tree.requests import Continue, Start


@dataclass(slots=True)
class RunningCall:
    context: ToolContext
    loop: asyncio.AbstractEventLoop
    is_over: bool = False

    def key_for(self, work: Start | Continue) -> str:
        """The same when the tool runs again after a crash, and asks for the same."""
        turn, id = self.context.turn, self.context.call_id
        asked = turn.nesting.setdefault(id, Counter())
        what = f"{work.target} {message_digest(work)}"
        asked[what] += 1
        return f"{id} {work.key}" if work.key else f"{id} {what} {asked[what]}"


running_call: ContextVar[RunningCall | None] = ContextVar(NOT_INHERITED, default=None)


def enclosing_call() -> RunningCall | None:
    """None also in a task or thread that has outlived its tool."""
    call = running_call.get()
    return None if call is None or call.is_over else call


async def conclude(turn: Turn, call_id: str, output: Output, *, was_lost: bool) -> None:
    """A call's runs end with it. If a crash took its tool, they finish and report instead."""

    def begun(tx: Transaction) -> list[TurnRow]:
        children = tx.turns.dispatched_by(turn.row.id)
        return [each for each in children if each.spec.nested and each.spec.nested.call == call_id]

    def end_all(tx: Transaction) -> list[str]:
        children = [child.id for child in begun(tx)]
        for id in reversed(children):  # the queued ones first, so that none starts
            _abandon(tx, id)
        return children

    turn.nesting.pop(call_id, None)
    if was_lost:
        going_on = [
            c for c in await turn.read(begun) if c.outcome or await delegating.revive(turn, c)
        ]
        for child in going_on:
            report = inbox.describe(await delegating.collect(turn, child), child.session)
            output.text += f"\n\n[It had begun a run, id {child.session}, which gave:]\n{report}"
    output.consumes += tuple(await turn.write(end_all))


def give_up(turn: Turn, child: str) -> None:
    """It does not wait, and holds whether or not the turn itself is ending."""
    turn.journal.write(turn.row.root, lambda tx: _abandon(tx, child))


def _abandon(tx: Transaction, turn_id: str) -> None:
    if (child := tx.turn(turn_id)).state != "done":
        gone = Outcome("abandoned", error="the tool that began it no longer waits for it.")
        lifecycle.end_turn(tx, child, gone, tell=False)
