import click

from retinue.cli.answering import respond
from retinue.cli.options import json_option


@click.command("approve")
@click.argument("id")
@click.option("--comment", default="", help="Recorded with the approval.")
@json_option
def command(id: str, comment: str, as_json: bool) -> None:
    """Approve a tool call. `pending` lists the ids."""
    respond(id, {"decision": "approve", "comment": comment}, "Approved", as_json)
