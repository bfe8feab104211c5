import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from retinue.cli import turns
from retinue.cli.client import call
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_table, plain, say, table_lines
from retinue.cli.tree_view import HEADINGS, event_line, tree_rows


@click.command("watch")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Follow a session and all below it until they are quiet. --json gives one event a line."""
    with _tree_below(id, live=sys.stdout.isatty() and not as_json) as redraw:
        for page in turns.pages(id):
            for event in page["events"]:
                if line := json.dumps(event) if as_json else _line(event):
                    out(line)
            redraw()
    if not as_json:
        out_table(_rows(id))
    if page["suspended"]:
        say(f"No process is running its tree. To go on:\n  retinue resume {id}")


def _line(event: Mapping[str, Any]) -> str | None:
    lead = f"{'  ' * event['depth']}[{event['agent']}]"
    match event["type"]:
        case "note" if event["kind"] == "output":
            return "\n".join(f"{lead} {line}" for line in plain(event["data"]).splitlines())
        case "reply" if event["text"]:
            return f"{lead} {one_line(event['text'], 200)}"
        case "asked":
            return turns.how_to_answer_event(event)
    return event_line(event["agent"], event["depth"], event)


def _rows(id: str) -> list[tuple[str, ...]]:
    return [HEADINGS, *tree_rows(call("tree", id=id))]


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
