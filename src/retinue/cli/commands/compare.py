from collections.abc import Iterator

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import cost, duration, one_line, out, out_json, plain, table_lines, tokens
from retinue.core.rerun_views import Comparison, Parting, Side
from retinue.service import operations

_HEADINGS = ("", "SESSION", "OUTCOME", "TIME", "SENT", "REUSED", "TOKENS", "COST", "RESULT")


@click.command("compare")
@click.argument("a")
@click.argument("b")
@json_option
def command(a: str, b: str, as_json: bool) -> None:
    """Show where two runs first part, and each one's result, time and cost."""
    comparison = call_directly(operations.Compare(a, b))
    out_json(comparison) if as_json else out(plain("\n".join(_lines(comparison))))


def _lines(comparison: Comparison) -> Iterator[str]:
    yield from table_lines([_HEADINGS, _row("a", comparison.a), _row("b", comparison.b)])
    if parting := comparison.parting:
        yield from ("", _where(parting), parting.diff)
    elif "pending" in (comparison.a.outcome, comparison.b.outcome):
        yield "\nThey have done the same so far. A request is compared once it has its answer."
    else:
        yield "\nThey did the same."


def _row(name: str, side: Side) -> tuple[str, ...]:
    usage = side.usage
    figures = (f"{usage.requests:,}", f"{usage.reused:,}", tokens(usage), cost(usage))
    said = one_line(side.error or side.output, 60)
    return (name, side.session_id[:8], side.outcome, duration(side.seconds), *figures, said)


def _where(parting: Parting) -> str:
    sessions = " and ".join(id[:8] for id in (parting.a, parting.b) if id)
    what = {
        "request": f"request {parting.step}" if parting.step else "the task",
        "reply": f"the reply to request {parting.step}",
        "step": "a step",
        "outcome": "the outcome",
        "session": f"a session that only {'a' if parting.a else 'b'} has,",
    }
    return f"They first part at {what[parting.kind]} of {parting.agent} ({sessions}):"
