"""Spending. Each budget has a running total in the store, and a copy that is never behind."""

from retinue.core.outcomes import Usage
from retinue.core.records import Budget, TurnRow
from retinue.errors import RetinueError
from retinue.journal.queries.meters import Totals
from retinue.journal.transaction import Transaction


class LimitReached(RetinueError):
    """Raised inside an engine, it ends the turn as `limit-reached`."""

    code = "LIMIT_REACHED"


def charge(tx: Transaction, turn: TurnRow, usage: Usage) -> None:
    tx.turns.add_usage(turn.id, usage)
    for meter in {budget.meter for budget in turn.spec.scope.budgets}:
        tx.meters.add(meter, turn.root, usage)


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
