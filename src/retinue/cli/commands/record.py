from pathlib import Path

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import out, out_json, say
from retinue.service import operations


@click.command("record")
@click.argument("id")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--withheld", is_flag=True, help="Include what middleware changed or held back, as it was."
)
@json_option
def command(id: str, file: str, withheld: bool, as_json: bool) -> None:
    """Write a run to a file that tests can replay. A FILE of - is standard output."""
    recording = call_directly(operations.GetRecording(id, withheld))
    if file != "-":
        from retinue.service.reusing import save_recording

        save_recording(recording, Path(file))
    if as_json:
        out_json(recording)
        return
    if file == "-":
        out(recording.text, end="")
    for warning in recording.warnings:
        say(f"warning: {warning}")
    say(f"Recorded {recording.requests:,} requests. Read the file before you share it.")
