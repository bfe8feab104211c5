"""A running turn, as its engine sees it, and the protocol that engines follow."""

import asyncio
import contextvars
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from pydantic import TypeAdapter

from retinue.core.attachments import Attachment
from retinue.core.events import (
    Charged,
    Compacted,
    Delayed,
    Delta,
    Entry,
    Event,
    Handoff,
    Log,
    Message,
    Reply,
    TurnEnded,
    Waiting,
)
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.core.values import storable
from retinue.definitions.bundle import Target
from retinue.definitions.program import Program
from retinue.errors import Conflict, StoreError
from retinue.host import plugins
from retinue.host.activity import Activity
from retinue.host.caller_values import CallerValues
from retinue.host.checkpoints import Checkpoint
from retinue.host.effects import Effects
from retinue.host.lingering import C, Lingering
from retinue.host.middleware import Chain, RunContext, chain_of
from retinue.host.plan import Plan
from retinue.host.reusing import Reuse
from retinue.host.spending import Spending
from retinue.host.sponsors import Sponsor
from retinue.host.tree_state import TreeState
from retinue.journal.queries.meters import Totals
from retinue.journal.transaction import Transaction
from retinue.tree import handoffs, inbox, lifecycle
from retinue.tree.dispatch import session_target
from retinue.tree.scope import DEFAULT_STEP_SECONDS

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


Observer = Callable[["Turn", Event], None]
"""Is told of each event of the turns that run in this process, as it happens."""


class _Addition(Struct):
    """Events, and all that is stored in the same change."""

    turn: "Turn"
    events: Sequence[Event]
    position: int
    consumes: Sequence[str]
    prompts: Sequence[tuple[str, bytes]]
    charge: Callable[[Transaction], None] | None

    def store(self, tx: Transaction) -> None:
        row, kept = self.turn.row, self.turn.tree.kept_prompts
        for position, event in enumerate(self.events, self.position):
            stored = tx.append(row.root, row.session, row.number, event)
            if stored is not event:  # the rest of a large result need not stay in memory
                tx.on_commit.append(partial(self.turn.events.__setitem__, position, stored))
        for hash, content in self.prompts:
            if hash not in kept:
                tx.blobs.keep(row.root, hash, content)
                tx.on_commit.append(partial(kept.add, hash))
        for child in self.consumes:
            tx.inbox.consume(row.session, child)
        if self.charge:
            self.charge(tx)


