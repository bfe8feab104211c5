import click

from retinue.cli.client import call_store, folder
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out_diff, out_json, out_table, say
from retinue.service import operations


@click.command("diff")
@click.argument("id")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--stat", is_flag=True, help="List the files, with their added and removed lines.")
@json_option
def command(id: str, paths: tuple[str, ...], stat: bool, as_json: bool) -> None:
    """Show what a session has changed in its worktree, committed or not."""
    found = call_store(operations.GetChanges(id, list(paths), folder() if paths else ""))
    if as_json:
        out_json(found)
        return
    say(f"{found.branch} -> {found.into} ({found.state})")
    if not found.files:
        say(f"No changes in {', '.join(paths)}." if paths else "No changes.")
    elif stat:
        counts = [
            ("binary", "") if f.added is None else (f"+{f.added}", f"-{f.removed}")
            for f in found.files
        ]
        out_table([(one_line(f.path, 200), *n) for f, n in zip(found.files, counts, strict=True)])
    else:
        out_diff(found.patch)
    if found.uncommitted:
        say(f"Not committed: {one_line(', '.join(found.uncommitted), 400)}")
    if found.is_cut and not stat:
        say("The diff is cut here. Name some of its files.")
    if found.withheld:
        say(f"Left out by a deny rule: {', '.join(found.withheld)}")
