"""Regenerating or editing a chat's message: a fork, which then carries the chat.

A web client keeps the id that it began with. So the id of any tree that has carried a chat can
stand for the newest, while each tree stays whole under its own.
"""

import contextvars
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from retinue.core.events import Message, Reply
from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, Spec, TurnRow, turn_id
from retinue.core.values import storable, to_json
from retinue.core.views import TurnRef
from retinue.engines.reuse.copying import past_of
from retinue.engines.reuse.recorder import StoredTree
from retinue.engines.reuse.track import has_task
from retinue.errors import Conflict, NotFound, Refused
from retinue.host.caller_values import CallerValues
from retinue.host.forking import Forking
from retinue.journal.transaction import Transaction
from retinue.models.own_keys import with_own_keys
from retinue.service import dispatching, operations, token_rules
from retinue.service.callers import Caller
from retinue.service.scopes import READ
from retinue.service.steering import end_work
from retinue.tools.regenerating import note_of_calls
from retinue.tree import forks, handoffs, inbox, lifecycle, repeats
from retinue.tree.dispatch import go_on
from retinue.tree.requests import Continue

_ATTEMPTS = 20
_QUOTED_CHARACTERS = 100_000
_STOPPED = "a message was regenerated or edited, and the chat goes on in a fork."


async def newest(caller: Caller, id: str) -> str:
    """The id of the tree that carries a chat now. Any other id comes back as it is."""

    def find(tx: Transaction) -> str:
        try:
            known = caller.find(tx, id).id
        except NotFound:  # which the chat may have outlived
            known = id if id.isascii() and id.isalnum() else ""
        found = tx.chats.newest(known)
        return found.id if found and caller.visible().includes(found) else id

    return await caller.read(find) if caller.has(*READ) else id


@dataclass
class _Chat:
    root: SessionRow
    last: TurnRow
    replaced: TurnRow
    first_id: str
    number: int
    """Of the fork that is to be made."""
    past: forks.Past
    note: str


class _Overtaken(Exception):
    """The chat has changed since it was read."""


async def start_over(
    caller: Caller, request: operations.SendMessage, earlier: Sequence[str], is_edit: bool
) -> TurnRef:
    """Send a message in place of the one with the same id, and of all that followed that.

    `earlier` has the ids of the user's messages that the client shows before it.
    """
    caller.require_person("regenerate a message")
    given = await dispatching.continuation(request)
    was_working: set[str] = set()
    screened: Spec | None = None
    for _ in range(_ATTEMPTS):
        id = await newest(caller, request.session)
        chat = await caller.read(partial(_read, caller, id, given, earlier, is_edit))
        if not chat:
            return await dispatching.send_message(caller, replace(request, session=id))
        forking, input = await _prepare(caller, request, given, chat, screened)
        screened = input.turn.spec
        if chat.root.has_work:
            was_working |= await end_work(caller, chat.root, _stop)
            continue
        try:
            turn = await _fork(caller, forking, input, chat, was_working)
        except _Overtaken:
            continue
        return TurnRef(turn.session, turn.number)
    raise Conflict("the chat keeps changing. Try again once it is at rest.")


def _read(
    caller: Caller, id: str, given: Continue, earlier: Sequence[str], is_edit: bool, tx: Transaction
) -> _Chat | None:
    """None if the message never arrived, and so is to be sent as a new one."""
    root = caller.find(tx, id, write=True)
    lifecycle.require_open(root)
    turns = tx.turns.of_session(root)
    if not (replaced := _named(turns, [given.key or ""])):
        if _is_next(turns, given.task, earlier, is_edit):
            return None
        raise Conflict(
            f'the chat has no message with the id "{given.key}". Load its history again, and give '
            'each user message the "id" that GET /sessions/{id}/messages has for it.',
            code="UNKNOWN_MESSAGE",
        )
    if root.parent:
        raise Refused("only a root's message is regenerated. Fork a child at one of its requests.")
    first_id, number = tx.chats.next_fork(root.id)
    fork = repeats.root_id(root.app, f"\0fork {number} of {first_id}")
    past = past_of(tx, StoredTree.read(tx, root), replaced, fork, saves=False)
    notes = [_quoted(past), note_of_calls(tx, replaced.id)]
    note = "\n\n".join(filter(None, notes))
    return _Chat(root, tx.last_turn(root), replaced, first_id, number, past, note)


def _named(turns: list[TurnRow], ids: Sequence[str]) -> TurnRow | None:
    """The latest turn whose message has one of these ids: its sender's, or its transcript's."""
    given, digests = set(ids), set(map(repeats.key_digest, ids))
    for turn in reversed(turns):
        if (turn.key or "").rpartition("/")[2] in digests or repeats.message_id(turn) in given:
            return turns[turn.chain - 1]  # a retry has the key of the turn that it continues
    return None


