"""Finding the runtime for an object that is run without naming one."""

import asyncio
import copy
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from retinue import settings
from retinue.errors import DefinitionError
from retinue.host.sponsors import Sponsor
from retinue.library.recording import Recording
from retinue.library.runtime import Runtime, entered, open_runtimes, shared_by
from retinue.tools.nesting import enclosing_call


class _Borrowed(msgspec.Struct):
    """A runtime that is open only for as long as some run uses it."""

    runtime: Runtime
    opening: "asyncio.Task[None]"
    users: int = 0


_borrowed: dict[tuple[object, ...], _Borrowed] = {}


@asynccontextmanager
async def ambient_runtime(options: Mapping[str, Any] | None = None) -> AsyncIterator[Runtime]:
    """The enclosing tool's or block's, else this process's open one, else the default store's.

    Runs that overlap share one host, and so its endpoint limits and its commits.
    """
    loop = asyncio.get_running_loop()
    if call := enclosing_call():
        shared = shared_by(call)
        may_outlast = isinstance(call, Sponsor) and call.loop is loop
        for key, borrowed in list(_borrowed.items()) if may_outlast else ():
            if borrowed.runtime.host is shared.host:
                async with _borrowing(key) as runtime:
                    yield runtime
                return
        same = (each for each in open_runtimes if each.shares_store_with(call))
        runtime = next(same, None) or Runtime(app=call.app, database_url=shared.journal.url)
        yield runtime.inside(call)
        return
    chosen = _open_runtime()
    if chosen and chosen.loop is loop:
        yield chosen
        return
    if not chosen and options and isinstance(options.get("reuse"), Recording):
        with tempfile.TemporaryDirectory() as folder:  # a replay needs no store, and leaves none
            runtime = Runtime(database_url=f"sqlite:///{folder}/retinue.db")
            runtime.loop, runtime.lasts = loop, False
            await runtime.host.open()
            try:
                yield runtime
            finally:
                await asyncio.shield(runtime.host.close())
        return
    key = (loop, chosen) if chosen else (loop, settings.database_url(), settings.app())
    if key not in _borrowed:
        runtime = _temporary(chosen, loop)
        _borrowed[key] = _Borrowed(runtime, asyncio.create_task(runtime.host.open()))
    async with _borrowing(key) as runtime:
        yield runtime


@asynccontextmanager
async def _borrowing(key: tuple[object, ...]) -> AsyncIterator[Runtime]:
    borrowed = _borrowed[key]
    borrowed.users += 1
    try:
        await asyncio.shield(borrowed.opening)
        yield borrowed.runtime
    finally:
        borrowed.users -= 1
        if not borrowed.users:
            del _borrowed[key]
            await borrowed.opening
            await asyncio.shield(borrowed.runtime.host.close())


def _open_runtime() -> Runtime | None:
    enclosing, loop = entered.get(), asyncio.get_running_loop()
    if enclosing and enclosing.loop:
        return enclosing
    alive = [each for each in open_runtimes if each.loop and not each.loop.is_closed()]
    candidates = [each for each in alive if each.loop is loop] or alive
    if len(candidates) > 1:
        raise DefinitionError(
            f"{len(candidates)} runtimes are open, so it is not clear which is meant. "
            "Name it: await runtime.run(agent, task)."
        )
    return candidates[0] if candidates else None


def _temporary(like: Runtime | None, loop: asyncio.AbstractEventLoop) -> Runtime:
    """A runtime of another thread cannot be used from this one, but its settings can."""
    runtime = copy.copy(like) if like else Runtime()
    if like:
        runtime.host = like.another_host()
    runtime.loop, runtime.lasts = loop, False
    return runtime
