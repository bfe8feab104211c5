"""What waits for a person, and answering it."""

import dataclasses
from collections.abc import Sequence

from retinue.core.interactions import Answer, PendingInteraction
from retinue.core.records import SessionRow
from retinue.core.values import storable
from retinue.core.views import Responded
from retinue.errors import DefinitionError, Forbidden, NotFound, Refused
from retinue.journal.queries.sessions import Visible
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.scopes import READ, WRITE
from retinue.tree import interactions
from retinue.tree.owners import is_suspended
from retinue.tree.summaries import how_to_resume


async def list_pending(caller: Caller, request: operations.ListPending) -> list[PendingInteraction]:
    caller.require(*READ, "approve")
    return await caller.read(lambda tx: tx.interactions.pending(_reviewed(tx, caller, request.id)))


async def answered(caller: Caller, ids: Sequence[str]) -> list[tuple[PendingInteraction, Answer]]:
    """Those of these interactions that no longer wait, each with what became of it."""
    caller.require(*READ, "approve")

    def read(tx: Transaction) -> list[tuple[PendingInteraction, Answer]]:
        found = (each for id in ids for each in tx.interactions.with_prefix(id, caller.reviewed()))
        return [(each, answer) for each in found if (answer := tx.interactions.answer(each.id))]

    return await caller.read(read) if ids else []


async def respond(caller: Caller, request: operations.Respond) -> Responded:
    """The caller is recorded with the answer."""
    caller.require_person("approve, deny or answer")
    caller.require(*WRITE, "approve")
    asked = await caller.read(lambda tx: answerable(tx, caller, request))
    answer, host = interactions.to_answer(asked, request.answer, caller.name), caller.host
    await host.journal.write(asked.root_id, lambda tx: interactions.respond(tx, asked, answer))

    obstacle = None
    try:
        await host.take_up(asked.session_id)
    except DefinitionError as error:
        obstacle = f"the turn cannot go on here: {error}"

    def report(tx: Transaction) -> Responded:
        root, session = tx.session(asked.root_id), tx.session(asked.session_id)
        suspended = obstacle or (how_to_resume(tx, session) if is_suspended(tx, session) else None)
        return Responded(asked, suspended, obstacle is not None, is_daemons(tx, root))

    return await caller.read(report)


def is_daemons(tx: Transaction, root: SessionRow) -> bool:
    """Whether a command dispatched a tree. Those are the ones that have brought their keys."""
    return bool(root.served and not root.placed and tx.keys.any_in(root.id))


def _reviewed(tx: Transaction, caller: Caller, id: str | None) -> Visible:
    visible = caller.reviewed()
    if id is None:
        return visible
    return dataclasses.replace(visible, under=caller.find_among(tx, visible, id))


def answerable(tx: Transaction, caller: Caller, request: operations.Respond) -> PendingInteraction:
    found = tx.interactions.with_prefix(request.id, _reviewed(tx, caller, request.session))
    if len(found) > 1:
        raise Refused(f'several interactions start with "{request.id}". Give more of the id.')
    if not found:
        raise NotFound(f'no interaction "{storable(request.id[:80])}".')
    (asked,) = found
    if not caller.may_answer(asked, tx.session(asked.session_id)):
        needed = "approve" if asked.kind == "approval" else "sessions:write, or chat as its user"
        raise Forbidden(f"answering this {asked.kind} needs a token with the scope {needed}.")
    return asked
