import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("close")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Make a session and all below it final. Their results stay readable."""
    closed = call_directly(operations.Close(id))
    stopped = ", and stopped its work" if closed.stopped else ""
    out_json(closed) if as_json else say(f"Closed {closed.session_id}{stopped}.")
