"""A journalled function's calls to children: replayed, reattached to, or made anew."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from retinue.core.attachments import Attachment
from retinue.core.events import CallEnded, Event
from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.engines.workflow import values
from retinue.engines.workflow.replay import Replay
from retinue.errors import DefinitionError, MissingCode, Refused, StoreError
from retinue.host import delegating
from retinue.host.turn import Superseded
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle
from retinue.tree.budgets import LimitReached
from retinue.tree.repeats import turn_key
from retinue.tree.requests import Start
from retinue.workspace.given_files import read_file

UNREAD = "unread"
"""The media type of a file that is still only its address."""


class Calls:
    def __init__(self, replay: Replay) -> None:
        self._replay, self._turn = replay, replay.turn

    def expect(self, request: Start) -> None:
        """Note that the function wants a call, which it may await later."""
        request.position = self._replay.next_position()
        key = request.key or ""
        self._replay.catching_up.wanted(
            key if key in self._replay.noted else self._stored_key(request)
        )

    async def call(self, request: Start, before: Sequence[Event] = ()) -> TurnRow:
        """Start, and return the ended turn. `before` is stored ahead of the child's start."""
        key, name = request.key or "", request.target
        request.blocking = True
        with self._replay.entered(), self._turn.activity.blocked:
            noted = self._replay.noted.get(key)
            if not isinstance(noted, CallEnded) or noted.name != name:
                return await self._make(request, before)
            if noted.error:
                self._replay.order.may_reach_function(key)
                await self._replay.catching_up.hand_over(key)
                self._replay.failed_calls += 1
                raise values.load_error(noted.error)
            try:
                child = await self._turn.read(lambda tx: tx.turn(noted.turn or ""))
            except asyncio.CancelledError:
                self._replay.catching_up.forgo(key)
                raise
            await self._replay.catching_up.hand_over(key)
            self._replay.keep(name, outcome_of(child))
            return child

    async def _make(self, request: Start, before: Sequence[Event]) -> TurnRow:
        key, name, turn = request.key or "", request.target, self._turn
        stored_key, started = self._stored_key(request), time.monotonic()
        ended = CallEnded(key, name, position=request.position)
        try:
            if not self._replay.catching_up.reattach(stored_key):
                await self._replay.catching_up.until_caught_up(is_new=True)
                await self._replay.after_kept_outcomes(key)
                if key not in self._replay.kept:  # a wait here would lose it its place in a race
                    await self._require_budget(stored_key)
            elif key in self._replay.cancelled:
                await self._replay.catching_up.until_cancelled_again(name)
            with self._replay.counted(key):
                await self._replay.order.step_aside()
                if before:
                    turn.record(*before)
                if any(each.media_type == UNREAD for each in request.attachments):
                    request.attachments = await self._downloaded(request, stored_key)
                child = await delegating.dispatch(turn, request)
                outcome = child.outcome = await delegating.collect(turn, child)
                await self._replay.catching_up.until_caught_up(is_new=False)
                self._replay.keep(name, outcome)
                if outcome.kind != "limit-reached" or not (limit := await self._spent(outcome)):
                    await self._replay.note(
                        replace(ended, turn=child.id, outcome=outcome.kind), child.id
                    )
                    return child
            await self._replay.halt(limit)
        except (Superseded, StoreError, MissingCode) as error:
            await self._replay.abort(error)
        except (Refused, DefinitionError) as error:
            self._replay.failed_calls += 1
            self._replay.order.may_reach_function(key)
            await self._replay.note(replace(ended, error=values.dump_error(error)))
            raise
        except asyncio.CancelledError:
            if not self._replay.closed and not self._replay.is_cut_off:
                self._replay.note_cancelled(key, time.monotonic() - started)
                turn.write(lambda tx: _stop(tx, stored_key))
            raise

    async def _require_budget(self, stored_key: str) -> None:
        """Reused work is free, so there it is for the child to find the budget spent."""
        limit = self._replay.limit if self._turn.reuse else await self._spent()
        if limit and not await self._has_result(stored_key):
            await self._replay.halt(limit)

    async def _downloaded(self, request: Start, stored_key: str) -> tuple[Attachment, ...]:
        """A child that has begun keeps the files that it began with."""
        if child := await self._turn.read(lambda tx: tx.turns.with_key(stored_key)):
            return child.spec.attachments
        given = request.attachments
        return tuple([await read_file(e.url) if e.media_type == UNREAD else e for e in given])

    def _stored_key(self, request: Start) -> str:
        return turn_key(request, self._turn.row, "") or ""

    async def _spent(self, child: Outcome | None = None) -> LimitReached | None:
        """A budget of this turn's that had no room for a child's request counts as spent."""
        if child and any(each.meter == child.meter for each in self._turn.spending.budgets()):
            return LimitReached(child.error or "", meter=child.meter)
        try:
            await self._turn.check_budget()
        except LimitReached as limit:
            return limit
        return None

    async def _has_result(self, key: str) -> bool:
        child = await self._turn.read(lambda tx: tx.turns.with_key(key))
        return bool(child and child.outcome and child.outcome.kind == "result")


def outcome_of(child: TurnRow) -> Outcome:
    assert child.outcome
    return child.outcome


def _stop(tx: Transaction, key: str) -> None:
    if child := tx.turns.with_key(key):
        if child.state != "done":
            abandoned = Outcome("abandoned", error="its workflow cancelled the call.")
            lifecycle.end_turn(tx, child, abandoned, tell=False)
        tx.inbox.consume(child.parent or "", child.id)
