"""A running turn, as its engine sees it, and the protocol that engines follow."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from retinue.definitions.bundle import Target
from retinue.errors import Conflict, StoreError
from retinue.journal.events import (
    Answer,
    Charged,
    Compacted,
    Delta,
    Entry,
    Event,
    Interaction,
    Log,
    Message,
    Outcome,
    Reply,
    ToolResult,
    TurnEnded,
    TurnStarted,
    Waiting,
    storable,
)
from retinue.journal.records import Scope, SessionRow, TurnRow
from retinue.journal.transaction import Transaction
from retinue.runtime import budgets, inbox, interactions, lifecycle
from retinue.runtime.activity import Activity
from retinue.runtime.dispatch import Dispatch, session_target
from retinue.runtime.plan import Plan
from retinue.runtime.scope import DEFAULT_STEP_SECONDS

if TYPE_CHECKING:
    from retinue.runtime.host import Host
    from retinue.runtime.tree import Tree

T = TypeVar("T")
logger = logging.getLogger("retinue")

_SPENDING = (Reply, Compacted, Charged)


class Engine(Protocol):
    """What carries out a turn. A module with these two functions is one."""

    def check(self, plan: Plan, target: Target, scope: Scope) -> None:
        """Raise `DefinitionError` if the target could not run. Start nothing."""

    async def run(self, turn: "Turn") -> Outcome:
        """Go on from `turn.events` to an outcome.

        It is called again after a crash, and again, with the new messages in `turn.events`, when
        it answered while mail was unread or children were live. An outcome with `then` is final.
        When the turn is stopped or suspended, it is cancelled and must end what it started.
        """


class Superseded(Conflict):
    """A write for a turn that is no longer this process's. Its engine is cancelled too."""


