"""Handing outcomes to a workflow in the order of an earlier tree or an earlier attempt.

Reused calls all end at once. A function that acts on whichever ends first would otherwise take
another path than it did, for no change that anyone made.
"""

import asyncio
import heapq
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from retinue.core.events import CallEnded, Event, StepEnded
from retinue.engines.workflow.order import Order


def kept_ranks(events: Iterable[Event]) -> dict[str, int]:
    """By key, the place of each outcome that a retry keeps. What failed is done again."""
    kept = dict.fromkeys(
        event.key
        for event in events
        if (isinstance(event, StepEnded) and not event.error)
        or (isinstance(event, CallEnded) and event.outcome == "result")
    )
    return {key: rank for rank, key in enumerate(kept)}


class EarlierOrder:
    def __init__(
        self, ranks: Mapping[str, int], order: Order, parted: "asyncio.Future[None]"
    ) -> None:
        """It gives up once `parted`: ranked work is then done for real, and may be slow."""
        self._ranks, self._order, self._parted = ranks, order, parted
        self._under_way: list[int] = []
        self._over: set[int] = set()
        self._gates: dict[int, asyncio.Future[None]] = {}
        self._next = 0
        """All before this rank are over. A loser that is cancelled is over out of its turn."""

    @contextmanager
    def under_way(self, key: str) -> Iterator[None]:
        rank = self._ranks.get(key)
        if rank is None:
            yield
            return
        heapq.heappush(self._under_way, rank)
        try:
            yield
        finally:
            self._over.add(rank)
            while self._next in self._over:
                self._next += 1
            gate = self._gates.pop(self._first(), None)
            if gate and not gate.done():
                gate.set_result(None)

    async def wait(self, key: str) -> None:
        """Until no call or step that ended before this one is under way, or about to be.

        One that never reached the function, as a loser that was cancelled, comes after all.
        """
        await self._wait_for_those_before(self._ranks.get(key, len(self._ranks)))

    async def wait_for_all(self) -> None:
        await self._wait_for_those_before(len(self._ranks))

    async def _wait_for_those_before(self, rank: int) -> None:
        while not self._parted.done():
            if self._first() < rank:
                gate = self._gates.setdefault(rank, asyncio.get_running_loop().create_future())
                await asyncio.wait([gate, self._parted], return_when="FIRST_COMPLETED")
                continue
            if rank > self._next:
                await self._order.until_at_rest()  # the function may ask for what came between
            if self._first() >= rank:
                return

    def _first(self) -> int:
        while self._under_way and self._under_way[0] in self._over:
            heapq.heappop(self._under_way)
        return self._under_way[0] if self._under_way else len(self._ranks)
