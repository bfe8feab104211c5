from typing import get_args

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import cost, one_line, out, out_json, out_table, say
from retinue.core.cost_views import Grouping, UsageRow
from retinue.core.outcomes import Usage
from retinue.service import operations

_HEADINGS = ("REQUESTS", "INPUT", "CACHE HITS", "OUTPUT", "COST", "SAVED")


@click.command("usage")
@click.argument("id", required=False)
@click.option(
    "--by",
    type=click.Choice(get_args(Grouping)),
    multiple=True,
    help="Default: agent. Repeat it for several.",
)
@click.option("--since", metavar="AGE|DATE", help="Such as 12h, 7d or 2027-01-31. Days are UTC's.")
@click.option("--user", help="Only this user's runs.")
@json_option
def command(
    id: str | None, by: tuple[Grouping, ...], since: str | None, user: str | None, as_json: bool
) -> None:
    """Show tokens, cache hits, cost and savings, of all runs or of one."""
    report = call_directly(operations.GetUsage(by or ("agent",), since, user, id))
    if as_json:
        return out_json(report)
    if not report.rows:
        return say("No usage.")
    total = report.total
    out_table(
        [
            (*map(str.upper, report.by), *_HEADINGS),
            *(
                (*(one_line(getattr(row, each) or "-", 60) for each in report.by), *_figures(row))
                for row in report.rows
            ),
            ("total", *[""] * (len(report.by) - 1), *_figures(total)),
        ]
    )
    savings = (total.saved_by_cache, total.saved_by_batch, total.saved_by_reuse)
    return out(
        "\nSaved: {} by caching, {} by batches, {} by reuse.".format(*map(_dollars, savings))
    )


def _figures(row: UsageRow) -> tuple[str, ...]:
    return (
        f"{row.requests:,}",
        f"{row.input_tokens:,}",
        f"{row.cache_hit_rate:.0%}",
        f"{row.output_tokens:,}",
        cost(Usage(usd=row.usd, usd_is_partial=row.usd_is_partial)),
        _dollars(row.saved_by_cache + row.saved_by_batch + row.saved_by_reuse),
    )


def _dollars(amount: float) -> str:
    """Writing to a cache that is never read costs more than using none."""
    return ("-" if amount < 0 else "") + cost(Usage(usd=abs(amount)))
