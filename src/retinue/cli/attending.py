"""Waiting for another process's turn at a terminal, and asking the person what it asks."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress

from retinue.cli.client import call
from retinue.cli.output import how_to_answer, say
from retinue.cli.tree_view import CATCH_UP_SECONDS, Narration
from retinue.core.events import Answered, Asked
from retinue.core.interactions import Interaction
from retinue.core.results import RunResult
from retinue.core.views import EventPage
from retinue.errors import Refused, RetinueError
from retinue.service import operations
from retinue.threads import in_thread


def attend(wait: operations.Wait, pages: Iterator[EventPage], *, progress: bool) -> RunResult:
    async def main() -> RunResult:
        following = asyncio.create_task(_Attendant(progress).follow(pages))
        result = await in_thread(lambda: call(wait))
        await asyncio.wait([following], timeout=CATCH_UP_SECONDS)
        return result

    return asyncio.run(main())


class _Attendant:
    def __init__(self, progress: bool) -> None:
        self._narration = Narration() if progress else None
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._held: list[str] = []
        """The lines that would push a question off the screen."""

    async def follow(self, pages: Iterator[EventPage]) -> None:
        with suppress(RetinueError):  # the wait itself reports whatever is wrong
            while page := await in_thread(lambda: next(pages, None)):
                for each in page.events:
                    event = each.event
                    if isinstance(event, Asked):
                        asked = event.interaction
                        self._asking[asked.id] = asyncio.create_task(self._ask(asked))
                    elif isinstance(event, Answered) and event.interaction_id in self._asking:
                        self._asking.pop(event.interaction_id).cancel()
                    elif self._narration:
                        self._held += filter(
                            None, [self._narration.line(each.agent, each.depth, event)]
                        )
                if not self._one_at_a_time.locked():
                    self._say_held()

    def _say_held(self) -> None:
        lines, self._held = self._held, []
        for line in lines:
            say(line)

    async def _ask(self, asked: Interaction) -> None:
        from retinue.cli.terminal import Terminal

        async with self._one_at_a_time:
            try:
                if not _is_in_foreground():
                    raise EOFError
                answer = await Terminal().ask(asked)
                await in_thread(lambda: call(operations.Respond(asked.id, answer)))
            except EOFError:
                say(how_to_answer(asked))
            except Refused as error:
                say(str(error))
            finally:
                self._say_held()


def _is_in_foreground() -> bool:
    """A background job that read the terminal would be stopped."""
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return True
