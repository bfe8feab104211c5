import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out_json, out_table, say
from retinue.core.changes import WorktreeView
from retinue.service import operations


@click.command("worktrees")
@click.option("--prune", is_flag=True, help="Remove those that are merged or empty.")
@click.option(
    "--remove",
    "ids",
    multiple=True,
    metavar="ID",
    help="Remove this session's worktree and branch, with any unmerged work.",
)
@json_option
def command(prune: bool, ids: tuple[str, ...], as_json: bool) -> None:
    """List sessions' worktrees, and whether their work is merged."""
    if prune and ids:
        raise click.UsageError("give --prune or --remove, not both.")
    if prune or ids:
        found = call_store(operations.RemoveWorktrees(list(ids)))
    else:
        found = call_store(operations.ListWorktrees())
    if as_json:
        out_json(found)
    elif found:
        out_table([("ID", "STATE", "BRANCH", "INTO", "REPOSITORY", "TASK"), *map(_row, found)])
    else:
        say("No worktrees.")


def _row(view: WorktreeView) -> tuple[str, ...]:
    state = f"{view.state}, removed" if view.removed else view.state
    names = (view.branch, view.into, view.repository)
    return (
        view.session_id[:8],
        state,
        *(one_line(n, 200) for n in names),
        one_line(view.title, 40),
    )
