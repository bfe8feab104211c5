"""Spending. Each budget has a running total in the store, and a copy that is never behind."""

from retinue.errors import RetinueError
from retinue.journal.events import Usage
from retinue.journal.records import Budget, TurnRow
from retinue.journal.transaction import Transaction

Totals = dict[str, tuple[int, float]]
"""Tokens and dollars spent, by meter."""


class LimitReached(RetinueError):
    """Raised inside an engine, it ends the turn as `limit-reached`."""

    code = "LIMIT_REACHED"


def read_totals(tx: Transaction, budgets: tuple[Budget, ...]) -> Totals:
    sql = "SELECT spent_tokens, spent_usd FROM turns WHERE id = ?"
    return {budget.meter: tx.one(sql, budget.meter) for budget in budgets}


def charge(tx: Transaction, turn: TurnRow, usage: Usage) -> None:
    tx.execute(
        "UPDATE turns SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?, "
        "cached_tokens = cached_tokens + ?, requests = requests + ?, "
        "usd = coalesce(usd + ?, ?, usd) WHERE id = ?",
        *(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.requests),
        *(usage.usd, usage.usd, turn.id),
    )
    for meter in {budget.meter for budget in turn.spec.scope.budgets}:
        tx.execute(
            "UPDATE turns SET spent_tokens = spent_tokens + ?, spent_usd = spent_usd + ? "
            "WHERE id = ?",
            *(usage.tokens, usage.usd or 0.0, meter),
        )


class Meters:
    """One tree's totals in this process, including what is not yet committed."""

    def __init__(self) -> None:
        self._totals: Totals = {}

    def learn(self, totals: Totals) -> None:
        for meter, (tokens, usd) in totals.items():
            known = self._totals.get(meter, (0, 0.0))
            self._totals[meter] = (max(tokens, known[0]), max(usd, known[1]))

    def add(self, budgets: tuple[Budget, ...], usage: Usage) -> None:
        for meter in {budget.meter for budget in budgets}:
            tokens, usd = self._totals[meter]
            self._totals[meter] = (tokens + usage.tokens, usd + (usage.usd or 0))

    def check(self, budgets: tuple[Budget, ...]) -> None:
        for budget in budgets:
            tokens, usd = self._totals[budget.meter]
            if budget.tokens is not None and tokens >= budget.tokens:
                raise LimitReached(f"the tokens limit of {budget.tokens:,} is spent ({tokens:,}).")
            if budget.usd is not None and usd >= budget.usd:
                raise LimitReached(f"the usd limit of ${budget.usd:g} is spent (${usd:.4g}).")
