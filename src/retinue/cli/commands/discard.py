import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("discard")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Abandon and close a session whose work is not wanted. For finished work, use close."""
    closed = call_directly(operations.Discard(id))
    out_json(closed) if as_json else say(f"Discarded {closed.session_id}.")
