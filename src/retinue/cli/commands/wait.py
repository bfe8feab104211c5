import sys
import time

import click

from retinue.cli import turns
from retinue.cli.client import call
from retinue.cli.options import json_option, timeout_option
from retinue.cli.output import EXIT_CODES, out, out_json
from retinue.core.results import RunResult
from retinue.service import operations


@click.command("wait")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--next", "following", is_flag=True, help="Wait for the next result, not the latest.")
@click.option(
    "--after",
    type=click.IntRange(0),
    metavar="N",
    help="The last turn that you saw, so that --next cannot miss one.",
)
@click.option("--run", "number", type=click.IntRange(1), metavar="N", help="Wait for this turn.")
@timeout_option
@json_option
def command(
    ids: tuple[str, ...],
    following: bool,
    after: int | None,
    number: int | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Wait for each session's latest turn, and print its result."""
    following = following or after is not None
    if following and number:
        raise click.UsageError("give --next or --run, not both.")
    began, collected = time.monotonic(), list[RunResult]()
    for turn in [call(operations.Locate(id, number or after, following)) for id in ids]:
        spent = time.monotonic() - began if collected else 0
        collected.append(turns.collect(turn, timeout and max(0, round(timeout - spent, 2))))
        if not as_json:
            if len(ids) > 1:
                out(f"## {turn.session_id} ({collected[-1].outcome})")
            turns.report(collected[-1], False)
    if as_json:
        out_json(collected if len(ids) > 1 else collected[0])
    sys.exit(next(filter(None, (EXIT_CODES[turn.outcome] for turn in collected)), 0))
