"""Group commit: the changes that queue up during one commit share the next."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from retinue.errors import StoreError
from retinue.journal.row_cache import NO_ROWS, RowCache
from retinue.journal.statements import Connection
from retinue.journal.transaction import Transaction


class Change(msgspec.Struct):
    lock: str
    function: Callable[[Transaction], Any]
    future: "asyncio.Future[Any]"
    turn: str | None = None
    """The turn whose row the function will ask for."""
    on_error: Callable[[Exception], object] | None = None
    result: Any = None
    error: Exception | None = None
    broken: bool = False
    suspected: bool = False
    """Its batch could not be written as a whole."""


def resolve_futures(changes: list[Change]) -> None:
    for change in changes:
        if change.future.cancelled():
            continue
        if change.error:
            change.future.set_exception(change.error)
            if change.on_error:
                change.future.exception()  # so that asyncio does not report it as well
                change.on_error(change.error)
        else:
            change.future.set_result(change.result)


def apply(
    connection: Connection,
    changes: list[Change],
    restart: Callable[[], object],
    fatal: type[Exception],
    cache: RowCache = NO_ROWS,
) -> Transaction:
    """Run the changes in the open transaction. One that raises leaves no trace.

    A refusal comes before any write, so it costs nothing. Only a change that fails halfway makes
    the others start again, which is cheaper than a savepoint for each.
    """
    while True:
        tx = Transaction(connection, cache)
        if tx.on_postgres and (turns := [change.turn for change in changes if change.turn]):
            tx.turns.with_ids(turns)  # in one round trip
        if _all_ran(tx, changes, fatal):
            return tx
        restart()


def _all_ran(tx: Transaction, changes: list[Change], fatal: type[Exception]) -> bool:
    """Otherwise the changes are marked so that the next attempt gets further."""
    for change in changes:
        if change.broken:
            continue
        writes = tx.writes
        try:
            change.result, change.error = change.function(tx), None
            if change.suspected:
                tx.flush()
                if tx.flush_failed:
                    raise StoreError("the store refused a part of this change.")
        except fatal:
            raise
        except Exception as error:
            change.error = error
            if tx.flush_failed and not change.suspected:
                break
            if tx.writes != writes or tx.flush_failed:
                change.broken = True
                return False
    try:
        tx.flush()
    except fatal:
        raise
    except Exception:
        pass
    if tx.flush_failed:  # only writing each change by itself shows whose fault that is
        for change in changes:
            change.suspected = True
    return not tx.flush_failed
