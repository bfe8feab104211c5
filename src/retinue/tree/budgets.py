"""Spending. Each budget has a running total, and a request reserves the most that it may add."""

from collections.abc import Iterable, Sequence
from math import inf

import msgspec

from retinue.core.outcomes import Usage
from retinue.core.records import Budget, TurnRow
from retinue.errors import RetinueError
from retinue.journal.queries.meters import Totals
from retinue.journal.queries.reservations import Reservation
from retinue.journal.transaction import Transaction

LEAST_OUTPUT = 16
"""A request with room for fewer tokens of output is refused. OpenAI takes no lower limit."""
_NOTHING = (0, 0.0)
_ROUNDING_USD = 1e-9


class LimitReached(RetinueError):
    """Raised inside an engine, it ends the turn as `limit-reached`."""

    code = "LIMIT_REACHED"

    def __init__(self, message: str, *, meter: str = "", partial: str = "") -> None:
        super().__init__(message)
        self.meter, self.partial = meter, partial


class Need(msgspec.Struct, gc=False):
    """What one request may use."""

    input_tokens: int
    doubt_tokens: int
    """How much larger the input may prove to be."""
    output_tokens: int
    input_usd: float = 0
    doubt_usd: float = 0
    usd_per_output: float = 0

    def amount(self, room: float) -> tuple[int, float]:
        """Tokens and dollars, with no more output than there is room for."""
        output_tokens = self.output_tokens if room > self.output_tokens else int(room)
        return (
            self.input_tokens + self.doubt_tokens + output_tokens,
            self.input_usd + self.doubt_usd + output_tokens * self.usd_per_output,
        )


class Room(msgspec.Struct, frozen=True):
    """How many tokens of output a request has room for, and the budget that leaves the fewest."""

    output_tokens: float
    budget: Budget
    is_taken: bool = False
    """Requests in flight have reserved it, so this one has to wait."""


def room_for(need: Need, budgets: Sequence[Budget], spent: Totals, held: Totals) -> Room:
    """Raises `LimitReached` if the request would not fit even with no other in flight."""
    least, tightest = inf, budgets[0]
    for budget in budgets:
        output = _output_that_fits(need, budget, *spent[budget.meter])
        if output < least:
            least, tightest = output, budget
    tokens, usd = need.amount(least)
    for budget in budgets:
        held_tokens, held_usd = held.get(budget.meter, _NOTHING)
        if held_tokens:
            spent_tokens, spent_usd = spent[budget.meter]
            if _passes(budget, spent_tokens + held_tokens + tokens, spent_usd + held_usd + usd):
                return Room(0, budget, is_taken=True)
    return Room(least, tightest)


