"""The limit on working processes. One that is blocked on a child or a person holds no slot."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from retinue.errors import DefinitionError
from retinue.host.shared import Shared
from retinue.host.turn import Turn

DEFAULT_PROCESSES = 32
LOOK_SECONDS = 0.05
"""How often the first in line looks for a holder that has become blocked."""


class _Slots:
    def __init__(self, _: Shared) -> None:
        given = os.environ.get("RETINUE_MAX_PROCESSES") or str(DEFAULT_PROCESSES)
        if not given.isdecimal() or not int(given):
            raise DefinitionError(f'RETINUE_MAX_PROCESSES must be 1 or more, not "{given}".')
        self.limit = int(given)
        self.holders: list[Turn] = []
        self.line, self.freed = asyncio.Lock(), asyncio.Event()

    def has_room(self) -> bool:
        return sum(not _is_blocked(turn) for turn in self.holders) < self.limit


def _is_blocked(turn: Turn) -> bool:
    """Waiting for its own subagents does not count, since they work in the same process."""
    waits = turn.activity.blocked.count
    return waits > len(turn.subagents) or (waits > 0 and any(map(_is_blocked, turn.subagents)))


@asynccontextmanager
async def process_slot(turn: Turn) -> AsyncIterator[None]:
    """Wait until a turn may start its process. Inside `turn.activity.blocked` it does not count.

    Only starts wait. A process that is no longer blocked goes on at once, so nothing deadlocks.
    """
    slots = turn.shared.single(_Slots)
    async with slots.line:
        while not slots.has_room():
            slots.freed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await slots.freed.wait()
        slots.holders.append(turn)
    try:
        yield
    finally:
        slots.holders.remove(turn)
        slots.freed.set()
