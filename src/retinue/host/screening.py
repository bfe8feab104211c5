"""Passing a task through its target's middleware, before anything of it is stored."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.events import Message
from retinue.core.records import Overrides, Scope, TurnRow
from retinue.core.values import storable
from retinue.definitions.bundle import Definitions
from retinue.errors import Blocked
from retinue.host.caller_values import running_call
from retinue.host.middleware import RunContext, chain_of
from retinue.host.plan import Plan
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.tree import caps, handoffs, repeats
from retinue.tree.requests import Continue, Start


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
) -> None:
    """Rewrite the request, or mark it as blocked. One that repeats an earlier is left alone."""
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
    # A run that the middleware begins is no child, or it would be screened in its turn, for ever.
    enclosing = running_call.set(None)
    try:
        request.task = await chain.screened(context, request.task)
        for item in request.history if isinstance(request, Start) else ():
            if isinstance(item, Message):
                item.text = storable(await chain.screened(context, item.text))
    except Blocked as error:
        if isinstance(request, Start):
            request.history = ()
        request.task, request.attachments, request.blocked = "", (), storable(str(error))
    finally:
        running_call.reset(enclosing)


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
    scope = handoffs.scope_of(handoffs.holders_of(definitions, session), Overrides(), above, "")
    if session.running:  # which the message may join
        running = tx.running_turn(session).spec.scope.middleware
        scope = replace(scope, middleware=tuple(dict.fromkeys([*running, *scope.middleware])))
    return _Receiver(scope, session.agent, session.id, session.depth, session.user_id)


def _new_receiver(
    tx: Transaction, definitions: Definitions, request: Start, root: str, caller: TurnRow | None
) -> _Receiver:
    parent = tx.session(caller.session) if caller else None
    team = (
        handoffs.holders_of(definitions, parent)[0].team if parent and not request.program else None
    )
    target = definitions.target(request.target, team)
    scope = handoffs.scope_of([target], Overrides(), caller.spec.scope if caller else None, "")
    if parent:
        return _Receiver(scope, target.definition.name, "", parent.depth + 1, parent.user_id)
    return _Receiver(scope, target.definition.name, "" if request.group else root, 0, None)
