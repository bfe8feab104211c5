"""Handing outcomes to a workflow one at a time, in the order of its journal."""

import asyncio
from collections import deque
from collections.abc import Iterable

HOPS = 6
"""Rounds of the event loop between two outcomes, so that the first has passed through any
`gather` or `wait` before the second arrives, in a replay as in the first run."""


class Order:
    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = deque(keys)
        self._gates: dict[str, asyncio.Future[None]] = {}
        self._loop = asyncio.get_running_loop()
        self._pausing = False

    @property
    def is_busy(self) -> bool:
        return self._pausing or bool(self.keys)

    async def release(self, key: str) -> None:
        """Return once every outcome ahead of this one has been handed over."""
        gate = self._gates[key] = self._loop.create_future()
        if not self._pausing:
            self._advance(0)
        await gate

    def _advance(self, hops: int) -> None:
        if hops:
            self._loop.call_soon(self._advance, hops - 1)
            return
        self._pausing = bool(self.keys) and self.keys[0] in self._gates
        if self._pausing:
            if not (gate := self._gates.pop(self.keys.popleft())).done():
                gate.set_result(None)
            self._loop.call_soon(self._advance, HOPS)
