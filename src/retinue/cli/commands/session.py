import click

from retinue.cli.client import call, in_session
from retinue.cli.options import json_option, read_prompt
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.group("session")
def command() -> None:
    """What a session's own process does."""


@command.command("return", context_settings={"ignore_unknown_options": True})
@click.argument("result")
@click.option("--finish", is_flag=True, help="End here, and stop any live children.")
@click.option("--await", "awaits", is_flag=True, help="Stay wakeable, and leave children running.")
@click.option("--until-group", metavar="GROUP", help="Be woken once, when all its jobs have ended.")
@click.option(
    "--barrier-timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Fail the jobs that still run after this long.",
)
@json_option
def give(
    result: str,
    finish: bool,
    awaits: bool,
    until_group: str | None,
    barrier_timeout: float | None,
    as_json: bool,
) -> None:
    """Give this turn's result. A RESULT of - is read from standard input."""
    if not in_session():
        raise click.UsageError(
            "this is not inside a session. To wait for jobs here, use: "
            f"retinue job wait --group {until_group or 'GROUP'}"
        )
    if finish == awaits:
        raise click.UsageError("give either --finish or --await.")
    text = read_prompt(result)
    turn = call(
        operations.ReturnResult(text, "finish" if finish else "await", until_group, barrier_timeout)
    )
    if as_json:
        out_json(turn)
    else:
        say("Returned. This turn is over.")
