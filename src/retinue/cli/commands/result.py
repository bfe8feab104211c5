import sys

import click

from retinue.cli.client import call
from retinue.cli.options import json_option
from retinue.cli.output import report_turn
from retinue.service import operations


@click.command("result")
@click.argument("id")
@click.option("--run", "number", type=click.IntRange(1), metavar="N", help="Counted from 1.")
@json_option
def command(id: str, number: int | None, as_json: bool) -> None:
    """Print a session's latest result, or that of one turn, without waiting."""
    sys.exit(report_turn(call(operations.GetResult(id, number)), as_json))
