"""One turn's use of its budgets: reserving room for a request, and counting what it then used.

Room is always reserved in this process, which is enough for the limits of a tree that runs in one.
It is also reserved in the store when other processes or trees share a budget, and for a request in
a batch, which outlives the process.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from random import getrandbits
from typing import Any

import msgspec

from retinue.core.outcomes import Usage
from retinue.core.records import Budget, Scope, TurnRow
from retinue.host.lines import Lines
from retinue.host.sponsors import Sponsor
from retinue.host.tree_state import TreeState
from retinue.journal.queries.reservations import Reservation
from retinue.journal.transaction import Transaction
from retinue.tree import budgets, periods
from retinue.tree.budgets import LimitReached, Need, Room, add_to
from retinue.tree.scope import DEFAULT_TOKENS

Write = Callable[[Callable[[Transaction], Any]], "asyncio.Future[Any]"]


class Hold(msgspec.Struct):
    """The room that one request has."""

    room: Room
    amount: tuple[int, float]
    stored: str = ""
    """Its id, if the store has it too."""
    usage: Usage | None = None
    batch_item: str = ""
    is_fresh: bool = False
    """The store has just granted it, so the request's first attempt needs no second look."""


class _Count(msgspec.Struct):
    turn: TurnRow
    caps: Sequence[Budget]
    usages: Sequence[Usage]
    unmetered: Sequence[Usage]
    """Those that the store's meters do not have yet."""
    batch_items: Sequence[str]

    def store(self, tx: Transaction) -> None:
        for usage in self.usages:
            tx.turns.add_usage(self.turn.id, usage)
        for usage in self.unmetered:
            budgets.charge(tx, self.turn.root, self.caps, usage)
        for item in self.batch_items:
            tx.batches.take(item)


