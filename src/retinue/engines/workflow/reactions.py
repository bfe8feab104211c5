"""Following what one action sets off in the event loop, until all of it waits for something.

The loop runs ready callbacks first in, first out. So if one marker is queued before the action and
another after it, whatever the action schedules lies between the two. Each marker queues itself
again when it runs, which keeps the next generation of callbacks between them too, and other work
outside. Once the markers are next to each other, the reaction is over, however busy the loop is.
"""

import asyncio
import gc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

BLIND_ROUNDS = 10_000
"""How long a reaction is taken to last on a loop whose queue cannot be read."""


class Reactions:
    """It follows one reaction at a time."""

    def __init__(self, each_round: Callable[[bool], None]) -> None:
        """`each_round` is told whether the reaction is over. What it schedules is no part of it."""
        self._loop, self._each_round = asyncio.get_running_loop(), each_round
        self._markers: list[asyncio.Handle] = []
        self.rounds = 0

    @property
    def is_following(self) -> bool:
        return bool(self._markers)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follow what is scheduled in the block, which must not await."""
        self.rounds = 0
        front = self._loop.call_soon(self._front)
        yield
        self._markers = [front, self._loop.call_soon(self._back)]

    def stop(self) -> None:
        while self._markers:
            self._markers.pop().cancel()

    def _front(self) -> None:
        markers, ready = self._markers, self._ready
        self.rounds += 1
        self._each_round(ready[0] is markers[1] if ready else self.rounds >= BLIND_ROUNDS)
        if markers:  # it was not stopped
            markers[0] = self._loop.call_soon(self._front)

    def _back(self) -> None:
        self._markers[1] = self._loop.call_soon(self._back)

    @cached_property
    def _ready(self) -> deque[object] | None:
        """The loop's queue, which is only read. asyncio and uvloop have no public name for it."""
        for part in gc.get_referents(self._loop):
            for each in part.values() if isinstance(part, dict) else [part]:
                if isinstance(each, deque) and id(self._markers[1]) in map(id, each.copy()):
                    return each
        return None
