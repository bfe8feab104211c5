"""Requests that wait for room in a budget. Only the first in each line looks for it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

FIRST_LOOK_SECONDS = 0.05
LAST_LOOK_SECONDS = 2
"""Other processes do not say when they release room, so the first in line looks ever less often."""


class _Line:
    def __init__(self) -> None:
        self.preferred: deque[asyncio.Event] = deque()
        self.others: deque[asyncio.Event] = deque()

    @property
    def first(self) -> asyncio.Event | None:
        return next(iter(self.preferred or self.others), None)


class Lines:
    """One for each meter that some request waits for."""

    def __init__(self, _: object) -> None:
        self._lines: dict[str, _Line] = {}

    @property
    def any_waits(self) -> bool:
        return bool(self._lines)

    def wake(self, meter: str) -> None:
        if (line := self._lines.get(meter)) and line.first:
            line.first.set()

    async def wait(
        self, meter: str, attempt: Callable[[], Awaitable[T | None]], *, preferred: bool
    ) -> T:
        """Until `attempt`, which is made only while this caller is first, gives something."""
        line, woken = self._lines.setdefault(meter, _Line()), asyncio.Event()
        places, pause = line.preferred if preferred else line.others, FIRST_LOOK_SECONDS
        places.append(woken)
        try:
            while True:
                woken.clear()
                if line.first is woken and (found := await attempt()) is not None:
                    return found
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause if line.first is woken else None):
                        await woken.wait()
                pause = min(pause * 2, LAST_LOOK_SECONDS)
        finally:
            places.remove(woken)
            self.wake(meter)
            if not line.first:
                del self._lines[meter]