class Spending:
    def __init__(self, tree: TreeState, row: TurnRow, app: str, sponsor: Sponsor | None) -> None:
        self._row, self._app, self._sponsor = row, app, sponsor
        self._journal, self._lines = tree.shared.journal, tree.shared.single(Lines)
        self._is_shared = tree.is_shared or bool(sponsor and sponsor.tree.is_shared)
        self.meters = sponsor.meters if sponsor else tree.meters
        self._settled: list[Hold] = []
        """Requests that are counted, and whose events are not yet recorded."""
        self.follow(row.spec.scope)

    def follow(self, scope: Scope) -> None:
        """A handoff may add a budget. No request is in flight then."""
        self._scope, self._own_meters = scope, {budget.meter for budget in scope.budgets}
        self.caps_usd = scope.caps_usd
        allowances = {budget.tokens for budget in scope.budgets}
        self.is_capped = self.caps_usd or bool(scope.recurring) or allowances != {DEFAULT_TOKENS}
        """By a limit or a budget that someone chose."""
        # The default limit is only there to end a runaway, and is not worth a commit.
        self._needs_store = scope.recurring or scope.batch or (self._is_shared and self.is_capped)

    def budgets(self) -> tuple[Budget, ...]:
        """Its tree's limits, and each recurring budget's present period."""
        if not self._scope.recurring:
            return self._scope.budgets
        app, user, now = self._app, self._row.user_id, time.time()
        present = (periods.current(each, app, user, now) for each in self._scope.recurring)
        return (*self._scope.budgets, *present)

    async def check(self, hold: Hold | None = None) -> None:
        """Raise `LimitReached` if nothing more may be spent."""
        if hold and hold.is_fresh:
            hold.is_fresh = False
            return
        caps = self.budgets()
        if self._is_shared or self._scope.recurring:
            self.meters.learn(await self._journal.read(lambda tx: tx.meters.totals(caps)))
        budgets.check(caps, self.meters.spent)

    async def reserve(self, need: Need, write: Write, *, has_begun: bool) -> Hold:
        """Wait until a request fits beside those in flight, or raise `LimitReached` if it cannot.

        Turns that have begun go first, so that a tight budget finishes some work.
        """
        room = self._room_here(need)
        if room.is_taken:
            room = await self._waited(room, partial(self._look_here, need), has_begun)
        hold = self._held(need, room)
        if self._needs_store:
            try:
                await self._reserve_in_store(hold, need, write, has_begun)
            except BaseException:
                self.release(hold)
                raise
            hold.is_fresh = True
        return hold

    def reserve_again(self, need: Need, write: Write) -> Hold:
        """For a request that an earlier process sent in a batch, whether or not it fits now."""
        hold = self._held(need, Room(float("inf"), self._scope.budgets[0]))
        caps, reservation = self.budgets(), self._reservation(hold)
        write(lambda tx: tx.reservations.add(self._row, caps, reservation, *hold.amount))
        return hold

    def settle(self, hold: Hold, usage: Usage) -> None:
        """Count what a request used at once, since others go on before its reply is recorded."""
        hold.usage = usage
        self._settled.append(hold)
        add_to(self.meters.spent, self._own_meters, usage.tokens, usage.usd or 0)
        self.release(hold)

    def release(self, hold: Hold, *, in_store: bool = True) -> None:
        add_to(self.meters.held, self._own_meters, -hold.amount[0], -hold.amount[1])
        if self._lines.any_waits:
            self._wake(self._scope.budgets)
        if hold.stored and in_store:
            # Not fenced, since a turn that was stopped must give its room back too.
            release = partial(self._release_in_store, hold, self.budgets())
            self._journal.write_if_possible(self._row.root, release)

    def _release_in_store(self, hold: Hold, caps: Sequence[Budget], tx: Transaction) -> None:
        tx.reservations.release(self._row.id, hold.stored)
        if hold.usage and tx.find_session(self._row.root):
            budgets.charge(tx, self._row.root, caps, hold.usage)
        tx.on_commit.append(lambda: self._wake(caps))

    def count(self, usages: Sequence[Usage]) -> Callable[[Transaction], None]:
        """Count the usage of events. Call what it returns in the commit that stores them."""
        unmetered, taken = [], []
        for usage in usages:
            if self._sponsor:
                self._sponsor.add_usage(usage)
            if not (hold := self._take_settled(usage)):
                add_to(self.meters.spent, self._own_meters, usage.tokens, usage.usd or 0)
            if not (hold and hold.stored):
                unmetered.append(usage)
            if hold and hold.batch_item:
                taken.append(hold.batch_item)
        return _Count(self._row, self.budgets(), usages, unmetered, taken).store

    def add_sponsored(self, usage: Usage) -> None:
        """Show what a run that this turn pays for has used."""

        def add(tx: Transaction) -> None:
            if tx.find_turn(self._row.id):
                tx.turns.add_usage(self._row.id, usage)

        self._journal.write_if_possible(self._row.root, add)
        if self._sponsor:
            self._sponsor.add_usage(usage)

    def _take_settled(self, usage: Usage) -> Hold | None:
        for place, hold in enumerate(self._settled):
            if hold.usage == usage:
                return self._settled.pop(place)
        return None

    def _room_here(self, need: Need) -> Room:
        return budgets.room_for(need, self._scope.budgets, self.meters.spent, self.meters.held)

    async def _look_here(self, need: Need) -> Room:
        return self._room_here(need)

    def _held(self, need: Need, room: Room) -> Hold:
        hold = Hold(room, need.amount(room.output_tokens))
        add_to(self.meters.held, self._own_meters, *hold.amount)
        return hold

    def _reservation(self, hold: Hold) -> Reservation:
        hold.stored = f"{getrandbits(64):x}"
        return Reservation(hold.stored, self._journal.owner, self._scope.batch)

    async def _reserve_in_store(
        self, hold: Hold, need: Need, write: Write, has_begun: bool
    ) -> None:
        reservation = self._reservation(hold)

        async def attempt() -> Room:
            caps = self.budgets()
            found: Room | LimitReached = await write(
                lambda tx: budgets.reserve(tx, self._row, caps, need, reservation)
            )
            if isinstance(found, LimitReached):
                raise found
            return found

        room = await attempt()
        hold.room = (
            await self._waited(room, attempt, has_begun, "stored ") if room.is_taken else room
        )

    async def _waited(
        self, room: Room, look: Callable[[], Awaitable[Room]], has_begun: bool, line: str = ""
    ) -> Room:
        """Those that wait for the store hold room here, so the two kinds share no line."""

        async def attempt() -> Room | None:
            found = await look()
            return None if found.is_taken and found.budget == room.budget else found

        while room.is_taken:
            room = await self._lines.wait(line + room.budget.meter, attempt, preferred=has_begun)
        return room

    def _wake(self, caps: Sequence[Budget]) -> None:
        for budget in caps:
            self._lines.wake(budget.meter)
            self._lines.wake(f"stored {budget.meter}")
