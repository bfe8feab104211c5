"""Handing outcomes to a workflow one at a time, in the order of its journal."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

HOPS = 40
"""Rounds of the event loop after an outcome, so that it has passed through any `gather` or `wait`
before the next arrives. A live run and a replay must leave the same number."""
ITEM_HOPS = 6
"""After an item of a batch, which goes no further than `ctx.map`."""


class Order:
    def __init__(self, stored: Iterable[str]) -> None:
        self.batch_items: set[str] = set()
        """The keys of outcomes that the function does not await itself."""
        self._keys = deque(stored)
        self._stored = set(self._keys)
        self._reserved: set[str] = set()
        self._gates: dict[str, asyncio.Future[None]] = {}
        self._loop = asyncio.get_running_loop()
        self._hops = self._holds = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._hops or self._holds or self._keys)

    def give_up(self) -> None:
        """From now on, stored outcomes come in the order that they are asked for."""
        if self._stored:
            self._keys, self._stored = deque(self._gates), set()
            self._advance()

    def reserve(self, key: str) -> None:
        """Keep the place of an outcome that is in the journal, and cannot be handed over yet."""
        self._reserved.add(key)
        self._keys.append(key)

    def drop_reservation(self, key: str) -> None:
        if key in self._reserved:
            self._reserved.remove(key)
            self._keys.remove(key)
            self._advance()

    async def release(self, key: str) -> None:
        """Return once every outcome ahead of this one has been handed over."""
        if key in self._reserved:
            self._reserved.remove(key)
        elif key not in self._stored:
            self._keys.append(key)
        gate = self._gates[key] = self._loop.create_future()
        self._advance()
        await gate

    @contextmanager
    def held(self) -> Iterator[None]:
        """Let nothing overtake a batch between its last item and its reaching the function."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._pause(HOPS)

    def _advance(self) -> None:
        if self._hops or self._holds or not self._keys or self._keys[0] not in self._gates:
            return
        key = self._keys.popleft()
        if not (gate := self._gates.pop(key)).done():
            gate.set_result(None)
        self._pause(ITEM_HOPS if key in self.batch_items else HOPS)

    def _pause(self, hops: int) -> None:
        if not self._hops:
            self._loop.call_soon(self._hop)
        self._hops = max(self._hops, hops)

    def _hop(self) -> None:
        self._hops -= 1
        if self._hops:
            self._loop.call_soon(self._hop)
        else:
            self._advance()
