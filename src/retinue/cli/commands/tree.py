import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out_json, out_table
from retinue.cli.tree_view import HEADINGS, say_outages, tree_rows
from retinue.service import operations


@click.command("tree")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Show a session and all below it. Tokens and cost include each row's subtree."""
    views = call_directly(operations.GetTree(id))
    if as_json:
        out_json(views)
    else:
        out_table([HEADINGS, *tree_rows(views)])
        say_outages(views[:1])
