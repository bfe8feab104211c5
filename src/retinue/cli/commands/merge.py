import os
import sys
from typing import Any

import click

from retinue.cli.client import call, call_store, folder, is_local
from retinue.cli.options import json_option
from retinue.cli.output import out, out_json, say
from retinue.service import operations


@click.command("merge")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--verify", metavar="COMMAND", help="It must pass on each merged result.")
@click.option("--squash", is_flag=True, help="Make one commit of each branch.")
@click.option("--into", metavar="BRANCH", help="Default: the branch that the worktree came from.")
@click.option("-m", "--message", help="The commit's message.")
@click.option(
    "--send-back",
    is_flag=True,
    help="Give a conflict, a failed check or a hook's rejection to the session as a follow-up.",
)
@json_option
def command(ids: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Land sessions' branches one at a time, and remove their worktrees.

    Each is merged and checked away from your checkout. If that fails, nothing changes and the exit
    code is 1. Uncommitted work is never touched.
    """
    if options["verify"] is not None and not options["verify"].strip():
        raise click.UsageError("--verify is empty, so it would check nothing.")
    request = operations.MergeChanges(list(ids), **options)
    if is_local():
        request.folder, request.environ = folder(), dict(os.environ)
    reports = call(request) if request.send_back else call_store(request)
    if as_json:
        out_json(reports)
    else:
        out("\n\n".join(report.describe() for report in reports))
        if sent := " ".join(report.session_id for report in reports if report.follow_up):
            say(f"\nMerge again after: retinue wait {sent}")
        elif any(report.status in ("conflict", "failed", "rejected") for report in reports):
            say("\nTo have the session put that right, add --send-back.")
            if any(report.status == "rejected" for report in reports):
                say("If it is the commit's message that is at fault, give another with -m.")
    sys.exit(0 if all(report.has_landed for report in reports) else 1)
