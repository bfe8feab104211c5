"""Following what happens in a tree: its events, and the log that they make."""

import asyncio
import dataclasses
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from retinue.core.events import Entry, Handoff, Printed, TurnStarted
from retinue.core.logs import level_of, log_text
from retinue.core.records import SessionRow, turn_id
from retinue.core.views import EventPage, EventView, LogLine, Page, TurnRef
from retinue.errors import DefinitionError
from retinue.host.stream import EarlyDeltas, follow
from retinue.journal.queries.history import LAST
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.scopes import READ
from retinue.tree import handoffs
from retinue.tree.owners import is_suspended
from retinue.tree.summaries import event_view, place_event

PAGE = 500
PAGE_CHARACTERS = 4 * 2**20

Until = Literal["now", "quiet", "finished"]
"""The end of what is stored; when no work is live; or when nothing can wake the session either."""


async def follow_events(
    caller: Caller,
    id: str,
    after: int,
    until: "Until | asyncio.Future[Any]",
    early: Callable[[], Iterable[Entry]] = tuple,
) -> AsyncGenerator[EventView, None]:
    """A subtree's events past `after`, stored and then live, with token deltas."""
    top = await caller.session(id)

    def is_over(tx: Transaction) -> bool:
        session = tx.session(top.id)
        can_be_woken = until == "finished" and session.state == "AWAITING"
        return until == "now" or not (session.has_work or can_be_woken)

    if isinstance(until, str):
        entries = follow(caller.host.journal, top, after=after, until=is_over)
    else:
        entries = follow(caller.host.journal, top, after=after, stop=until, early=early)
    sessions: dict[str, SessionRow] = {}
    """Each with the agent that holds it at this point of the stream."""
    async with aclosing(entries):
        async for entry in entries:
            if not (session := sessions.get(entry.session_id)):
                as_it_was = partial(handoffs.as_of, seq=entry.seq)
                session = await caller.read_session(entry.session_id, as_it_was)
                session = sessions[session.id] = replace(session)
            yield place_event(entry, session)
            if isinstance(entry.event, Handoff) and session.engine == "loop":
                session.agent = entry.event.target


async def follow_turn(
    caller: Caller, turn: TurnRef, until: "asyncio.Future[Any]", early: EarlyDeltas
) -> AsyncGenerator[EventView, None]:
    """For the one who has just dispatched it."""
    own = _OwnEvents(caller, turn)
    after = await caller.read_session(turn.session_id, partial(before_turn, number=turn.turn))
    async with aclosing(follow_events(caller, turn.session_id, after, until, early.take)) as views:
        async for view in views:
            if await own.include(view):
                yield view


class _OwnEvents:
    """Leaves out the turns that a session takes before and after the one that is followed.

    Work that earlier turns left running is shown while the session is with this one.
    """

    def __init__(self, caller: Caller, turn: TurnRef) -> None:
        self._caller, self._turn = caller, turn
        self._has_session = False
        self._known = {(turn.session_id, turn.turn): True}

    async def include(self, view: EventView) -> bool:
        is_top, key = view.session_id == self._turn.session_id, (view.session_id, view.turn)
        if not view.turn or (self._has_session and not is_top):
            return True
        if key not in self._known:
            self._known[key] = await self._caller.read(partial(self._is_own, *key))
        if is_top and isinstance(view.event, TurnStarted):
            self._has_session = self._known[key]
        return self._known[key]

    def _is_own(self, session: str, number: int, tx: Transaction) -> bool:
        followed = tx.turn(turn_id(self._turn.session_id, self._turn.turn))
        turn = tx.turn(turn_id(session, number))
        if turn.session == followed.session:
            return turn.chain == followed.chain
        return turn.origin == followed.origin


def before_turn(tx: Transaction, session: SessionRow, number: int | None) -> int:
    """The `seq` to follow from, for all that happened since a turn, or the latest, was given."""
    first = tx.history.first_seq(session.id, number or session.turns)
    return first - 1 if first else 0


async def list_events(caller: Caller, request: operations.ListEvents) -> EventPage:
    def begin(tx: Transaction, session: SessionRow) -> tuple[SessionRow, int]:
        given = request.after
        return session, before_turn(tx, session, request.turn) if given is None else given

    top, after = await caller.read_session(request.id, begin)
    with suppress(DefinitionError):  # the page then says that the tree is suspended
        await caller.host.take_up(top.id)
    page = EventPage([], after, over=False, suspended=False)

    def has_news(tx: Transaction) -> bool:
        if request.turn:
            page.over = tx.turns.is_done(turn_id(top.id, request.turn))
        else:
            page.over = not tx.session(top.id).has_work
        page.after = max(after, tx.history.last_seq(top.root))
        page.suspended = is_suspended(tx, tx.session(top.id))
        return page.over or page.suspended or page.after > after

    pause = asyncio.create_task(asyncio.sleep(request.timeout))
    try:
        stream = follow(caller.host.journal, top, after=after, until=has_news, stop=pause)
        with caller.waiting():
            entries, is_full = await _one_page(stream)
    finally:
        pause.cancel()
    if is_full:
        page = EventPage([], 0, over=False, suspended=False)
    page.after = max(page.after, entries[-1].seq if entries else 0)
    page.events = await caller.read(lambda tx: [event_view(tx, entry) for entry in entries])
    return page


async def list_logs(caller: Caller, request: operations.ListLogs) -> Page[LogLine]:
    caller.require(*READ)

    def read(tx: Transaction) -> Page[LogLine]:
        visible = caller.visible()
        if request.id:
            visible = dataclasses.replace(visible, under=caller.find(tx, request.id))
        entries, older = tx.history.log(
            visible, request.level, request.cursor or LAST, request.limit
        )
        return Page([_line(tx, entry) for entry in entries], str(older) if older else None)

    return await caller.read(read)


async def _one_page(stream: AsyncGenerator[Entry, None]) -> tuple[list[Entry], bool]:
    """Stored events, and whether the page ended before the stream did."""
    stored, size = list[Entry](), 0
    async with aclosing(stream):
        async for entry in stream:
            if entry.seq:
                stored.append(entry)
                size += len(getattr(entry.event, "text", ""))
            if len(stored) == PAGE or size > PAGE_CHARACTERS:
                return stored, True
    return stored, False


def _line(tx: Transaction, entry: Entry) -> LogLine:
    session, event = handoffs.as_of(tx, tx.session(entry.session_id), entry.seq), entry.event
    place = (entry.seq, entry.time, session.id, entry.turn, session.agent, session.depth)
    if isinstance(event, Printed):
        return LogLine(*place, "output", event.text)
    return LogLine(*place, level_of(event) or "info", log_text(event))
