"""A tree that this process owns: its running turns, and what they share but never store."""

import asyncio
import inspect
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import msgspec

from retinue.definitions.code import Code
from retinue.errors import MissingCode, RetinueError, StoreError
from retinue.journal.events import Entry, Outcome, TurnEnded, TurnStarted, storable
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.secrets import unseal
from retinue.journal.transaction import Transaction
from retinue.models.protocol import ModelError
from retinue.runtime import budgets, lifecycle
from retinue.runtime.budgets import LimitReached, Meters, Totals
from retinue.runtime.plan import Plan
from retinue.runtime.scope import needs_settling
from retinue.runtime.turn import Superseded, Turn

if TYPE_CHECKING:
    from retinue.runtime.host import Host

logger = logging.getLogger("retinue")

_Checkpoint = tuple[SessionRow, TurnRow, list[Entry], Totals, bool]


class Tree:
    def __init__(self, host: "Host", root: str) -> None:
        self.host, self.root = host, root
        self.environ: Mapping[str, str] = os.environ
        self.code: dict[str, Code] = {}
        """By session. A session without an entry uses its nearest ancestor's."""
        self.unreplayed: dict[str, asyncio.Event] = {}
        """By session: set when a resumed workflow repeats the call, which brings its code."""
        self.meters = Meters()
        self.resources = AsyncExitStack()
        """Closed when this process lets the tree go."""
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self.turns: dict[str, Turn] = {}
        """The running turns, by session."""
        self.holds = 0
        """Callers that are about to give the tree work, and keep it from being let go."""
        self.suspended = False
        self.gone = asyncio.Event()
        """Set once the host has let it go."""
        self.deps: Any = None
        self._deps_lock = asyncio.Lock()
        self._plans: dict[tuple[object, ...], Plan] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def dependencies(self, user: str | None) -> Any:
        """What the caller passed as `deps`, or else what the host's factory makes, once."""
        if self.deps is None and (factory := self.host.deps_factory):
            async with self._deps_lock:
                if self.deps is None:
                    made = factory(user) if inspect.signature(factory).parameters else factory()
                    if hasattr(made, "__aenter__") and inspect.isasyncgenfunction(
                        inspect.unwrap(factory)
                    ):
                        made = await self.resources.enter_async_context(made)
                    self.deps = await made if inspect.isawaitable(made) else made
        return self.deps

    def provide(self, environ: Mapping[str, str] | None, deps: Any) -> None:
        """Use what a dispatch brought, from now on."""
        if environ and environ != self.environ:
            self.environ, self._plans = environ, {}
        if deps is not None:
            self.deps = deps

    def read_environ(self, tx: Transaction, job: str | None = None) -> Mapping[str, str] | None:
        """What the tree's latest dispatch brought, or that of one job of a group."""
        sealed = tx.value("SELECT sealed FROM tree_keys WHERE root = ?", job or self.root)
        return msgspec.json.decode(unseal(sealed), type=dict[str, str]) if sealed else None

    def code_for(self, session: SessionRow) -> Code:
        for id in reversed(session.lineage):
            if id in self.code:
                return self.code[id]
        return self.host.code

    async def plan(self, own: str, saved: str, code: Code, session: SessionRow) -> Plan:
        environ = None
        if session.parent and self.environ is not os.environ:
            job = session.lineage[1]
            environ = await self.host.journal.read(lambda tx: self.read_environ(tx, job))
        key = (own, saved, id(code), *sorted((environ or {}).items()))
        if key not in self._plans:
            definitions = await self.host.snapshots.merged(own, saved)
            pool = self.host.pools.of(session.app)
            plan = Plan(own, saved, definitions, code, environ or self.environ, pool)
            self._plans.setdefault(key, plan)
        return self._plans[key]

    def await_replays(self, tx: Transaction, running: list[TurnRow]) -> None:
        """Hold the calls that workflows had in flight, and all below them."""
        for turn in running:
            if turn.started != tx.now and tx.session(turn.session).engine == "workflow":
                for call in tx.turns("parent_turn = ? AND state != 'done'", turn.id):
                    if call.spec.blocking:
                        self.unreplayed[call.session] = asyncio.Event()

    def launch(self, turn_id: str) -> None:
        if turn_id not in self.tasks and not self.suspended:
            self.tasks[turn_id] = asyncio.create_task(
                self._run(turn_id), context=self.host.context()
            )
            self.tasks[turn_id].add_done_callback(lambda _: self._finished(turn_id))

    def cancel(self, session: str, turn_id: str) -> None:
        """The turn has ended in the store. If its engine did not end it, end the engine."""
        turn = self.turns.get(session)
        if replay := self.unreplayed.pop(session, None):
            replay.set()
        if (task := self.tasks.get(turn_id)) and not (
            turn and turn.row.id == turn_id and turn.ending
        ):
            task.cancel()

    async def halt(self) -> None:
        self.suspended = True
        for timer in self._timers.values():
            timer.cancel()
        if tasks := list(self.tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def time_barrier(self, session: str, deadline: float) -> None:
        def expire(tx: Transaction) -> None:
            lifecycle.expire_barrier(tx, tx.session(session))

        if timer := self._timers.get(session):
            timer.cancel()
        self._timers[session] = asyncio.get_running_loop().call_later(
            deadline - time.time() + 0.01, self.host.journal.write, self.root, expire
        )

    def _finished(self, turn_id: str) -> None:
        del self.tasks[turn_id]
        self.host.consider_releasing(self)

    def _checkpoint(self, tx: Transaction, turn_id: str) -> _Checkpoint | None:
        row = tx.turn(turn_id)
        if row.state != "running" or not self.host.may_run(tx, row):
            return None
        history = tx.entries("session = ? ORDER BY seq", row.session)
        mail = tx.one("SELECT 1 FROM inbox WHERE session = ? LIMIT 1", row.session)
        totals = budgets.read_totals(tx, row.spec.scope.budgets)
        return tx.session(row.session), row, history, totals, bool(mail)

    async def _run(self, turn_id: str) -> None:
        turn = None
        try:
            if turn := await self._load(turn_id):
                await self._carry_out(turn)
        except Superseded:
            pass
        except asyncio.CancelledError:
            if turn and turn.fault and not isinstance(turn.fault, Superseded):
                self.host.fail(self, turn_id, turn.fault)
        except Exception as error:
            self.host.fail(self, turn_id, error)
        finally:
            if turn:
                turn.activity.close()
                if self.turns.get(turn.session.id) is turn:
                    del self.turns[turn.session.id]
                if not turn.row.outcome:
                    turn.announce(TurnEnded(Outcome("pending")))

    async def _load(self, turn_id: str) -> Turn | None:
        journal = self.host.journal
        if not (checkpoint := await journal.read(lambda tx: self._checkpoint(tx, turn_id))):
            return None
        session, row, history, totals, mail = checkpoint
        for id in session.lineage if self.unreplayed else ():
            if (replay := self.unreplayed.get(id)) and not replay.is_set():
                await replay.wait()
                return await self._load(turn_id)
        self.meters.learn(totals)
        plan = await self.plan(row.spec.own, row.spec.saved, self.code_for(session), session)
        try:
            turn = self.turns[session.id] = Turn(self, session, row, plan, history)
        except RetinueError as error:  # woken after its definition was deleted
            gone = Outcome("failed", error=str(error))
            await journal.write(
                self.root, lambda tx: lifecycle.end_turn(tx, tx.turn(turn_id), gone)
            )
            return None
        if mail or journal.database.shared or session.turns > 1:  # or some came while it loaded
            turn.mail.set()
        turn.announce(TurnStarted())
        return turn

    async def _carry_out(self, turn: Turn) -> None:
        outcome = await self._outcome(turn)
        while not await turn.end(outcome):
            with turn.activity.blocked:
                await turn.mail.wait()
            if await turn.read_mail():
                outcome = await self._outcome(turn)
        if outcome.barrier_seconds:
            self.time_barrier(turn.session.id, time.time() + outcome.barrier_seconds)

    async def _outcome(self, turn: Turn) -> Outcome:
        outcome, redact = await self._attempt(turn, self._run_engine), turn.plan.pool.redact
        outcome.output, outcome.error = (
            redact(outcome.output),
            outcome.error and redact(outcome.error),
        )
        return outcome

    async def _run_engine(self, turn: Turn) -> Outcome:
        run, agent = self.host.engine(turn.target.engine).run, turn.target.agent
        if turn.session.kind == "subagent":  # which works wherever its program does
            return await run(turn)
        if not agent or not (turn.scope.vaults or needs_settling(agent)):
            return await run(turn)
        from retinue.runtime import workspaces

        if worktree := await workspaces.settle(turn, agent):
            return await workspaces.report(turn, worktree, await self._attempt(turn, run))
        return await run(turn)

    async def _attempt(self, turn: Turn, run: Callable[[Turn], Awaitable[Outcome]]) -> Outcome:
        try:
            return await run(turn)
        except (Superseded, StoreError, MissingCode):
            raise
        except LimitReached as error:
            return Outcome("limit-reached", error=str(error))
        except ModelError as error:
            return Outcome("api-error", error=storable(str(error)))
        except RetinueError as error:
            return Outcome("failed", error=storable(str(error)))
        except Exception as error:
            logger.exception("the turn %s failed", turn.row.id)
            return Outcome("failed", error=storable(f"{type(error).__name__}: {error}"))
