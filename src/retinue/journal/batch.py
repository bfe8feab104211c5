"""Group commit: the changes that queue up during one commit share the next."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from retinue.journal.statements import Connection
from retinue.journal.transaction import Transaction


@dataclass(slots=True)
class Change:
    lock: str
    function: Callable[[Transaction], Any]
    future: "asyncio.Future[Any]"
    turn: str | None = None
    """The turn whose epoch the function will ask for."""
    result: Any = None
    error: Exception | None = None
    broken: bool = False


def resolve_futures(changes: list[Change]) -> None:
    for change in changes:
        if change.future.cancelled():
            continue
        if change.error:
            change.future.set_exception(change.error)
        else:
            change.future.set_result(change.result)


def apply(
    connection: Connection,
    changes: list[Change],
    restart: Callable[[], object],
    fatal: type[Exception],
) -> Transaction:
    """Run the changes in the open transaction. One that raises leaves no trace.

    A refusal comes before any write, so it costs nothing. Only a change that fails halfway makes
    the others start again, which is cheaper than a savepoint for each.
    """
    while True:
        tx = Transaction(connection)
        if tx.on_postgres:
            tx.turns.load_epochs([change.turn for change in changes if change.turn])
        for change in changes:
            if change.broken:
                continue
            writes = tx.writes
            try:
                change.result, change.error = change.function(tx), None
            except fatal:
                raise
            except Exception as error:
                change.error = error
                if tx.writes != writes:
                    change.broken = True
                    restart()
                    break
        else:
            return tx