def _output_that_fits(need: Need, budget: Budget, tokens: int, usd: float) -> float:
    least, output = min(LEAST_OUTPUT, need.output_tokens), inf
    if budget.tokens is not None:
        output = budget.tokens - tokens - need.input_tokens
        if output < least:
            _require_unspent(budget, tokens, usd)
            raise LimitReached(
                f"{_tokens_cap(budget)} has {budget.tokens - tokens:,} left, which is too little "
                f"for a request of about {need.input_tokens:,} and its reply.",
                meter=budget.meter,
            )
    if budget.usd is not None:
        left = budget.usd - usd - need.input_usd + _ROUNDING_USD
        if left < least * need.usd_per_output or usd >= budget.usd:
            _require_unspent(budget, tokens, usd)
            raise LimitReached(
                f"{_usd_cap(budget)} has {_dollars(budget.usd - usd)} left, which is too little "
                f"for a request of about {_dollars(need.input_usd)} and its reply.",
                meter=budget.meter,
            )
        if need.usd_per_output:
            output = min(output, left // need.usd_per_output)
    return output


def _passes(budget: Budget, tokens: int, usd: float) -> bool:
    if budget.tokens is not None and tokens > budget.tokens:
        return True
    return budget.usd is not None and usd > budget.usd + _ROUNDING_USD


def check(budgets: Sequence[Budget], spent: Totals) -> None:
    for budget in budgets:
        _require_unspent(budget, *spent[budget.meter])


def _require_unspent(budget: Budget, tokens: int, usd: float) -> None:
    if budget.tokens is not None and tokens >= budget.tokens:
        raise LimitReached(f"{_tokens_cap(budget)} is spent ({tokens:,}).", meter=budget.meter)
    if budget.usd is not None and usd + _ROUNDING_USD > budget.usd:
        raise LimitReached(f"{_usd_cap(budget)} is spent ({_dollars(usd)}).", meter=budget.meter)


def _dollars(usd: float | None) -> str:
    """To a millionth, with no trailing zeros."""
    return f"${usd:,.6f}".rstrip("0").removesuffix(".")


def _tokens_cap(budget: Budget) -> str:
    if period := budget.period:
        return f'the budget "{period.budget}" of {budget.tokens:,} tokens a {period.length}'
    return f"the tokens limit of {budget.tokens:,}"


def _usd_cap(budget: Budget) -> str:
    if period := budget.period:
        return f'the budget "{period.budget}" of {_dollars(budget.usd)} a {period.length}'
    return f"the usd limit of {_dollars(budget.usd)}"


def cut_short(budget: Budget, partial: str) -> LimitReached:
    caps = [_tokens_cap(budget)] if budget.tokens is not None else []
    caps += [_usd_cap(budget)] if budget.usd is not None else []
    cause = f"{' or '.join(caps)} left no room for the rest of the reply."
    return LimitReached(cause, meter=budget.meter, partial=partial)


def charge(tx: Transaction, root: str, budgets: Sequence[Budget], usage: Usage) -> None:
    charged = set()
    for budget in budgets:
        if budget.meter not in charged:
            charged.add(budget.meter)
            tx.meters.add(budget, root, usage)


def reserve(
    tx: Transaction, turn: TurnRow, budgets: Sequence[Budget], need: Need, reservation: Reservation
) -> Room | LimitReached:
    """In the store, where every process sees it. It reserves nothing unless the room is free."""
    tx.meters.lock(budgets)
    spent = tx.meters.totals(budgets)
    try:
        room = room_for(need, budgets, spent, tx.meters.most_held(budgets))
        if room.is_taken:
            room = room_for(need, budgets, *_recounted(tx, turn, spent, reservation.batched))
    except LimitReached as limit:
        return limit
    if not room.is_taken:
        tx.reservations.add(turn, budgets, reservation, *need.amount(room.output_tokens))
    return room


def _recounted(
    tx: Transaction, turn: TurnRow, spent: Totals, batched: bool
) -> tuple[Totals, Totals]:
    """What is spent and what is held, without the reservations of requests that were lost.

    Another tree's batch counts as spent for a request that cannot wait hours for it, and for all
    while no process is there to collect it.
    """
    spent, held = dict(spent), Totals()
    for meter in spent:
        for each in tx.reservations.recount(meter):
            is_worth_waiting = not each.batched or (batched and each.is_attended)
            totals = held if each.root == turn.root or is_worth_waiting else spent
            tokens, usd = totals.get(meter, _NOTHING)
            totals[meter] = (tokens + each.tokens, usd + each.usd)
    return spent, held


class Meters:
    """One tree's totals in this process, including what is not yet committed."""

    def __init__(self) -> None:
        self.spent: Totals = {}
        self.held: Totals = {}

    def learn(self, totals: Totals) -> None:
        for meter, (tokens, usd) in totals.items():
            known = self.spent.get(meter, _NOTHING)
            self.spent[meter] = (max(tokens, known[0]), max(usd, known[1]))


def add_to(totals: Totals, meters: Iterable[str], tokens: int, usd: float) -> None:
    for meter in meters:
        before = totals.get(meter, _NOTHING)
        totals[meter] = (before[0] + tokens, before[1] + usd)
