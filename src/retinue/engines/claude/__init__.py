"""Claude Code as an agent: the program that `claude-agent-sdk` bundles, driven as the SDK does."""

from retinue.engines.claude.client import ClaudeCode
from retinue.engines.coding import turns
from retinue.engines.coding.checks import check
from retinue.journal.events import Outcome
from retinue.runtime.turn import Turn

__all__ = ["check", "run"]


async def run(turn: Turn) -> Outcome:
    return await turns.run(turn, ClaudeCode)
