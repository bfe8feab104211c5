"""How a running turn asks a person, and waits for the answer."""

import asyncio
import time

from retinue.core.interactions import Answer, Interaction
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import interactions


async def ask(turn: Turn, key: str, draft: Interaction) -> Answer:
    """Wait for a person. A resumed turn gets the same interaction for the same `key`."""
    timeout = turn.target.agent.approval_timeout if turn.target.agent else None
    interaction = await turn.write(
        lambda tx: interactions.ask(tx, tx.session(turn.row.session), key, draft, timeout)
    )
    left = interaction.deadline and max(0, interaction.deadline - time.time())
    try:
        with turn.activity.blocked:
            async with asyncio.timeout(left):
                return await turn.until_news(lambda tx: tx.interactions.answer(interaction.id))
    except TimeoutError:
        reason = f"nobody answered within {timeout:g} s."
        return await turn.write(lambda tx: interactions.withdraw(tx, interaction, reason))


def withdraw(turn: Turn, key: str, reason: str) -> None:
    """Deny what `ask` opened under this key, if it still waits. It does not wait for that."""

    def deny(tx: Transaction) -> None:
        if asked := tx.interactions.with_key(turn.row.session, key):
            interactions.withdraw(tx, asked, reason)

    turn.journal.write(turn.row.root, deny)
