"""An address and key that many sessions share: their slots, cool-down and prompt cache."""

import asyncio
import random
import time

from retinue.models.caching import CacheWrites


class Endpoint:
    def __init__(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)
        self._rest_until = 0.0
        self.has_answered = False
        self.cache = CacheWrites()

    def rest(self, seconds: float) -> None:
        self._rest_until = max(self._rest_until, time.monotonic() + seconds)

    async def __aenter__(self) -> None:
        await self._slots.acquire()
        try:
            while (wait := self._rest_until - time.monotonic()) > 0:
                await asyncio.sleep(wait + random.uniform(0, min(1, wait / 4)))
        except asyncio.CancelledError:
            self._slots.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._slots.release()
