"""Claude Code as an agent: the program that `claude-agent-sdk` bundles, driven as the SDK does."""

from retinue.core.outcomes import Outcome
from retinue.engines.coding import turns
from retinue.engines.coding.checks import check
from retinue.engines.coding.claude.client import ClaudeCode
from retinue.host.turn import Turn

__all__ = ["check", "run"]


async def run(turn: Turn) -> Outcome:
    return await turns.run(turn, ClaudeCode)
