"""Waking whoever waits for a turn, a session or a tree to change."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec

from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction

T = TypeVar("T")


class _Listening(msgspec.Struct):
    """`with` gives a future that the next news resolves."""

    waiting: "dict[str, set[asyncio.Future[None]]]"
    key: str
    future: "asyncio.Future[None]"

    def __enter__(self) -> "asyncio.Future[None]":
        self.waiting.setdefault(self.key, set()).add(self.future)
        return self.future

    def __exit__(self, *_: object) -> None:
        others = self.waiting[self.key]
        others.remove(self.future)
        if not others:
            del self.waiting[self.key]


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
                found = await self._journal.read_recent(probe)
                if found is not None:
                    return found
                await news

    def about(self, key: str) -> "_Listening":
        return _Listening(self._waiting, key, asyncio.Future())

    def tell(self, *keys: str) -> None:
        for key in keys:
            for future in self._waiting.get(key, ()):
                if not future.done():
                    future.set_result(None)

    def tell_everyone(self) -> None:
        self.tell(*self._waiting)
