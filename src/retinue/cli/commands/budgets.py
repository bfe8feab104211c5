import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import cost, local_time, one_line, out_json, out_table, say
from retinue.core.cost_views import BudgetView
from retinue.core.outcomes import Usage
from retinue.service import operations


@click.command("budgets")
@click.option("--user", help="Only this user's share.")
@json_option
def command(user: str | None, as_json: bool) -> None:
    """Show what is spent of each saved budget today or this month."""
    found = call_directly(operations.ListBudgets(user))
    if as_json:
        out_json(found)
    elif found:
        out_table([("BUDGET", "FOR", "TOKENS", "COST", "RESETS"), *map(_row, found)])
    else:
        say("No budgets are saved.")


def _row(budget: BudgetView) -> tuple[str, ...]:
    tokens, usd = f"{budget.spent_tokens:,}", cost(Usage(usd=budget.spent_usd))
    return (
        budget.name,
        "the app" if budget.per == "app" else one_line(budget.user or "(no user)", 60),
        tokens if budget.tokens is None else f"{tokens} of {budget.tokens:,}",
        usd if budget.usd is None else f"{usd} of {cost(Usage(usd=budget.usd))}",
        local_time(budget.resets_at),
    )
