import sys

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out_json, say
from retinue.core.views import Forgotten
from retinue.service import operations


@click.command("forget")
@click.option("--user", required=True, help="Whose data to erase.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
def command(user: str, yes: bool, as_json: bool) -> None:
    """Erase all of one user's trees, memories and room posts for good."""
    if not yes:
        found = _described(call_directly(operations.Forget(user, dry_run=True)))
        if not sys.stdin.isatty():
            raise click.UsageError(f"this would erase {found}. Add --yes to do that.")
        click.confirm(f"Erase {found}?", abort=True, err=True)
    forgotten = call_directly(operations.Forget(user))
    out_json(forgotten) if as_json else say(f"Erased {_described(forgotten)}.")


def _described(found: Forgotten) -> str:
    return (
        f"the trees ({len(found.trees)}) and memories ({found.memories}) of {one_line(found.user)}"
    )
