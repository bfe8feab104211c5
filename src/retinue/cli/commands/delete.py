import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("delete")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Stop a tree and erase it for good, with its attachments and workspaces."""
    erased = call_directly(operations.Delete(id))
    out_json(erased) if as_json else say(f"Erased {erased.session_id}.")