class Turn:
    """What an engine or a tool works with. `tree`, `shared` and `caller` are this package's."""

    def __init__(
        self,
        tree: TreeState,
        checkpoint: Checkpoint,
        plan: Plan,
        caller: CallerValues,
        observers: list[Observer],
        mail: asyncio.Event,
    ) -> None:
        session, row, history = checkpoint.session, checkpoint.row, list(checkpoint.past.events)
        self.tree, self.shared, self.journal = tree, tree.shared, tree.shared.journal
        self.session, self.row, self.plan = session, row, plan
        self.caller, self._observers = caller, observers
        self.scope = row.spec.scope
        self.spending = Spending(tree, row, session.app, caller.sponsor)
        self.spending.meters.learn(checkpoint.totals)
        self.target = self._present_target()
        self.events: list[Event] = history
        """The session's history since its last compaction, with what this turn has recorded."""
        self.past = checkpoint.past
        """The part of `events` that was stored when the turn was loaded."""
        self.start, worked = checkpoint.start_and_seconds()
        """Where this turn begins in `events`."""
        self.mail = mail
        """Set when the inbox may hold something new."""
        self.state: Any = None
        """For the engine to keep things in between its runs."""
        self.window = self.scope.context_tokens
        """The size of the model's context in tokens, when known."""
        self.claimed: set[str] = set()
        """Child turns whose outcomes a call is about to consume."""
        self.subagents: set[Turn] = set()
        """The running turns that mirror its program's own subagents."""
        self.step_seconds = self.scope.step_seconds or DEFAULT_STEP_SECONDS
        self.reuse: Reuse | None = None
        """Set if it takes work from an earlier tree."""
        self.nesting: dict[str, Counter[str]] = {}
        """By call: how often its tool has begun each run. Such a tool still holds its deps."""
        self.ending = False
        self.fault: BaseException | None = None
        self.pausing: asyncio.Lock | None = None
        self.has_paused = False
        """See `repeating`."""
        self._prompts: tuple[tuple[str, bytes], ...] = ()
        self._task = asyncio.current_task()
        self.activity = Activity(worked, bool(session.waiting), self._waits)

    @property
    def task(self) -> str:
        """What the turn was dispatched with. Empty when it was woken by mail."""
        return self.row.spec.task

    @property
    def user(self) -> str | None:
        return self.row.user_id

    @property
    def goes_on_later(self) -> bool:
        """Whether it is being suspended or has lost its store, rather than being stopped."""
        return self.tree.suspended or self.fault is not None

    async def dependencies(self) -> Any:
        """Its caller's `deps`, or else what the runtime's factory makes for that caller."""
        if given := self.caller.nested_deps:
            for id in reversed(self.session.lineage):
                if id in given:
                    return given[id]
        return await self.caller.dependencies(self.shared.deps_factory, self.user)

    async def context(self) -> RunContext:
        session = self.session
        deps = await self.dependencies()
        return RunContext(deps, self.user, session.agent, session.id, session.depth)

    def sponsor(self, context: RunContext) -> Sponsor:
        """`with` it around users' code that is no tool, so that its runs are paid for here."""
        meters, add_usage = self.spending.meters, self.spending.add_sponsored
        app, environ = self.session.app, self.plan.environ
        return Sponsor(self.tree, app, self.scope, context, environ, meters, add_usage)

    @property
    def middleware(self) -> Chain | None:
        return chain_of(self.plan, self.scope) if self.scope.middleware else None

    @property
    def checks_output(self) -> bool:
        """Whether middleware may block its answer, which then is not streamed."""
        return bool(self.scope.middleware and chain_of(self.plan, self.scope).outputs)

    async def checked(self, output: str, type: TypeAdapter[Any] | None = None) -> str:
        """What its middleware makes of an answer. It raises `Blocked` if that refuses it."""
        if not output or not self.checks_output:
            return output
        context = await self.context()
        with self.sponsor(context):
            return await chain_of(self.plan, self.scope).checked(context, output, type)

    async def hand_off(self, handoff: Handoff) -> None:
        """From here on, the session is with another agent."""

        def change(tx: Transaction) -> tuple[str | None, Scope, Totals]:
            row = tx.turn(self.row.id)
            session, scope = handoffs.hand_off(tx, self.plan.definitions, row, handoff)
            return session.holders, scope, tx.meters.totals(scope.budgets)

        holders, self.scope, totals = await self.write(change)
        self.spending.follow(self.scope)
        self.events.append(handoff)
        self.announce(handoff)
        self.spending.meters.learn(totals)
        self.session = replace(self.session, agent=handoff.target, holders=holders)
        self.row.spec = replace(self.row.spec, scope=self.scope)
        self.target = self._present_target()
        self.step_seconds = self.scope.step_seconds or DEFAULT_STEP_SECONDS

    def _present_target(self) -> Target:
        session, plan = self.session, self.plan
        key = ("target", session.target, session.team, session.holders)
        return plan.lasting(key, lambda: session_target(plan.definitions, session))

    async def reload(self, brought: str) -> None:
        """Go on with the definitions and the scope that its row has now.

        Any code that its caller brought under this name is the session's from here on.
        """
        row = await self.read(lambda tx: tx.turn(self.row.id))
        if code := self.caller.code.get(brought):
            self.caller.code[self.session.id] = self.tree.code[self.session.id] = code
        self.row.spec, self.scope = row.spec, row.spec.scope
        self.plan = await self.tree.plan_of(self.row, self.session)
        self.target, self.state = self._present_target(), None

    async def own_program(self) -> Program:
        """What came with the file or the object that was run, without the saved definitions."""
        own = await self.shared.snapshots.get(self.plan.own)
        return Program(own.definitions, self.plan.code)

    @property
    def effects(self) -> Effects:
        return self.shared.effects

    def kept_for_tree(self, key: Hashable, make: Callable[[], C]) -> C:
        """A connection or process that the tree's turns share. It is closed when they are done."""
        return self.shared.single(Lingering).get(self.tree, key, make)

    def once_for_tree(
        self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]
    ) -> Awaitable[T]:
        """What the tree's turns in this process share. The first to ask has it made."""
        made = self.tree.made
        if key not in made:
            made[key] = self.shared.in_background(make())
        return asyncio.shield(made[key])

    async def read(self, function: Callable[[Transaction], T]) -> T:
        return await self.journal.read(function)

    async def until_news(self, probe: Callable[[Transaction], T | None]) -> T:
        """Wait until `probe` finds something. It is asked again after each answer or mail."""
        return await self.shared.news.until(self.session.id, probe)

    async def load(self, attachments: Iterable[Attachment]) -> None:
        """Fetch the bytes of those that were read from the store."""
        if missing := [each for each in attachments if each.hash and not each.is_loaded]:
            await self.read(lambda tx: tx.blobs.load(missing))

    def keep_prompt(self, hash: str, content: bytes) -> None:
        """A reply is about to name it. Unless the tree has it, it goes with the next record."""
        self._prompts += ((hash, content),)

    def shorten_history(self, turns_back: int) -> None:
        """From now on, load the session from the start of the turn that many before this one."""

        def mark(tx: Transaction) -> None:
            start = tx.history.start_of_recent_turn(self.session.id, turns_back)
            tx.update(tx.session(self.session.id), history_start=start)

        self._write(mark, self._abort)

    def seconds_for_step(self) -> float:
        if not (limit := self.scope.turn_seconds):
            return self.step_seconds
        return max(0.001, min(self.step_seconds, limit - self.activity.seconds))

    def write(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """Change the store on this turn's behalf, which is refused once it is not ours."""
        return self._write(function, self._abort_if_lost)

    def _write(
        self, function: Callable[[Transaction], T], on_error: Callable[[Exception], None]
    ) -> "asyncio.Future[T]":
        row = self.row
        return self.journal.write(row.root, partial(self._fenced, function), row.id, on_error)

    def _fenced(self, function: Callable[[Transaction], T], tx: Transaction) -> T:
        if self.fault or tx.turns.epoch(self.row.id) != self.row.epoch:
            raise Superseded("the turn has ended, or another process took it over.")
        return function(tx)

    def record(self, *events: Event, consumes: Sequence[str] = ()) -> Awaitable[None]:
        """Add to the history, and take the outcomes of the turns in `consumes` from the inbox.

        Await it before acting on the events. If it fails, no later write succeeds.
        """
        spent = []
        for event in events:
            if isinstance(event, _SPENDING) and event.usage:
                spent.append(event.usage)
            self.announce(event)
        charge = self.spending.count(spent) if spent else None
        addition = _Addition(self, events, len(self.events), consumes, self._prompts, charge)
        self.events += events
        self._prompts = ()
        return self._write(addition.store, self._abort)

    def emit(self, event: Event) -> None:
        """Pass on what a model reports while it works."""
        if isinstance(event, Delta):
            if self.scope.middleware and chain_of(self.plan, self.scope).holds_text:
                return
            entry = Entry(0, self.row.session, self.row.number, time.time(), event)
            self.journal.publish(self.row.root, entry)
        elif isinstance(event, Log):
            self.log(event)
        elif isinstance(event, Delayed):
            self.record(Delayed(self.plan.redact(storable(event.reason)), event.until))
        else:
            self.announce(event)

    def log(self, line: Log) -> None:
        text = self.plan.redact(storable(line.text))
        logger.debug("%s %s: %s", self.session.id, line.level, text)
        self.record(Log(line.level, text))

    def announce(self, event: Event) -> None:
        for observer in plugins.observers + self._observers:
            try:
                observer(self, event)
            except Exception:
                logger.exception("an observer failed")

    async def check_budget(self) -> None:
        """Raise `LimitReached` if nothing more may be spent. Call it before each request."""
        await self.spending.check()

    async def read_mail(self) -> list[Message]:
        """Move the inbox into the history. Call it only when no blocking dispatch is open."""
        if self.reuse:
            return await self.reuse.read_mail()
        if not self.mail.is_set():
            return []
        self.mail.clear()
        messages = await self.write(lambda tx: inbox.drain(tx, tx.session(self.row.session)))
        self.events += messages
        return messages

    async def end(self, outcome: Outcome) -> bool:
        """Record the outcome, unless it is premature."""

        def ended() -> None:  # before the parent hears of it, so that observers see cause first
            self.row.outcome = outcome
            self.announce(TurnEnded(outcome))

        def end(tx: Transaction) -> bool:
            ends = lifecycle.may_end(tx, tx.session(self.row.session), outcome)
            if ends:
                lifecycle.end_turn(tx, tx.turn(self.row.id), outcome)
                tx.on_commit.append(lambda: context.run(ended))
            return ends

        context = contextvars.copy_context()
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
            self._write(mark, self._abort)

    def _abort_if_lost(self, error: Exception) -> None:
        if isinstance(error, Superseded | StoreError):
            self._abort(error)

    def _abort(self, fault: BaseException) -> None:
        """Cancel the engine, so that no code of a tool or workflow can swallow the failure."""
        if not self.fault:
            self.fault = fault
            if self._task:
                self._task.cancel()
