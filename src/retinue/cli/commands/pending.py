import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import how_to_answer, out, out_json, say
from retinue.service import operations


@click.command("pending")
@json_option
def command(as_json: bool) -> None:
    """List the approvals and forms that wait for a person, at any depth."""
    found = call_directly(operations.ListPending())
    if as_json:
        return out_json(found)
    for each in found:
        out(how_to_answer(each))
    return None if found else say("Nothing is waiting.")
