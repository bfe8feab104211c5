import click

from retinue.cli.client import call_directly, folder
from retinue.cli.options import json_option
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("stop")
@click.argument("id", required=False)
@click.option("--group", help="Stop every job of this group.")
@json_option
def command(id: str | None, group: str | None, as_json: bool) -> None:
    """Abandon a session's work and all below it. Its parent is told."""
    if bool(id) == bool(group):
        raise click.UsageError("give either an ID or --group.")
    if group:
        jobs = call_directly(operations.StopJobs(group, folder()))
        out_json(jobs) if as_json else say(f"Jobs stopped in {group}: {len(jobs.stopped)}.")
    elif id:
        done = call_directly(operations.Stop(id))
        id = done.session_id
        said = f"Stopped {id}." if done.stopped else f"{id} had nothing to stop."
        out_json(done) if as_json else say(said)
