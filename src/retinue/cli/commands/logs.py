import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import local_time, one_line, out, out_json, plain, say
from retinue.core.events import Level
from retinue.core.views import LogLine
from retinue.service import operations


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
def command(id: str | None, level: Level, count: int, as_json: bool) -> None:
    """Show the latest log lines. With an ID: that subtree's, and what its programs printed."""
    lines = _latest(id, level, count)
    if as_json:
        return out_json(lines)
    for line in lines:
        lead = f"{local_time(line.time)} {line.session_id[:8]} {one_line(line.agent)} {line.level}:"
        out("\n".join(f"{lead} {text}" for text in plain(line.text).splitlines()))
    return None if lines else say("No log lines.")


def _latest(id: str | None, level: Level, count: int) -> list[LogLine]:
    """Oldest first."""
    lines: list[LogLine] = []
    cursor: str | None = "0"
    while cursor and len(lines) < count:
        page = call_directly(operations.ListLogs(id, level, count - len(lines), int(cursor)))
        lines += page.items
        cursor = page.next_cursor
    return lines[::-1]
