import sys
from pathlib import Path
from typing import Any

import click

from retinue.cli import turns
from retinue.cli.options import (
    json_option,
    read_prompt,
    reuse_options,
    timeout_option,
    turn_options,
)
from retinue.cli.output import say
from retinue.service import operations


@click.command("request")
@click.argument("words", nargs=-1, metavar="[TARGET] PROMPT")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("-c", "--continue", "session", metavar="ID", help="Ask this session one more thing.")
@turn_options
@reuse_options
@timeout_option
@json_option
def command(
    words: tuple[str, ...],
    quiet: bool,
    title: str,
    session: str | None,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Dispatch a turn, wait for it, and print its result.

    TARGET is a saved name, provider:model or ENGINE[/PROFILE]. A PROMPT of - is read from standard
    input. The turn goes on if this command is interrupted or times out.
    """
    if len(words) != (1 if session else 2):
        raise click.UsageError('give TARGET "PROMPT", or -c ID "PROMPT". Put the prompt in quotes.')
    prompt = read_prompt(words[-1])
    if replayed := options.pop("replay"):
        options["recording"] = Path(replayed).read_text("utf-8-sig", errors="replace")
    if session:
        turn = turns.give(operations.SendMessage(session=session, prompt=prompt, **options))
    else:
        turn = turns.give(
            operations.StartSession(target=words[0], prompt=prompt, title=title, **options)
        )
    if not quiet:
        say(f"Session {turn.session_id}, turn {turn.turn}.")
    sys.exit(turns.report(turns.collect(turn, timeout, progress=not quiet), as_json))
