"""The part of a replay in which the function asks again for all that its journal holds.

A task of the function may take any time to get there, so time never shows that the code has
changed. What shows it is the function itself passing over a call of its own, or returning.
"""

import asyncio
import heapq
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from retinue.core.events import CallEnded, Log, StepEnded
from retinue.engines.workflow.order import Order
from retinue.errors import RetinueError
from retinue.host.turn import Turn
from retinue.tree.budgets import LimitReached

NOTICE_SECONDS = 5
"""A wait this long is logged."""


class CatchingUp:
    def __init__(
        self,
        turn: Turn,
        noted: Mapping[str, CallEnded | StepEnded],
        order: Order,
        end: Callable[[Exception], None],
    ) -> None:
        self._turn, self._end = turn, end
        self._order = order
        self.position = 0
        """How many things the function itself has asked for."""
        self._missing = {key: entry.name for key, entry in noted.items()}
        """By key, the name of what has not been handed over or reattached yet."""
        self._by_position = sorted((e.position, key) for key, e in noted.items() if e.position)
        self._wanted: set[str] = set()
        self._in_flight: set[str] = set()
        self._held: list[str | None] = []
        """For each call that waits here, its name if it is to be cancelled."""
        self._caught_up = asyncio.Event()
        self._moved = asyncio.Event()

    def add_in_flight(self, key: str, name: str, position: int) -> None:
        self._missing[key] = name
        self._in_flight.add(key)
        if position:
            heapq.heappush(self._by_position, (position, key))

    def begin(self, timeouts: float) -> "asyncio.Task[None] | None":
        """`timeouts` is the longest that the function waited before it cancelled a call."""
        if not self._missing:
            self._caught_up.set()
            return None
        return asyncio.create_task(self._watch(self._turn.step_seconds + timeouts))

    def wanted(self, key: str) -> None:
        if key in self._missing:
            self._wanted.add(key)

    def reattach(self, key: str) -> bool:
        """Whether this call was in flight."""
        if key in self._in_flight:
            self._found(key)
        return key in self._in_flight

    async def hand_over(self, key: str) -> None:
        """Wait until all that came before this outcome has come again."""
        if self._has_passed_over():
            self._order.give_up()
        try:
            with self._holding():
                await self._order.release(key)
        finally:
            self._found(key)

    def forgo(self, key: str) -> None:
        """The function cancelled the call before its outcome could be handed over."""
        self._order.drop(key)
        self._found(key)

    async def until_caught_up(self, *, is_new: bool) -> None:
        if self._caught_up.is_set():
            return
        if self._has_passed_over():
            if not is_new:  # it asks for the same in another order
                self._order.give_up()
                return
            self._end(self.mismatch() or RetinueError("its journal does not match."))
        with self._holding():
            await self._caught_up.wait()

    async def until_cancelled_again(self, name: str) -> None:
        with self._holding(name):
            await asyncio.Event().wait()

    def mismatch(self) -> RetinueError | None:
        if not self._missing:
            return None
        return RetinueError(
            f'the code of "{self._turn.target.name}" no longer matches its journal, which holds a '
            f'call to "{self._awaited()}" that it did not make again. If you changed the code, '
            "retry the run. If not, move time and randomness into ctx.step, and do not retry: it "
            "would run again each step whose inputs differ."
        )

    def _awaited(self) -> str | None:
        unwanted = (name for key, name in self._missing.items() if key not in self._wanted)
        return next(unwanted, None) or next(
            filter(None, (*self._missing.values(), *self._held)), None
        )

    def _has_passed_over(self) -> bool:
        waiting = self._by_position
        while waiting and waiting[0][1] in self._wanted:
            heapq.heappop(waiting)
        return bool(waiting) and waiting[0][0] <= self.position

    def _found(self, key: str) -> None:
        self._wanted.add(key)
        self._missing.pop(key, None)
        self._moved.set()
        if not self._missing:
            self._caught_up.set()

    @contextmanager
    def _holding(self, name: str | None = None) -> Iterator[None]:
        self._held.append(name)
        self._moved.set()
        try:
            yield
        finally:
            self._held.remove(name)
            self._moved.set()

    async def _watch(self, limit: float) -> None:
        """A call that is held up here is subject to the limit on a step, like any other wait."""
        while self._missing or self._held:
            if await self._moves_within(min(NOTICE_SECONDS, limit / 2) if self._held else None):
                continue
            waits = f'waits for the function to get to its call to "{self._awaited()}" again'
            self._turn.log(Log("warning", f"The replay {waits}."))
            if not await self._moves_within(limit):
                self._end(
                    LimitReached(
                        f"the replay still {waits}, past the step_seconds limit of "
                        f"{self._turn.step_seconds:g}. Retry the run to go on."
                    )
                )

    async def _moves_within(self, seconds: float | None) -> bool:
        self._moved.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._moved.wait()
        return self._moved.is_set()
