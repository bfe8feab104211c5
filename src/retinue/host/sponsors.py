"""The turn that pays for runs which its middleware, prompt functions or validators begin.

Such a run is no child. It often holds text that must not reach the turn's readers, and it may come
before the turn exists. So it is a tree of its own, which spends from the turn's budgets.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import Token
from functools import partial
from typing import Any

from msgspec import Struct, field

from retinue.core.outcomes import Usage
from retinue.core.records import Scope
from retinue.core.results import TurnFailed
from retinue.host.caller_values import running_call
from retinue.host.middleware import RunContext
from retinue.host.tree_state import TreeState
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle, owners
from retinue.tree.budgets import LimitReached, Meters


class Sponsor(Struct):
    """`with` it around users' code, whose runs it then pays for."""

    tree: TreeState
    app: str
    scope: Scope
    context: RunContext
    environ: Mapping[str, str]
    """The variables, and so the keys, of the turn's caller."""
    meters: Meters
    add_usage: Callable[[Usage], None]
    """Shows a cost as the turn's. The run has already charged the budgets."""
    has_turn: bool = True
    """False while an outside input is screened."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    is_over: bool = False
    _outer: Token[Any] | None = None

    def __enter__(self) -> None:
        self._outer = running_call.set(self)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.is_over = True
        assert self._outer
        running_call.reset(self._outer)
        is_capped = isinstance(error, TurnFailed) and error.result.outcome == "limit-reached"
        if is_capped and self.has_turn:
            assert isinstance(error, TurnFailed)
            raise LimitReached(error.result.error or "") from error


async def end_orphans(journal: Journal) -> None:
    """Stop the sponsored runs whose process died. The code that began one begins another."""

    def find(tx: Transaction) -> list[str]:
        return [root.id for root in tx.sessions.busy_sponsored_roots() if _is_orphan(tx, root.id)]

    def end(id: str, tx: Transaction) -> None:
        if _is_orphan(tx, id):
            lifecycle.stop(tx, tx.session(id), "the process that waited for it has ended.")

    for id in await journal.read(find):
        await journal.write(id, partial(end, id))


def _is_orphan(tx: Transaction, id: str) -> bool:
    """One with an `id` of its own is found again."""
    root = tx.find_session(id)
    return bool(root and owners.is_suspended(tx, root) and not tx.last_turn(root).key)
