"""Handing outcomes to a workflow one at a time, in the order of its journal."""

import asyncio
from collections import deque
from collections.abc import Iterable

HOPS = 6
REPLAY_HOPS = 40
"""Rounds of the event loop between two outcomes that are both ready, so that the first has passed
through any `gather` or `wait` before the second arrives. In a replay all are ready at once."""


class Order:
    def __init__(self, stored: Iterable[str]) -> None:
        self.keys = deque(stored)
        self._stored = set(self.keys)
        self._gates: dict[str, asyncio.Future[None]] = {}
        self._loop = asyncio.get_running_loop()
        self._pausing = False

    @property
    def is_busy(self) -> bool:
        return self._pausing or bool(self.keys)

    def give_up(self) -> None:
        """From now on, stored outcomes come in the order that they are asked for."""
        if self._stored:
            self.keys, self._stored = deque(self._gates), set()
            self._resume()

    async def release(self, key: str) -> None:
        """Return once every outcome ahead of this one has been handed over."""
        if key not in self._stored:
            self.keys.append(key)
        gate = self._gates[key] = self._loop.create_future()
        self._resume()
        await gate

    def _resume(self) -> None:
        if not self._pausing:
            self._advance(0)

    def _advance(self, hops: int) -> None:
        if hops:
            self._loop.call_soon(self._advance, hops - 1)
            return
        self._pausing = bool(self.keys) and self.keys[0] in self._gates
        if self._pausing:
            key = self.keys.popleft()
            if not (gate := self._gates.pop(key)).done():
                gate.set_result(None)
            is_race = key in self._stored and bool(self._gates)
            self._loop.call_soon(self._advance, REPLAY_HOPS if is_race else HOPS)
