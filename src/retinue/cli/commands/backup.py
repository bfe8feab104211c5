import os

import click

from retinue.cli.client import call_store, is_local
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("backup")
@click.argument("folder", metavar="DIR")
@json_option
def command(folder: str, as_json: bool) -> None:
    """Copy the store, its key and the home's files to a new folder that works as RETINUE_HOME."""
    made = call_store(operations.Backup(os.path.abspath(folder) if is_local() else folder))
    if as_json:
        out_json(made)
        return
    say(f"Copied {made.trees:,} trees to {made.folder}. It holds the encryption key.")
    if made.live:
        say(f'In the copy, the {made.live:,} that are live wait for "retinue resume".')
