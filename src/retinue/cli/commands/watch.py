import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from retinue.cli import turns
from retinue.cli.client import call
from retinue.cli.options import json_option
from retinue.cli.output import how_to_answer, one_line, out, out_table, plain, say, table_lines
from retinue.cli.tree_view import HEADINGS, event_line, tree_rows
from retinue.core.events import Asked, Printed, Reply
from retinue.core.views import EventView
from retinue.service import operations


@click.command("watch")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Follow a session and all below it until they are quiet. --json gives one event a line."""
    with _tree_below(id, live=sys.stdout.isatty() and not as_json) as redraw:
        for page in turns.pages(id):
            for view in page.events:
                if line := json.dumps(view.to_data()) if as_json else _line(view):
                    out(line)
            redraw()
    if not as_json:
        out_table(_rows(id))
    if page.suspended:
        say(f"No process is running its tree. To go on:\n  retinue resume {id}")


def _line(view: EventView) -> str | None:
    lead = f"{'  ' * view.depth}[{view.agent}]"
    match view.event:
        case Printed(text):
            return "\n".join(f"{lead} {line}" for line in plain(text).splitlines())
        case Reply(text=text) if text:
            return f"{lead} {one_line(text, 200)}"
        case Asked(interaction):
            return how_to_answer(interaction)
    return event_line(view.agent, view.depth, view.event)


def _rows(id: str) -> list[tuple[str, ...]]:
    return [HEADINGS, *tree_rows(call(operations.GetTree(id)))]


@contextmanager
def _tree_below(id: str, *, live: bool) -> Iterator[Any]:
    """On a terminal, the tree stays under the lines."""
    if not live:
        yield lambda: None
        return
    from rich.live import Live
    from rich.text import Text

    def redraw() -> None:
        text = Text("\n".join(table_lines(_rows(id))), no_wrap=True, overflow="ellipsis")
        shown.update(text, refresh=True)

    with Live(auto_refresh=False, transient=True) as shown:
        yield redraw
