"""Where the money went: usage, budgets and batches."""

import asyncio
import dataclasses
import math
import re
import time
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache, partial

from retinue.core.cost_views import BatchView, BudgetView, Grouping, UsageReport, UsageRow
from retinue.core.outcomes import Usage
from retinue.core.records import Recurring
from retinue.definitions.bundle import Definitions
from retinue.errors import Refused
from retinue.journal.queries.batches import BatchRow
from retinue.journal.queries.sessions import OWN_USER, Visible
from retinue.journal.queries.usage import Spent, Use
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.scopes import READ
from retinue.tree import periods

TREES_A_READ = 100
"""Other work goes on between the reads of a large store."""
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}

_Key = tuple[str | None, ...]


async def get_usage(caller: Caller, request: operations.GetUsage) -> UsageReport:
    caller.require(*READ)
    by, since = list(dict.fromkeys(request.by)), _moment(request.since)
    visible, roots = await caller.read(partial(_trees_to_sum, caller, request, since or 0))
    groups: dict[_Key, _Sum] = {}
    total = _Sum()

    def read(tx: Transaction, roots: list[str]) -> list[Use]:
        return list(tx.usage.uses(visible, roots, since or 0))

    for start in range(0, len(roots), TREES_A_READ):
        for use in await caller.read(partial(read, roots=roots[start : start + TREES_A_READ])):
            if use.spent.usage and request.user in (None, use.user):
                key = tuple(_group_of(use, each) for each in by)
                (groups.get(key) or groups.setdefault(key, _Sum())).add(use.spent)
                total.add(use.spent)
        await asyncio.sleep(0)
    rows = [each.row(dict(zip(by, key, strict=True))) for key, each in groups.items()]
    rows.sort(key=lambda row: (row.day or "", -(row.usd or 0), -row.input_tokens))
    return UsageReport(by, since, rows, total.row({}))


def _trees_to_sum(
    caller: Caller, request: operations.GetUsage, since: float, tx: Transaction
) -> tuple[Visible, list[str]]:
    visible = dataclasses.replace(caller.visible(), sponsored=True)
    if request.id is not None:
        session = caller.find(tx, request.id)
        if request.whole_chat and (chat := tx.chats.roots(session.id)):
            return visible, [root.id for root in chat]
        visible = dataclasses.replace(visible, under=session)
    return visible, tx.usage.roots(visible, since, request.user)


async def list_budgets(
    caller: Caller, request: operations.ListBudgets, own: Definitions | None = None
) -> list[BudgetView]:
    """A caller who reads only some users' sessions sees only those users' shares."""
    caller.require(*READ)
    caller.require_person("read the budgets")
    saved, visible, now = await caller.saved_definitions(), caller.visible(), time.time()
    asked = visible.user if request.user is None and not visible.named_users else request.user

    def is_shown(user: str | None) -> bool:
        is_named = not (user or OWN_USER).startswith(OWN_USER)
        return visible.user in (None, user) or (visible.named_users and is_named)

    def spent(tx: Transaction, budget: Recurring) -> list[tuple[str | None, int, float]]:
        if budget.per == "app" or asked is not None:
            present = periods.current(budget, caller.app, asked, now)
            totals = tx.meters.totals([present])[present.meter]
            return [(asked if budget.per == "user" else None, *totals)]
        prefix = periods.meter_prefix(budget, caller.app, periods.span(budget, now)[0])
        return tx.meters.of_users(caller.app, prefix) or [(None, 0, 0.0)]

    def read(tx: Transaction) -> list[BudgetView]:
        return [
            BudgetView(
                *(each.name, each.per, each.period, user, each.tokens, each.usd, tokens, usd),
                resets_at=periods.span(each, now)[1].timestamp(),
            )
            for each in periods.recurring((own.over(saved) if own else saved).budgets)
            for user, tokens, usd in spent(tx, each)
            if is_shown(user)
        ]

    return await caller.read(read)


async def list_batches(caller: Caller, request: operations.ListBatches) -> list[BatchView]:
    caller.require(*READ)
    visible = await _visible(caller, request.id)
    rows = await caller.read(lambda tx: tx.batches.newest(visible, request.limit))
    return list(map(_batch_view, rows))


def _batch_view(row: BatchRow) -> BatchView:
    counts = (row.size, row.succeeded, row.failed)
    return BatchView(
        row.id, row.provider_id, row.model, row.state, *counts, row.error, row.created, row.ended
    )


async def _visible(caller: Caller, id: str | None) -> Visible:
    if id is None:
        return caller.visible()
    return dataclasses.replace(caller.visible(), under=await caller.session(id))


class _Sum:
    def __init__(self) -> None:
        self._usage = Usage()
        self._row = UsageRow()

    def add(self, spent: Spent) -> None:
        assert spent.usage
        self._usage += spent.usage
        if spent.usage.reused:  # its other fields tell of the run that paid for it
            return
        self._row.cache_write_tokens += spent.cache_write_tokens
        self._row.batched_requests += spent.batched
        if spent.saved:
            self._row.saved_by_cache += spent.saved.cache
            self._row.saved_by_batch += spent.saved.batch

    def row(self, group: dict[Grouping, str | None]) -> UsageRow:
        row, usage = self._row, self._usage
        for name, value in group.items():
            setattr(row, name, value)
        row.requests, row.reused_requests = usage.requests, usage.reused
        row.input_tokens, row.output_tokens = usage.input_tokens, usage.output_tokens
        row.cached_tokens = usage.cached_tokens
        row.cache_hit_rate = usage.cached_tokens / (usage.input_tokens or 1)
        row.usd, row.usd_is_partial = usage.usd, usage.usd_is_partial
        row.saved_by_reuse = usage.saved_usd
        return row


def _group_of(use: Use, grouping: Grouping) -> str | None:
    """A coding agent does not say which model it used, so its engine stands for that."""
    if grouping == "model":
        return use.spent.model or (None if use.engine == "loop" else use.engine)
    if grouping == "day":
        return _day(int(use.time // 86400))
    return use.agent if grouping == "agent" else use.user


@lru_cache(1000)
def _day(number: int) -> str:
    return str(date(1970, 1, 1) + timedelta(days=number))


def _moment(given: float | str | None) -> float | None:
    """A date or time with no zone is in UTC, as the days of a report are."""
    if given is None or (not isinstance(given, str) and math.isfinite(given)):
        return given
    text = str(given).strip()
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Refused(
            f'since is "{text[:40]}". Give an age such as 12h or 7d, or a date such as 2027-01-31.'
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
