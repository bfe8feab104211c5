"""Waiting for one turn's outcome, for every interface, and answering interactions on the way."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import structs

from retinue.core.interactions import Interaction, PendingInteraction
from retinue.core.outcomes import OutcomeKind, Usage
from retinue.core.records import SessionRow, turn_id
from retinue.core.results import RunResult
from retinue.errors import Conflict, DefinitionError
from retinue.host.host import Host
from retinue.journal.transaction import Transaction
from retinue.threads import in_thread
from retinue.tree import interactions
from retinue.tree.owners import is_suspended, top_of
from retinue.tree.summaries import how_to_resume, result_of

OnInteraction = Callable[[Interaction], Any]
"""Returns True or False, or a form's values by question id. None leaves it to someone else."""

CONFIRM_SECONDS = 0.15
"""A tree counts as waiting only for people when it stays unchanged for this long."""
LOOK_SECONDS = 1.0
"""How often to look whether the process that runs a tree still lives. A tree counts as suspended
when it has had none for this long, since a takeover or a reconnection takes a moment."""


class _Look(msgspec.Struct):
    result: RunResult | None = None
    pending: list[PendingInteraction] = []
    to_handle: list[PendingInteraction] = []
    stuck_at: int | None = None
    """If only a person can move the tree, its last `seq`."""
    suspended: bool = False
    runs_here: bool = False
    """Then this process hears of every change, also of a suspension."""


