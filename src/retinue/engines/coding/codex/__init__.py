"""Codex as an agent, through its app server."""

from retinue.core.outcomes import Outcome
from retinue.engines.coding import turns
from retinue.engines.coding.checks import check
from retinue.engines.coding.codex.client import Codex
from retinue.host.turn import Turn

__all__ = ["check", "run"]


async def run(turn: Turn) -> Outcome:
    return await turns.run(turn, Codex)
