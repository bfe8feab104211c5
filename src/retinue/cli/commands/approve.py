import click

from retinue.cli.answering import respond
from retinue.cli.options import json_option


@click.command("approve")
@click.argument("id")
@click.option("--comment", default="", help="Recorded with the approval.")
@click.option("--always", is_flag=True, help="Also approve its like, for the rest of its tree.")
@click.option(
    "--rule",
    "rules",
    multiple=True,
    metavar="RULE",
    help='As --always, with a rule of your own, such as "shell(pytest *)".',
)
@click.option("--arguments", metavar="JSON", help="Run the call with these in place of its own.")
@json_option
def command(
    id: str,
    comment: str,
    arguments: str | None,
    always: bool,
    rules: tuple[str, ...],
    as_json: bool,
) -> None:
    """Approve a tool call. `pending` lists the ids."""
    answer = {"decision": "approve", "comment": comment, "always": list(rules) or always}
    respond(id, {**answer, "arguments": arguments}, "Approved", as_json)
