"""What only people do: answering interactions, and taking a session over."""

from typing import Any

from retinue.errors import Refused
from retinue.journal.events import Interaction
from retinue.journal.transaction import Transaction
from retinue.operations.arguments import About, Arguments
from retinue.operations.caller import Caller
from retinue.operations.collecting import needs_resuming
from retinue.runtime import interactions, lifecycle
from retinue.runtime.results import interaction_data

_HAS_KEYS = "SELECT 1 FROM tree_keys WHERE root = ?"


class Response(About, kw_only=True):
    answer: dict[str, Any]


async def pending(caller: Caller, arguments: Arguments) -> list[dict[str, Any]]:
    def read(tx: Transaction) -> list[Interaction]:
        under = tx.session(caller.access.turn.session.id) if caller.access else None
        return interactions.pending(tx, caller.app, under)

    return [interaction_data(each) for each in await caller.read(read)]


async def respond(caller: Caller, arguments: Response) -> dict[str, Any]:
    _require_person(caller, "approve, deny or answer")
    found = await caller.read(lambda tx: interactions.find(tx, caller.app, arguments.id))
    if found.kind == "approval":
        caller.require("approve")
    else:
        await caller.row(found.session_id, write=True)
    await caller.runtime.respond(found, arguments.answer, by=caller.name)
    return {
        "interaction_id": found.id,
        "session_id": found.session_id,
        "root_id": found.root_id,
        "needs_resuming": await caller.read(lambda tx: needs_resuming(tx, found.root_id)),
        "dispatched": bool(await caller.read(lambda tx: tx.one(_HAS_KEYS, found.root_id))),
    }


async def adopt(caller: Caller, arguments: About) -> dict[str, Any]:
    _require_person(caller, "adopt a session")
    row = await caller.row(arguments.id, write=True)
    if row.engine == "shell":
        raise Refused("a shell job has no conversation to take over. Stop it instead.")
    await caller.host.journal.write(
        row.root, lambda tx: lifecycle.adopt(tx, tx.session(row.id), caller.name)
    )
    return {"session_id": row.id}


def _require_person(caller: Caller, deed: str) -> None:
    if caller.access:
        raise Refused(f"only a person can {deed}, and this is a session.", code="FORBIDDEN")