@dataclass
class Waiter:
    """Waiting never ends a turn. It is `pending` after the timeout, when no process runs its
    tree, or when only a person can move that."""

    host: Host
    session: SessionRow
    number: int
    """A turn that is yet to be dispatched is waited for too."""
    on_interaction: OnInteraction | None = None
    attended: bool = False
    """Whether to go on waiting when only a person can move the tree."""
    quiet: bool = False
    """Whether to wait for the work that the turn leaves running, and give the last outcome."""
    resume: Callable[[], Awaitable[object]] | None = None
    """Takes the tree over if no process runs it. By default, the host does if it is its kind."""

    own_only: bool = False
    """Whether `on_interaction` is only for what this turn's input caused, and not another's."""

    def __post_init__(self) -> None:
        self._handlers: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._stuck: tuple[int | None, float] = (None, 0)
        self._suspended_since: float | None = None

    async def wait(self, timeout: float | None = None) -> RunResult:
        try:
            return await (self._wait() if timeout is None else self._wait_at_most(timeout))
        finally:
            for task in self._handlers.values():
                task.cancel()

    async def _wait_at_most(self, seconds: float) -> RunResult:
        try:
            async with asyncio.timeout(seconds) as timer:
                return await self._wait()
        except TimeoutError:
            if not timer.expired():
                raise
            return await self._result(f"the wait timed out after {seconds:g} s.")

    async def _wait(self) -> RunResult:
        host, root = self.host, self.session.root
        while True:
            with host.shared.news.about(root) as news:
                look = await host.journal.read_recent(self._look)
                if look.result:
                    return look.result
                if failure := host.failures.get(root):
                    raise failure
                if look.runs_here and not look.pending and not self._handlers:
                    self._suspended_since = None
                    await news
                    continue
                self._start_handlers(look.to_handle)
                unattended = bool(look.pending) and not (self.on_interaction or self.attended)
                if unattended and self._stays_stuck(look.stuck_at):
                    return await self._result("it waits for a person.")
                if why := await self._why_suspended(look.suspended):
                    return await self._result(why)
                pause = None if look.runs_here else LOOK_SECONDS
                handling = [task for task in self._handlers.values() if not task.done()]
                await asyncio.wait(
                    [news, *handling],
                    timeout=CONFIRM_SECONDS / 2 if unattended else pause,
                    return_when="FIRST_COMPLETED",
                )
            for task in self._handlers.values():
                if task.done():
                    task.result()

    def _look(self, tx: Transaction) -> _Look:
        session = tx.session(self.session.id)
        if session.turns < self.number and session.closed:
            return _Look(
                self._without_turn("abandoned", f"it was closed before turn {self.number}.")
            )
        ended = session.running != self.number and tx.turns.is_done(
            turn_id(session.id, self.number)
        )
        if ended and not self._has_left_work(tx, session):
            return _Look(self._read_result(tx, ""))
        look = _Look(pending=tx.interactions.pending_under(session))
        look.to_handle = [each for each in look.pending if self._handles(tx, each)]
        is_untimed = look.pending and not any(each.deadline for each in look.pending)
        if is_untimed and not tx.sessions.can_move_by_itself(session.root):
            look.stuck_at = tx.history.last_seq(session.root)
        look.runs_here = top_of(tx, session).owner == self.host.journal.owner
        look.suspended = not look.runs_here and is_suspended(tx, session)
        return look

    def _handles(self, tx: Transaction, interaction: Interaction) -> bool:
        if not self.on_interaction or not self.own_only:
            return self.on_interaction is not None
        asking = tx.running_turn(tx.session(interaction.session_id))
        return asking.origin == tx.turn(turn_id(self.session.id, self.number)).origin

    def _has_left_work(self, tx: Transaction, session: SessionRow) -> bool:
        """Whether there is more to wait for. What later inputs caused is theirs."""
        if not (self.quiet and session.busy):
            return False
        origin = tx.turn(turn_id(session.id, self.number)).origin
        return bool(session.barrier) or origin in tx.turns.live_origins(session.root)

    def _stays_stuck(self, stuck_at: int | None) -> bool:
        if stuck_at is None or stuck_at != self._stuck[0]:
            self._stuck = (stuck_at, time.monotonic())
        return stuck_at is not None and time.monotonic() - self._stuck[1] >= CONFIRM_SECONDS

    async def _why_suspended(self, suspended: bool) -> str | None:
        """Try to take a suspended tree over. If that is not to be, say so."""
        session, cause = self.session, ""
        if not suspended or self.host.closing:
            self._suspended_since = None
            return None
        try:
            if await (self.resume() if self.resume else self.host.take_up(session.id)):
                self._suspended_since = None
                return None
        except DefinitionError as error:
            cause = f" It cannot go on here: {error}"
        self._suspended_since = self._suspended_since or time.monotonic()
        is_certain = time.monotonic() - self._suspended_since >= LOOK_SECONDS
        if not is_certain:
            return None
        return await self.host.journal.read(lambda tx: how_to_resume(tx, session)) + cause

    async def _result(self, why_pending: str) -> RunResult:
        return await self.host.journal.read(lambda tx: self._read_result(tx, why_pending))

    def _read_result(self, tx: Transaction, why_pending: str) -> RunResult:
        session = tx.session(self.session.id)
        if session.turns < self.number:
            return self._without_turn("pending", why_pending)
        turn = tx.turn(turn_id(session.id, self.number))
        if self.quiet and session.turns > turn.number:
            turn = tx.turns.last_of_chain(turn)
        if why_pending and self._has_left_work(tx, session):
            turn = structs.replace(turn, outcome=None)
        return result_of(tx, turn, why_pending)

    def _without_turn(self, kind: OutcomeKind, why: str) -> RunResult:
        return RunResult(self.session.id, self.number, kind, "", why, Usage())

    def _start_handlers(self, pending: list[PendingInteraction]) -> None:
        for id in self._handlers.keys() - {each.id for each in pending}:
            self._handlers.pop(id).cancel()
        for each in pending:
            if each.id not in self._handlers:
                self._handlers[each.id] = asyncio.create_task(self._handle(each))

    async def _handle(self, interaction: Interaction) -> None:
        handler = self.on_interaction
        assert handler
        if inspect.iscoroutinefunction(handler):
            given = await handler(interaction)
        else:
            async with self._one_at_a_time:  # it may well be calling input()
                given = await in_thread(lambda: handler(interaction))
            given = await given if inspect.isawaitable(given) else given
        if given is not None:
            answer = interactions.to_answer(interaction, given, "on_interaction")
            with suppress(Conflict):
                await self.host.journal.write(
                    interaction.root_id, lambda tx: interactions.respond(tx, interaction, answer)
                )
