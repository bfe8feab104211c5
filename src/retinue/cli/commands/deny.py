import click

from retinue.cli.answering import respond
from retinue.cli.options import json_option


@click.command("deny")
@click.argument("id")
@click.option("--comment", default="", help="The reason, which the model is told.")
@json_option
def command(id: str, comment: str, as_json: bool) -> None:
    """Deny a tool call, or decline a form."""
    respond(id, {"decision": "reject", "comment": comment}, "Denied", as_json)
