import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_json, say
from retinue.service import operations


@click.command("prune")
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="How long a tree must have been still.",
)
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@json_option
def command(days: float, dry_run: bool, as_json: bool) -> None:
    """Erase old trees that have ended, idle chats and old room posts, and give back the disk."""
    trees = call_directly(operations.Prune(days, dry_run))
    if as_json:
        return out_json(trees)
    for tree in trees if dry_run else ():
        out(f"{tree.session_id}  {one_line(tree.target)}  {one_line(tree.title, 60)}")
    verb = "Would delete" if dry_run else "Deleted"
    return say(f"{verb} {len(trees)} tree{'s' * (len(trees) != 1)} older than {days:g} days.")
