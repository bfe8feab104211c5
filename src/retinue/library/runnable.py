"""Running an object without opening a `Runtime` first."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

from retinue import settings
from retinue.engines import engine
from retinue.library.declaration import Declaration, program_of
from retinue.library.options import RunOptions
from retinue.library.results import RunEvent, RunResult
from retinue.library.runtime import Runtime, entered
from retinue.runtime.host import Host
from retinue.runtime.plan import Program


class Runnable(ABC):
    """An agent, orchestration or workflow. It runs in the enclosing `Runtime`, if there is one."""

    name: str

    @abstractmethod
    def declare(self, declaration: Declaration) -> None: ...

    @cached_property
    def program(self) -> Program:
        return program_of([self])

    async def run(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """Run until the tree is quiet. Any outcome but `result` raises `TurnFailed`."""
        async with _ambient_runtime() as runtime:
            return await runtime.run(self, task, **options)

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError(
                f"an event loop is running. Use: await {self.name}.run(...). In a module that is "
                'imported, put run_sync under: if __name__ == "__main__"'
            )
        return asyncio.run(self.run(task, **options))

    async def stream(
        self, task: str, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[RunEvent, None]:
        """Like `run`, with every event of the tree on the way and the result last."""
        async with (
            _ambient_runtime() as runtime,
            aclosing(runtime.stream(self, task, **options)) as events,
        ):
            async for event in events:
                yield event


@dataclass
class _Shared:
    host: Host
    opening: "asyncio.Task[None]"
    users: int = 0


_shared: dict[tuple[asyncio.AbstractEventLoop, str], _Shared] = {}


@asynccontextmanager
async def _ambient_runtime() -> AsyncIterator[Runtime]:
    """Runs that overlap share one host, and so its endpoint limits and its commits."""
    loop = asyncio.get_running_loop()
    if (runtime := entered.get()) and runtime.is_open and runtime.loop is loop:
        yield runtime
        return
    key = (loop, settings.database_url())
    if not (shared := _shared.get(key)):
        host = Host(key[1], engine)
        shared = _shared[key] = _Shared(host, asyncio.create_task(host.open()))
    shared.users += 1
    try:
        await asyncio.shield(shared.opening)
        runtime = Runtime(host=shared.host)
        runtime.lasts = False
        yield runtime
    finally:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            await shared.opening
            await asyncio.shield(shared.host.close())
