"""Whether a turn is working or only waiting, and how long it has worked."""

import asyncio
import time
from collections.abc import Callable

BRIEF_SECONDS = 0.02
"""A shorter wait is not worth an event."""


def _ignore(*_: object) -> None:
    pass


class Span:
    """`with` counts one more strand of the turn as being in this state."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.count = 0
        self.changed = changed

    def __enter__(self) -> None:
        self.count += 1
        self.changed()

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        self.changed()


class Activity:
    """A turn waits when some strand is `blocked` on a child or a person and none is `working`."""

    def __init__(self, worked: float, reported: bool, report: Callable[[bool], None]) -> None:
        self.blocked, self.working = Span(self._changed), Span(self._changed)
        self._worked, self._since = worked, time.monotonic()
        self._waiting, self._reported, self._report = False, reported, report
        self._timer: asyncio.TimerHandle | None = None
        self._tell(False)

    @property
    def seconds(self) -> float:
        return self._worked + (0 if self._waiting else time.monotonic() - self._since)

    def leave_out(self, seconds: float) -> None:
        """It has just waited this long for a budget or a batch, which is no work."""
        self._worked -= seconds

    def close(self) -> None:
        """It leaves no reference cycle, so that the turn's memory is freed at once."""
        self._report = self.blocked.changed = self.working.changed = _ignore
        if self._timer:
            self._timer.cancel()

    def _changed(self) -> None:
        waiting = self.blocked.count > 0 and not self.working.count
        if waiting == self._waiting:
            return
        self._worked, self._since, self._waiting = self.seconds, time.monotonic(), waiting
        if waiting:
            self._timer = asyncio.get_running_loop().call_later(BRIEF_SECONDS, self._tell, True)
        elif self._timer:
            self._timer.cancel()
            self._tell(False)

    def _tell(self, waiting: bool) -> None:
        if waiting != self._reported:
            self._reported = waiting
            self._report(waiting)
