"""Ending sessions' work."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from retinue.core.records import SessionRow, turn_id
from retinue.core.views import SessionRef, Stopped
from retinue.errors import Refused
from retinue.host.sponsors import end_orphans
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.collecting import mark_collected
from retinue.tree import lifecycle

if TYPE_CHECKING:
    from retinue.host.batch_stopping import OpenBatches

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


async def end_work(
    caller: Caller, session: SessionRow, change: Callable[[Transaction, SessionRow], T]
) -> T:
    """Apply a change that ends turns, and wait until those that ran here have wound down."""
    caller.require_other(session)
    runner = caller.host.trees.get(session.root)
    batches = None if runner else await _open_batches(caller, session.root)
    result = await caller.host.journal.write(
        session.root, lambda tx: change(tx, tx.session(session.id))
    )
    if runner and not caller.access:  # whose own turn may be among those that are ending
        await runner.cancellations_done()
    if not runner:
        await end_orphans(caller.host.journal)
    if batches:
        await batches.cancel_unwanted()
    return result


async def _open_batches(caller: Caller, root: str) -> "OpenBatches | None":
    """Of a tree that does not run here. A turn that does cancels its own."""
    if not (found := await caller.read(lambda tx: tx.batches.open_in_tree(root))):
        return None
    from retinue.host.batch_stopping import OpenBatches

    batches = OpenBatches(caller.host.shared)
    await batches.find(found)
    return batches
