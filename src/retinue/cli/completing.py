"""What Tab offers for an argument that is the id of a session or of an interaction."""

import click
from click.shell_completion import CompletionItem

from retinue.cli.client import call_directly
from retinue.cli.output import one_line
from retinue.errors import RetinueError
from retinue.service import operations

_ANSWERING = ("approve", "deny", "answer")


def complete_id(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    try:
        if ctx.info_name in _ANSWERING:
            pending = call_directly(operations.ListPending())
            known = {each.id: each.tool or each.prompt for each in pending}
        else:
            known = {each.id: each.title for each in call_directly(operations.ListSessions()).items}
    except RetinueError:  # a message would land in the middle of what is being typed
        return []
    return [
        CompletionItem(id, help=one_line(title, 60))
        for id, title in known.items()
        if id.startswith(incomplete)
    ]
