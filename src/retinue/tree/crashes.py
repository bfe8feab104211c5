"""Telling a turn that kills its process from one that was only unlucky."""

import random

from retinue.core.records import TurnRow
from retinue.errors import RetinueError
from retinue.journal.transaction import Transaction

MOST_CRASHES = 4


class Hangup(RetinueError):
    """Raised inside an engine, it ends the turn as `hangup`."""

    code = "HANGUP"


def take_over(tx: Transaction, turn: TurnRow, *, crashed: bool) -> None:
    """Refuse its last owner's writes, and count how often it was lost since it last got on."""
    if not crashed:
        tx.update(turn, epoch=turn.epoch + 1)
        return
    progress = tx.history.last_progress(turn.session)
    crashes = turn.crashes + 1 if progress == turn.crashed_at else 1
    tx.update(turn, epoch=turn.epoch + 1, crashes=crashes, crashed_at=progress)


def in_a_row(tx: Transaction, turn: TurnRow) -> int:
    has_got_on = not turn.crashes or tx.history.last_progress(turn.session) != turn.crashed_at
    return 0 if has_got_on else turn.crashes


def pause_before_repeating(crashes: int, work: str) -> float:
    """Suspects start at different times, so that those that are not to blame can finish."""
    if crashes >= MOST_CRASHES:
        raise Hangup(
            f"its process died or froze {crashes} times in a row while {work} was under way, so "
            "that is not run again."
        )
    return random.uniform(0, 2 * (crashes - 1)) if crashes > 1 else 0
