"""Commands that open the store in their own process."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from functools import cache
from typing import NoReturn, TypeVar

from retinue.cli.output import plain
from retinue.library.runtime import Runtime
from retinue.service.operations import Operation


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(f"{record.levelname.lower()}: {super().format(record)}")


R = TypeVar("R")


def with_runtime(work: Callable[[Runtime], Awaitable[int | None]]) -> NoReturn:
    """Run `work` and exit with its code. A signal cancels it, which suspends what it runs."""
    _show_warnings()
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    async def main() -> int:
        loop, task, caught = asyncio.get_running_loop(), asyncio.current_task(), []

        def interrupt(number: int) -> None:
            caught.append(number)
            for each in signals:  # a second one ends the process at once
                signal.signal(each, signal.SIG_DFL)
            if task:
                task.cancel()

        for number in signals:
            loop.add_signal_handler(number, interrupt, number)
        try:
            async with Runtime() as runtime:
                return await work(runtime) or 0
        except asyncio.CancelledError:
            if not caught:
                raise
            return 128 + caught[0]

    with redirect_stdout(sys.stderr):  # what a tool prints is no part of the result
        sys.exit(asyncio.run(main()))


def perform_here(request: Operation[R], person: str) -> R:
    from retinue.service.table import perform

    async def main() -> R:
        async with Runtime() as runtime:
            return await perform(runtime.caller(person), request)

    _show_warnings()
    with redirect_stdout(sys.stderr):  # what an imported module prints is no part of the result
        return asyncio.run(main())


@cache
def _show_warnings() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.getLogger("retinue").addHandler(handler)