class Turn:
    def __init__(
        self, tree: "Tree", session: SessionRow, row: TurnRow, plan: Plan, history: list[Entry]
    ) -> None:
        self.host: Host = tree.host
        self.tree, self.session, self.row, self.plan = tree, session, row, plan
        self.scope = row.spec.scope
        self.target: Target = plan.once(
            ("target", session.target, session.team),
            lambda: session_target(plan.definitions, session),
        )
        self.events: list[Event] = [entry.event for entry in history]
        """The session's whole history, with what this turn has recorded so far."""
        self.start = next(
            position
            for position in reversed(range(len(history)))
            if isinstance(history[position].event, TurnStarted)
        )
        """Where this turn begins in `events`."""
        self.mail = asyncio.Event()
        """Set when the inbox may hold something new."""
        self.state: Any = None
        """For the engine to keep things in between its runs."""
        self.window = self.scope.context_tokens
        """The size of the model's context in tokens, when known."""
        self.claimed: set[str] = set()
        """Child turns whose outcomes a call is about to consume."""
        self.step_seconds = self.scope.step_seconds or DEFAULT_STEP_SECONDS
        self.ending = False
        self.fault: BaseException | None = None
        self._task = asyncio.current_task()
        timed = (e for e in self.events[self.start :] if isinstance(e, Reply | ToolResult))
        self.activity = Activity(sum(e.seconds for e in timed), bool(session.waiting), self._waits)

    @property
    def task(self) -> str:
        """What the turn was dispatched with. Empty when it was woken by mail."""
        return self.row.spec.task

    def seconds_for_step(self) -> float:
        if not (limit := self.scope.turn_seconds):
            return self.step_seconds
        return max(0.001, min(self.step_seconds, limit - self.activity.seconds))

    def write(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """Change the store on this turn's behalf, which is refused once it is not ours."""
        return self._write(function, self._written)

    def _write(
        self, function: Callable[[Transaction], T], then: Callable[["asyncio.Future[T]"], None]
    ) -> "asyncio.Future[T]":
        def fenced(tx: Transaction) -> T:
            if self.fault or tx.epoch(self.row.id) != self.row.epoch:
                raise Superseded("the turn has ended, or another process took it over.")
            return function(tx)

        future = self.host.journal.write(self.row.root, fenced, self.row.id)
        future.add_done_callback(then)
        return future

    def record(self, *events: Event, consumes: Sequence[str] = ()) -> Awaitable[None]:
        """Add to the history, and take the outcomes of the turns in `consumes` from the inbox.

        Await it before acting on the events. If it fails, no later write succeeds.
        """
        row, spent = self.row, None
        for event in events:
            if isinstance(event, _SPENDING) and event.usage:
                spent = spent + event.usage if spent else event.usage
            self.announce(event)
        self.events += events
        if spent:
            self.tree.meters.add(self.scope.budgets, spent)

        def append(tx: Transaction) -> None:
            for event in events:
                tx.append(row.root, row.session, row.number, event)
            for turn in consumes:
                inbox.consume(tx, row.session, turn)
            if spent:
                budgets.charge(tx, row, spent)

        return self._write(append, self._recorded)

    def emit(self, event: Event) -> None:
        """Pass on what a model reports while it works."""
        if isinstance(event, Delta):
            entry = Entry(0, self.row.session, self.row.number, time.time(), event)
            self.host.journal.publish(self.row.root, entry)
        elif isinstance(event, Log):
            self.log(event)
        else:
            self.announce(event)

    def log(self, line: Log) -> None:
        text = self.plan.pool.redact(storable(line.text))
        logger.debug("%s %s: %s", self.session.id, line.level, text)
        self.record(Log(line.level, text))

    def announce(self, event: Event) -> None:
        for observer in self.host.observers:
            try:
                observer(self, event)
            except Exception:
                logger.exception("an observer failed")

    async def check_budget(self) -> None:
        """Raise `LimitReached` if nothing more may be spent. Call it before each request."""
        if self.host.journal.database.shared:
            totals = await self.host.journal.read(
                lambda tx: budgets.read_totals(tx, self.scope.budgets)
            )
            self.tree.meters.learn(totals)
        self.tree.meters.check(self.scope.budgets)

    async def read_mail(self) -> list[Message]:
        """Move the inbox into the history. Call it only when no blocking dispatch is open."""
        if not self.mail.is_set():
            return []
        self.mail.clear()
        messages = await self.write(lambda tx: inbox.drain(tx, tx.session(self.row.session)))
        self.events += messages
        return messages

    async def dispatch(self, request: Dispatch) -> TurnRow:
        """Give work to a child. With a `key`, a resumed turn gets the same child back."""
        return await self.host.dispatch(self.session.app, request, caller=self)

    async def collect(self, child: TurnRow) -> Outcome:
        """Wait for a child's turn. Name it in `consumes` when recording what it returned."""
        if child.outcome:
            return child.outcome
        with self.activity.blocked:
            return await self.host.until(child.id, lambda tx: tx.outcome(child.id))

    async def ask(self, key: str, draft: Interaction) -> Answer:
        """Wait for a person. A resumed turn gets the same interaction for the same `key`."""
        timeout = self.target.agent.approval_timeout if self.target.agent else None
        interaction = await self.write(
            lambda tx: interactions.ask(tx, tx.session(self.row.session), key, draft, timeout)
        )
        left = interaction.deadline and max(0, interaction.deadline - time.time())
        try:
            with self.activity.blocked:
                async with asyncio.timeout(left):
                    return await self.host.until(
                        self.row.session, lambda tx: interactions.answer_of(tx, interaction.id)
                    )
        except TimeoutError:
            reason = f"nobody answered within {timeout:g} s."
            return await self.write(lambda tx: interactions.withdraw(tx, interaction, reason))

    async def end(self, outcome: Outcome) -> bool:
        """Record the outcome, unless it is premature."""

        def ended() -> None:  # before the parent hears of it, so that observers see cause first
            self.row.outcome = outcome
            self.announce(TurnEnded(outcome))

        def end(tx: Transaction) -> bool:
            if ends := lifecycle.may_end(tx, tx.session(self.row.session), outcome):
                lifecycle.end_turn(tx, tx.turn(self.row.id), outcome)
                tx.on_commit.append(ended)
            return ends

        self.ending = True
        try:
            return await self.write(end)
        finally:
            self.ending = False

    def _waits(self, waiting: bool) -> None:
        def mark(tx: Transaction) -> None:
            lifecycle.refresh(tx, tx.session(self.row.session), waiting=int(waiting))
            tx.append(self.row.root, self.row.session, self.row.number, Waiting(waiting))

        if not self.tree.suspended:
            self._write(mark, self._recorded)

    def _written(self, future: "asyncio.Future[Any]") -> None:
        if not future.cancelled() and isinstance(
            error := future.exception(), Superseded | StoreError
        ):
            self._abort(error)

    def _recorded(self, future: "asyncio.Future[Any]") -> None:
        if not future.cancelled() and (error := future.exception()):
            self._abort(error)

    def _abort(self, fault: BaseException) -> None:
        """Cancel the engine, so that no code of a tool or workflow can swallow the failure."""
        if not self.fault:
            self.fault = fault
            if self._task:
                self._task.cancel()
