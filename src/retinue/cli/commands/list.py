from typing import get_args

import click

from retinue.cli.client import call_directly, folder
from retinue.cli.options import json_option
from retinue.cli.output import out_json, out_table, say
from retinue.cli.tree_view import HEADINGS, row, say_outages
from retinue.core.records import State
from retinue.service import operations


@click.command("list")
@click.option("--state", type=click.Choice(get_args(State), case_sensitive=False))
@click.option("-n", "--count", type=click.IntRange(1, 10**9), default=50, show_default=True)
@click.option("--here", is_flag=True, help="Only those started in this folder, or below it.")
@json_option
def command(state: State | None, count: int, here: bool, as_json: bool) -> None:
    """List root sessions, newest first. Inside a session, list its children."""
    views = call_directly(
        operations.ListSessions(count, state=state, folder=folder() if here else None)
    ).items
    if as_json:
        out_json(views)
    elif views:
        out_table([HEADINGS, *map(row, views)])
        say_outages(views)
    else:
        say("No sessions.")
