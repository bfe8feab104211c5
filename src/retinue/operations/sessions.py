"""Looking at sessions, and ending them."""

from typing import Any

from retinue.journal.records import State
from retinue.journal.transaction import Transaction
from retinue.library.details import details
from retinue.operations.arguments import About, Arguments, Number
from retinue.operations.caller import Caller
from retinue.operations.collecting import consume
from retinue.runtime import views


class Listing(Arguments, kw_only=True):
    state: State | None = None
    count: Number = 50


async def listing(caller: Caller, arguments: Listing) -> list[dict[str, Any]]:
    """The newest roots, or, inside a session, its newest children."""

    def read(tx: Transaction) -> list[views.SessionView]:
        if not caller.access:
            return views.roots(tx, caller.app, limit=arguments.count, state=arguments.state)
        where = "parent = ? AND state = coalesce(?, state) ORDER BY created DESC LIMIT ?"
        rows = tx.sessions(where, caller.access.turn.session.id, arguments.state, arguments.count)
        return [views.summary(tx, row) for row in rows]

    return [view.to_data() for view in await caller.read(read)]


async def tree(caller: Caller, arguments: About) -> list[dict[str, Any]]:
    found = await caller.read(lambda tx: views.tree(tx, caller.find(tx, arguments.id)))
    return [view.to_data() for view in found]


async def inspect(caller: Caller, arguments: About) -> dict[str, Any]:
    return await caller.read(lambda tx: details(tx, caller.find(tx, arguments.id)))


async def stop(caller: Caller, arguments: About) -> dict[str, Any]:
    session = caller.runtime.session((await caller.below(arguments.id, write=True)).id)
    return {"session_id": session.id, "stopped": await session.stop(f"{caller.name} stopped it.")}


async def close(caller: Caller, arguments: About) -> dict[str, Any]:
    return await _close(caller, arguments.id, "closed")


async def discard(caller: Caller, arguments: About) -> dict[str, Any]:
    """Close it as unwanted. A parent that discards a child gets no more of its reports."""
    closed = await _close(caller, arguments.id, "discarded")
    sql = (
        "SELECT id FROM turns WHERE session = ? AND root = (SELECT root FROM sessions WHERE id = ?)"
    )
    rows = await caller.read(lambda tx: tx.all(sql, closed["session_id"], closed["session_id"]))
    await consume(caller, [row[0] for row in rows])
    return closed


async def _close(caller: Caller, id: str, verb: str) -> dict[str, Any]:
    row = await caller.below(id, write=True)
    await caller.runtime.session(row.id).close(f"{caller.name} {verb} it.")
    return {"session_id": row.id, "stopped": bool(row.busy or row.state == "WAITING")}
