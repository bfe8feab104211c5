import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("adopt")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Take a session over. Its turn ends as adopted, and it awaits your messages."""
    adopted = call_directly(operations.Adopt(id))
    if as_json:
        out_json(adopted)
    else:
        id = adopted.session_id
        say(f'Adopted {id}. To go on with it:\n  retinue request -c {id} "PROMPT"')
