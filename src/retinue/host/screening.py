"""Passing a task through its target's middleware, before anything of it is stored."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import TEXT, Attachment
from retinue.core.events import Message
from retinue.core.records import Scope, TurnRow, turn_id
from retinue.core.values import storable
from retinue.definitions.bundle import Definitions
from retinue.errors import Blocked
from retinue.host.middleware import RunContext, chain_of
from retinue.host.plan import Plan
from retinue.host.sponsors import Sponsor
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.tree import caps, handoffs, repeats
from retinue.tree.dispatch import merged_overrides
from retinue.tree.requests import Continue, Join, Start
from retinue.tree.scope import remetered


class _Receiver(msgspec.Struct):
    scope: Scope
    agent: str
    session_id: str
    depth: int
    user: str | None


async def screen(
    journal: Journal,
    plan: Plan,
    request: Start | Continue,
    *,
    root: str,
    caller: TurnRow | None,
    user: str | None,
    dependencies: Callable[[str | None], Awaitable[Any]],
    sponsor: Callable[[RunContext, Scope], Sponsor],
) -> None:
    """Rewrite the request, or mark it as blocked. One that repeats an earlier is left alone.

    `sponsor` is given the scope that the request's turn will have.
    """
    if not request.task and not request.attachments:  # a retry, whose task was screened
        return
    found = await journal.read(lambda tx: _receiver(tx, plan.definitions, request, root, caller))
    if not found:
        return
    chain = chain_of(plan, found.scope)
    if not chain.inputs:
        return
    user = user or found.user
    context = RunContext(await dependencies(user), user, found.agent, found.session_id, found.depth)
    request.screened = repeats.screened_digest(request)
    screened = partial(chain.screened, context)
    try:
        with sponsor(context, found.scope):
            request.task = await screened(request.task)
            request.attachments = await screened_files(request.attachments, screened)
            for item in request.history if isinstance(request, Start) else ():
                if isinstance(item, Message):
                    item.text = storable(await screened(item.text))
                    item.attachments = await screened_files(item.attachments, screened)
    except Blocked as error:
        if isinstance(request, Start):
            request.history = ()
        request.task, request.attachments, request.blocked = "", (), storable(str(error))


async def screened_files(
    files: tuple[Attachment, ...], screened: Callable[[str], Awaitable[str]]
) -> tuple[Attachment, ...]:
    """A model reads a text file as it does a message. One that is only stored has been seen."""
    kept = []
    for file in files:
        if file.media_type == TEXT and file.is_loaded:
            given = file.content.decode()
            text = await screened(given)
            file = file if text == given else Attachment.of_text(text, file.name)
        kept.append(file)
    return tuple(kept)


def _receiver(
    tx: Transaction,
    definitions: Definitions,
    request: Start | Continue,
    root: str,
    caller: TurnRow | None,
) -> _Receiver | None:
    key = repeats.turn_key(request, caller, root)
    if key and tx.turns.with_key(key):
        return None
    above = caller.spec.scope if caller else None
    if isinstance(request, Continue):
        session = tx.session(request.session)
        if session.turns and not (caller and session.parent == caller.session):
            above = caps.scope_above(tx, session, tx.last_turn(session).parent_turn)
    else:
        named = caller and request.conversation
        continued = tx.sessions.conversation(caller.session, named) if caller and named else None
        if not continued:
            return _new_receiver(tx, definitions, request, root, caller)
        session = continued
    meter = turn_id(session.id, session.turns + 1)
    chosen = merged_overrides(request.overrides, tx.last_turn(session) if session.turns else None)
    above = remetered(above, meter) if above else None
    scope = handoffs.scope_of(handoffs.holders_of(definitions, session), chosen, above, meter)
    if session.running:  # which the message may join
        running = tx.running_turn(session).spec.scope
        middleware = tuple(dict.fromkeys([*running.middleware, *scope.middleware]))
        scope = replace(running if isinstance(request, Join) else scope, middleware=middleware)
    return _Receiver(scope, session.agent, session.id, session.depth, session.user_id)


def _new_receiver(
    tx: Transaction, definitions: Definitions, request: Start, root: str, caller: TurnRow | None
) -> _Receiver:
    parent = tx.session(caller.session) if caller else None
    team = (
        handoffs.holders_of(definitions, parent)[0].team if parent and not request.program else None
    )
    target = definitions.target(request.target, team)
    meter = turn_id(os.urandom(8).hex() if request.group else root, 1)
    above = caller.spec.scope if caller else None
    scope = handoffs.scope_of([target], request.overrides, above, meter)
    if parent:
        return _Receiver(scope, target.definition.name, "", parent.depth + 1, parent.user_id)
    return _Receiver(scope, target.definition.name, "" if request.group else root, 0, None)
