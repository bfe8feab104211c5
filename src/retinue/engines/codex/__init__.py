"""Codex as an agent, through its app server."""

from retinue.engines.codex.client import Codex
from retinue.engines.coding import turns
from retinue.engines.coding.checks import check
from retinue.journal.events import Outcome
from retinue.runtime.turn import Turn

__all__ = ["check", "run"]


async def run(turn: Turn) -> Outcome:
    return await turns.run(turn, Codex)
