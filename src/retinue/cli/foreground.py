"""Running a tree in this process until its turn ends, with a person at the terminal or not."""

import asyncio
import sys
from shlex import quote

from retinue.cli.client import person
from retinue.cli.output import report_turn, say
from retinue.cli.progress import Progress
from retinue.core.interactions import Answer, Interaction
from retinue.errors import StoreError
from retinue.library.session import Session
from retinue.settings import app
from retinue.tree.interactions import to_answer
from retinue.tree.repeats import RETRYABLE


async def attend(
    session: Session, *, as_json: bool, timeout: float | None, after: int, is_replay: bool = False
) -> int:
    """`after` is the last event not to show."""
    progress, one_at_a_time = Progress(session, after), asyncio.Lock()
    resume = f"retinue resume {session.id}" + (
        "" if app() == "default" else f" --app {quote(app())}"
    )

    async def ask(interaction: Interaction) -> Answer:
        async with one_at_a_time:
            with progress.paused():
                from retinue.cli.terminal import Terminal

                return to_answer(interaction, await Terminal().ask(interaction), person())

    attached = sys.stdin.isatty() and sys.stderr.isatty()
    try:
        async with progress.shown():
            try:
                result = await session.wait(
                    timeout, on_interaction=ask if attached else None, quiet=True
                )
            except EOFError:
                result = await session.wait(timeout, quiet=True)
    except (asyncio.CancelledError, StoreError):
        say(f"Suspended. To go on:\n  {resume}")
        raise
    code = report_turn(result, as_json, is_replay=is_replay)
    if result.outcome == "pending":
        say(f"The tree is suspended. To go on:\n  {resume}")
    elif is_replay:  # which would only end in the same way again
        pass
    elif result.budget:
        say(
            f'Wait for the next period, or save a higher "{result.budget}" with "retinue apply". '
            f"Then, to go on, keeping the finished work:\n  {resume}"
        )
    elif result.outcome in RETRYABLE:
        higher = " --limit NAME=VALUE" if result.outcome == "limit-reached" else ""
        say(f"To go on, keeping the finished work:\n  {resume}{higher}")
    return code
