import sys
from pathlib import Path
from typing import Any

import click

from retinue.cli import turns
from retinue.cli.options import (
    json_option,
    reuse_options,
    timeout_option,
    turn_options,
)
from retinue.cli.output import say
from retinue.cli.piping import with_piped_input
from retinue.service import operations


@click.command("request")
@click.argument("words", nargs=-1, metavar="[TARGET] PROMPT")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("-c", "--continue", "session", metavar="ID", help="Ask this session one more thing.")
@click.option("--target", "entry", help="What to run, if the file has several teams or agents.")
@turn_options
@reuse_options
@timeout_option
@json_option
def command(
    words: tuple[str, ...],
    quiet: bool,
    title: str,
    entry: str | None,
    session: str | None,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Dispatch a turn, wait for it, and print its result.

    TARGET is a saved name, a file, MODULE:OBJECT, provider:model, or an engine such as claude. In
    ENGINE/PROFILE, the profile is a saved agent of that engine. What is piped in is added to the
    PROMPT. The turn goes on if this command is interrupted or times out.
    """
    if len(words) != (1 if session else 2):
        raise click.UsageError('give TARGET "PROMPT", or -c ID "PROMPT". Put the prompt in quotes.')
    prompt = with_piped_input(words[-1])
    if replayed := options.pop("replay"):
        options["recording"] = Path(replayed).read_text("utf-8-sig", errors="replace")
    if session:
        turn = turns.give(operations.SendMessage(session=session, prompt=prompt, **options))
    else:
        turn = turns.give(
            operations.StartSession(
                target=words[0], entry=entry, prompt=prompt, title=title, **options
            )
        )
    if not quiet:
        say(f"Session {turn.session_id}, turn {turn.turn}.")
    result = turns.collect(turn, timeout, progress=not quiet)
    sys.exit(turns.report(result, as_json, is_replay=bool(replayed)))
