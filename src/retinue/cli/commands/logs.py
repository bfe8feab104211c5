import time

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_json, plain, say


@click.command("logs")
@click.argument("id", required=False)
@click.option(
    "--level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    help="The lowest level to show.",
)
@click.option("-n", "--count", type=click.IntRange(1, 10**9), default=200, show_default=True)
@json_option
def command(id: str | None, level: str, count: int, as_json: bool) -> None:
    """Show the latest log lines. With an ID: that subtree's, and what its programs printed."""
    entries = call_directly("logs", id=id, level=level, count=count)
    if as_json:
        return out_json(entries)
    for entry in entries:
        when = time.strftime("%F %T", time.localtime(entry["time"]))
        lead = f"{when} {entry['session_id'][:8]} {one_line(entry['agent'])} {entry['level']}:"
        out("\n".join(f"{lead} {line}" for line in plain(entry["text"]).splitlines()))
    return None if entries else say("No log lines.")
