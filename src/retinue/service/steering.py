"""Ending sessions, and removing old trees."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from retinue.core.records import SessionRow, turn_id
from retinue.core.views import PrunedTree, SessionRef, Stopped
from retinue.errors import Refused
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.collecting import mark_collected
from retinue.tree import lifecycle

T = TypeVar("T")


async def stop(caller: Caller, request: operations.Stop, reason: str | None = None) -> Stopped:
    found = await caller.read(
        lambda tx: caller.find_below(tx, request.id, request.below, write=True)
    )
    why = reason or f"{caller.name} stopped it."
    return Stopped(
        found.id, await end_work(caller, found, lambda tx, s: lifecycle.stop(tx, s, why))
    )


async def close(caller: Caller, request: operations.Close, reason: str | None = None) -> Stopped:
    def change(tx: Transaction, session: SessionRow) -> bool:
        had_work = session.has_work
        lifecycle.close(tx, session, reason or f"{caller.name} closed it.")
        return had_work

    found = await caller.session(request.id, write=True)
    return Stopped(found.id, await end_work(caller, found, change))


async def discard(caller: Caller, request: operations.Discard) -> Stopped:
    closed = await close(caller, operations.Close(request.id), f"{caller.name} discarded it.")
    session = await caller.session(closed.session_id)
    await mark_collected(caller, [turn_id(session.id, n) for n in range(1, session.turns + 1)])
    return closed


async def adopt(caller: Caller, request: operations.Adopt) -> SessionRef:
    caller.require_person("adopt a session")
    caller.require("sessions:write")
    found = await caller.session(request.id, write=True)
    if found.engine == "shell":
        raise Refused("a shell job has no conversation to take over. Stop it instead.")
    await end_work(caller, found, lambda tx, session: lifecycle.adopt(tx, session, caller.name))
    return SessionRef(found.id)


async def prune(caller: Caller, request: operations.Prune) -> list[PrunedTree]:
    caller.require("admin")
    before, journal = time.time() - request.days * 86400, caller.host.journal

    def remove(root: SessionRow, tx: Transaction) -> bool:
        has_ended = tx.removal.has_ended(root, before)
        if has_ended:
            tx.removal.remove_tree(root.id)
        return has_ended

    found = await caller.read(lambda tx: tx.removal.ended_roots(caller.app, before))
    if not request.dry_run:
        writes = [journal.write(root.id, partial(remove, root)) for root in found]
        found = [root for root, removed in zip(found, writes, strict=True) if await removed]
        await journal.write(
            f"rooms of {caller.app}", lambda tx: tx.rooms.delete_posts(caller.app, before)
        )
        while not await journal.write("blobs", lambda tx: tx.blobs.drop_unheld()):
            await asyncio.sleep(0.01)
    return [PrunedTree(root.id, root.target, root.title) for root in found]


async def end_work(
    caller: Caller, session: SessionRow, change: Callable[[Transaction, SessionRow], T]
) -> T:
    """Apply a change that ends turns, and wait until those that ran here have wound down."""
    caller.require_other(session)
    runner = caller.host.trees.get(session.root)
    result = await caller.host.journal.write(
        session.root, lambda tx: change(tx, tx.session(session.id))
    )
    if runner and not caller.access:  # whose own turn may be among those that are ending
        await runner.cancellations_done()
    return result
