"""Using an event loop that runs on another thread."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


def submit(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> "Future[T]":
    """The work gets a copy of this thread's context variables."""

    async def run() -> T:
        return await work

    return asyncio.run_coroutine_threadsafe(run(), loop)


def blocking_wait(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """An interrupt, such as Ctrl-C or a worker's time limit, cancels the work."""
    future = submit(loop, work)
    try:
        return future.result()
    finally:
        future.cancel()


async def on_loop(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    return await asyncio.wrap_future(submit(loop, work))


async def relayed(
    loop: asyncio.AbstractEventLoop, items: AsyncGenerator[T, None]
) -> AsyncGenerator[T, None]:
    step = Stepper(items)
    try:
        while found := await on_loop(loop, step.next()):
            yield found[0]
    finally:
        await on_loop(loop, step.close())


class Stepper(Generic[T]):
    """Advances a generator in separate tasks of its loop, and closes it only between steps."""

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items, self._busy = items, asyncio.Lock()

    async def next(self) -> list[T]:
        """Empty at the end."""
        async with self._busy:
            async for item in self._items:
                return [item]
        return []

    async def close(self) -> None:
        async with self._busy:
            await self._items.aclose()
