"""Pausing before work runs again that may have been what crashed a process."""

import asyncio

from retinue.host.turn import Turn
from retinue.tree import crashes


async def before_repeating(turn: Turn, work: str) -> None:
    """Call it before running again what was under way at a crash. A turn pauses at most once."""
    turn.pausing = turn.pausing or asyncio.Lock()
    async with turn.pausing:
        if not turn.has_paused:
            await _pause(turn, work)
            turn.has_paused = True


async def _pause(turn: Turn, work: str) -> None:
    lost = await turn.read(lambda tx: crashes.in_a_row(tx, turn.row))
    if seconds := crashes.pause_before_repeating(lost, work):
        # A crash while it pauses is not its own, so that one must leave the count as it is.
        await turn.write(lambda tx: tx.update(tx.turn(turn.row.id), crashes=lost - 1))
        await asyncio.sleep(seconds)
        await turn.write(lambda tx: tx.update(tx.turn(turn.row.id), crashes=lost))
