"""Waking whoever waits for a turn, a session or a tree to change."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction

T = TypeVar("T")


class News:
    """A key is a turn's id, for its end; a session's, for an answer or mail; or a root's, for any
    change to a turn or an interaction in its tree."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: dict[str, set[asyncio.Future[None]]] = {}

    async def until(self, key: str, probe: Callable[[Transaction], T | None]) -> T:
        """Wait until `probe` finds something. It is asked again at each piece of news."""
        while True:
            with self.about(key) as news:
                found = await self._journal.read(probe)
                if found is not None:
                    return found
                await news

    @contextmanager
    def about(self, key: str) -> Iterator["asyncio.Future[None]"]:
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(key, set())
        waiting.add(future)
        try:
            yield future
        finally:
            waiting.discard(future)
            if not waiting:
                del self._waiting[key]

    def tell(self, *keys: str) -> None:
        for key in keys:
            for future in self._waiting.get(key, ()):
                if not future.done():
                    future.set_result(None)

    def tell_everyone(self) -> None:
        self.tell(*self._waiting)
