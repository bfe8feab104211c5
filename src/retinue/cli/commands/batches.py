import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import local_time, one_line, out_json, out_table, say
from retinue.core.cost_views import BatchView
from retinue.service import operations


@click.command("batches")
@click.argument("id", required=False)
@click.option("-n", "--count", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_option
def command(id: str | None, count: int, as_json: bool) -> None:
    """List the batches at providers, of all runs or of one, as they were last seen."""
    found = call_directly(operations.ListBatches(id, count))
    if as_json:
        out_json(found)
    elif found:
        headings = ("BATCH", "MODEL", "STATE", "ANSWERED", "FAILED", "SENT", "")
        out_table([headings, *map(_row, found)])
    else:
        say("No batches.")


def _row(batch: BatchView) -> tuple[str, ...]:
    return (
        one_line(batch.provider_id or "-"),
        one_line(batch.model),
        batch.state,
        f"{batch.succeeded:,} of {batch.requests:,}",
        f"{batch.failed:,}",
        local_time(batch.created_at),
        one_line(batch.error or ""),
    )
