"""Running an object without opening a `Runtime` first."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar

from retinue.core.results import RunResult
from retinue.definitions.program import Program
from retinue.library.ambient import ambient_runtime
from retinue.library.declaration import Declaration, program_of
from retinue.library.events import StreamEvent
from retinue.library.loops import blocking_wait
from retinue.library.options import RunOptions
from retinue.library.runtime import open_runtimes

Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", default=Any, covariant=True)


class Runnable(ABC, Generic[Deps, Output]):
    """An agent, orchestration or workflow. It runs in the open `Runtime`, if there is one."""

    name: str

    def __setattr__(self, name: str, value: object) -> None:
        if "program" in vars(self) and not name.startswith("_"):
            kind = type(self).__name__
            raise AttributeError(f"{self!r} cannot be changed. Make a new {kind} with that {name}.")
        super().__setattr__(name, value)

    @abstractmethod
    def declare(self, declaration: Declaration) -> None: ...

    @cached_property
    def program(self) -> Program:
        return program_of([self])

    async def run(self, task: str, **options: Unpack[RunOptions[Deps]]) -> RunResult[Output]:
        """Run until the tree is quiet. Any outcome but `result` raises `TurnFailed`."""
        async with ambient_runtime(options) as runtime:
            return await runtime.run(self, task, **options)

    def run_sync(self, task: str, **options: Unpack[RunOptions[Deps]]) -> RunResult[Output]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError(
                f"an event loop is running. Use: await {self.name}.run(...). In a module that is "
                'imported, put run_sync under: if __name__ == "__main__"'
            )
        if len(open_runtimes) == 1 and open_runtimes[0].is_blocking and open_runtimes[0].loop:
            return blocking_wait(open_runtimes[0].loop, self.run(task, **options))
        return asyncio.run(self.run(task, **options))

    async def stream(
        self, task: str, **options: Unpack[RunOptions[Deps]]
    ) -> AsyncGenerator[StreamEvent[Output], None]:
        """Like `run`, with every event of the tree on the way and the result last."""
        async with (
            ambient_runtime(options) as runtime,
            aclosing(runtime.stream(self, task, **options)) as events,
        ):
            async for event in events:
                yield event
