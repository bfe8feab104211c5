import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from retinue.cli import turns
from retinue.cli.client import call
from retinue.cli.options import json_option
from retinue.cli.output import how_to_answer, one_line, out, out_table, plain, say, table_lines
from retinue.cli.tree_view import HEADINGS, Narration, tree_rows
from retinue.core.events import Asked, Printed, Reply, TurnEnded
from retinue.core.views import EventView
from retinue.service import operations


@click.command("watch")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Follow a session and all below it until they are quiet. --json gives one event a line."""
    watched, narration = call(operations.GetSession(id)).id, Narration()
    with _tree_below(id, live=sys.stdout.isatty() and not as_json) as show:
        for page in turns.pages(id):
            if as_json:
                show([json.dumps(view.to_data()) for view in page.events])
            else:
                show([line for view in page.events if (line := _line(view, watched, narration))])
    if not as_json:
        out_table(_rows(id))
    if page.suspended:
        say(f"No process is running its tree. To go on:\n  retinue resume {id}")


def _line(view: EventView, watched: str, narration: Narration) -> str | None:
    lead = f"{'  ' * view.depth}[{view.agent}]"
    usual = narration.line(view.agent, view.depth, view.event)
    match view.event:
        case Printed(text):
            return "\n".join(f"{lead} {line}" for line in plain(text).splitlines())
        case Reply(text=text, calls=calls) if text and calls:  # without calls, it is the result
            return f"{lead} {one_line(text, 200)}"
        case TurnEnded(outcome) if view.session_id == watched:
            return plain(f"{lead} {outcome.kind}: {outcome.error or outcome.output}")
        case Asked(interaction):
            return how_to_answer(interaction)
    return usual


def _rows(id: str) -> list[tuple[str, ...]]:
    return [HEADINGS, *tree_rows(call(operations.GetTree(id)))]


@contextmanager
def _tree_below(id: str, *, live: bool) -> Iterator[Callable[[list[str]], None]]:
    """Gives a function that prints lines. On a terminal, the tree stays under them."""
    if not live:
        yield lambda lines: out("\n".join(lines)) if lines else None
        return
    from rich.live import Live
    from rich.text import Text

    def show(lines: list[str]) -> None:
        table = Text("\n".join(table_lines(_rows(id))), no_wrap=True, overflow="ellipsis")
        if lines:  # only what goes through its console makes room for itself
            shown.console.print(Text("\n".join(lines)), soft_wrap=True)
        shown.update(table, refresh=True)

    with Live(auto_refresh=False, transient=True) as shown:
        yield show
        shown.update("")
