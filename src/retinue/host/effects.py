"""The tool calls in flight that may not be repeated, which a process finishes before it leaves."""

import asyncio
from contextlib import suppress


class Effects:
    def __init__(self) -> None:
        self._running = 0
        self._drained: asyncio.Event | None = None

    async def begin(self) -> None:
        """Once draining it never returns, and leaves the call to whoever resumes the turn."""
        if self._drained:
            await asyncio.Event().wait()
        self._running += 1

    def end(self) -> None:
        """The call's result is queued for the journal, or it will have none."""
        self._running -= 1
        if self._drained and not self._running:
            self._drained.set()

    async def drain(self, seconds: float) -> None:
        self._drained = asyncio.Event()
        if self._running:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), seconds)