def _is_next(turns: list[TurnRow], text: str, earlier: Sequence[str], is_edit: bool) -> bool:
    """Whether a message with an unknown id belongs at the end, and is not one that is there."""
    heard = [
        turn
        for turn in turns
        if turn.chain == turn.number and turn.started and has_task(turn.spec)
        if turn.spec.blocked is None
    ]
    if not heard:
        return True
    if earlier:
        previous = _named(turns, earlier)
        return previous is not None and previous.number >= heard[-1].number
    return not is_edit and all(turn.spec.task != text for turn in heard)


def _quoted(past: forks.Past) -> str:
    """For a coding agent, whose own conversation stays with the old tree."""
    if past.root.engine in ("loop", "command", "orchestration", "workflow"):
        return ""
    own = (entry.event for entry in past.entries if entry.session_id == past.root.id)
    said = "\n\n".join(
        f"{'You' if isinstance(event, Reply) else 'User'}: {event.text}"
        for event in own
        if isinstance(event, Reply) or (isinstance(event, Message) and event.source == "user")
        if event.text
    )
    return said and f"The conversation so far, all of it done:\n\n{said[-_QUOTED_CHARACTERS:]}"


async def _prepare(
    caller: Caller,
    request: operations.SendMessage,
    given: Continue,
    chat: _Chat,
    screened: Spec | None,
) -> tuple[Forking, forks.Input]:
    """The message gets all that a new one would: its checks, and the chat's latest choices."""
    host, root, last = caller.host, chat.root, chat.last.spec
    if not given.task.strip() and not given.attachments:
        raise Refused("the task is empty. Say what is to be done.")
    if not caller.is_local:
        await token_rules.check_continuing(caller, request, given, root, root)
    values = CallerValues(contextvars.copy_context())
    environ = with_own_keys(os.environ, {}) if last.scope.own_keys else None
    forking = Forking(host, root, values, environ, host.code_of(root.id))
    snapshots = host.shared.snapshots
    own, saved = await snapshots.get(last.own), await snapshots.saved(caller.app)
    plan = forking.plan(own, saved, forking.code)
    holders = handoffs.holders_of(plan.definitions, chat.past.root)
    scope = handoffs.scope_of(holders, last.overrides, None, "")
    host.preflight(plan, holders[-1], scope)

    scope.replaces = chat.replaced.id
    spec = Spec(storable(given.task), scope, overrides=last.overrides, note=chat.note)
    spec.attachments, spec.captured = given.attachments, last.captured
    if screened:
        spec.task, spec.attachments = screened.task, screened.attachments
    else:
        spec.task, spec.attachments = await forking.screened(
            plan, scope, root, spec.task, spec.attachments
        )
    spec.screened = repeats.screened_digest(given) if scope.middleware else ""
    turn = replace(chat.replaced, spec=spec, key=repeats.turn_key(given, None, root.id))
    return forking, forks.Input(turn, plan)


def _stop(tx: Transaction, root: SessionRow) -> set[str]:
    """Nobody would see its work any more. Returns the children that had some."""
    working = {child.id for child in tx.sessions.busy_children(root.id)}
    lifecycle.stop(tx, root, _STOPPED)
    return working


async def _fork(
    caller: Caller, forking: Forking, input: forks.Input, chat: _Chat, was_working: set[str]
) -> TurnRow:
    """Two callers who have read the same chat meet at the same fork."""
    past, spec = chat.past, input.turn.spec
    stopped = tuple(past.ids[id] for id in sorted(was_working) if id in past.ids)
    last_turns = {turn_id(row.id, row.turns) for row in past.sessions if row.id in stopped}
    reports = [m for _, m in past.mail if isinstance(m, TurnRow) and m.id in last_turns]
    past.mail = [(reader, item) for reader, item in past.mail if item not in reports]

    def take_over(tx: Transaction, turn: TurnRow) -> None:
        old = tx.find_session(chat.root.id)
        if not old or old.closed or old.has_work or old.turns != chat.root.turns:
            raise _Overtaken
        tx.chats.add(chat.first_id, chat.number, turn.root)
        root = tx.session(turn.session)
        for report in reports:  # only now, so that the turn has not read those that go on
            inbox.put(tx, root, report, turn.id, wakes=False)
        ended = replace(turn, outcome=Outcome("abandoned", stopped=stopped))
        go_on(tx, repeats.children_to_continue(tx, root, ended), input.known, turn)

    asked = repeats.key_digest(to_json([chat.replaced.id, spec.task, spec.attachments]))
    by = dispatching.outsider(caller, chat.root.user_id)
    try:
        return await forking.accept(past, [input], None, asked, by, None, then=take_over)
    except Conflict as error:
        raise _Overtaken if error.code == "IDEMPOTENCY_KEY_CONFLICT" else error from None
