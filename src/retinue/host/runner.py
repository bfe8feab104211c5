"""Running the turns of a tree that this process owns, each as a task that calls its engine."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, cast

from msgspec.structs import replace

from retinue.core.events import TurnEnded, TurnStarted
from retinue.core.failures import summary_of
from retinue.core.outcomes import Outcome
from retinue.core.records import TurnRow
from retinue.core.values import storable
from retinue.definitions.agents import AgentDefinition
from retinue.errors import Blocked, MissingCode, RetinueError, StoreError
from retinue.host.checkpoints import Checkpoint
from retinue.host.garbage import WIDE, collecting_rarely
from retinue.host.middleware import require_applicable
from retinue.host.pasts import Past
from retinue.host.tree_state import TreeState
from retinue.host.turn import Engine, Observer, Superseded, Turn
from retinue.journal.transaction import Transaction
from retinue.models.protocol import ModelError
from retinue.tree import lifecycle
from retinue.tree.budgets import LimitReached
from retinue.tree.crashes import Hangup
from retinue.tree.scope import needs_workspace

logger = logging.getLogger("retinue")


class Supervisor(Protocol):
    """What a runner needs of its host."""

    engine: Callable[[str], Engine]
    observers: list[Observer]

    def may_run(self, tx: Transaction, turn: TurnRow) -> bool: ...

    def fail(self, runner: "TreeRunner", turn_id: str, error: BaseException) -> None: ...

    def consider_releasing(self, runner: "TreeRunner") -> None: ...


class EngineWrapper(Protocol):
    async def run(self, turn: Turn, engine: Callable[[Turn], Awaitable[Outcome]]) -> Outcome: ...


class TreeRunner:
    def __init__(self, host: Supervisor, state: TreeState) -> None:
        self._host, self._journal = host, state.shared.journal
        self.state, self.root = state, state.root
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self.turns: dict[str, Turn] = {}
        """The running turns, by session."""
        self.holds = 0
        """Callers that are about to give the tree work, and keep it from being let go."""
        self.gone = asyncio.Event()
        """Set once the host has let it go."""
        self.mail: dict[str, asyncio.Event] = {}
        """By turn, from its launch on, so that none is missed while it loads."""
        self._is_wide = False
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def await_replays(self, tx: Transaction, running: list[TurnRow]) -> None:
        """Hold the calls that workflows and tools had in flight, and all below them."""
        for turn in running:
            if turn.started == tx.now or not (session := tx.session(turn.session)).children:
                continue
            for call in tx.turns.dispatched_by(turn.id):
                is_replayed = session.engine == "workflow" or call.spec.nested
                if is_replayed and call.spec.blocking and call.state != "done":
                    self.state.unreplayed[call.session] = asyncio.Event()

    def launch(self, turn_id: str) -> None:
        """The task begins with no context variables, and takes its own caller's once it knows."""
        if turn_id not in self.tasks and not self.state.suspended:
            task = asyncio.create_task(self._run(turn_id), context=contextvars.Context())
            task.add_done_callback(lambda _: self._finished(turn_id))
            self.tasks[turn_id], self.mail[turn_id] = task, asyncio.Event()
            if len(self.tasks) == WIDE and not self._is_wide:
                self._is_wide = True
                self.state.resources.enter_context(collecting_rarely())

    def cancel(self, session: str, turn_id: str) -> None:
        """The turn has ended in the store. If its engine did not end it, end the engine."""
        if replay := self.state.unreplayed.pop(session, None):
            replay.set()
        turn = self.turns.get(session)
        ended_itself = turn and turn.row.id == turn_id and turn.ending
        if turn_id in self.tasks and not ended_itself:
            self.tasks[turn_id].cancel()

    async def halt(self) -> None:
        self.state.suspended = True
        for timer in self._timers.values():
            timer.cancel()
        if tasks := list(self.tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def cancellations_done(self) -> None:
        """Wait until the turns that were stopped have ended their processes."""
        this_task = asyncio.current_task()
        ending = [
            task for task in self.tasks.values() if task.cancelling() and task is not this_task
        ]
        if ending:
            await asyncio.wait(ending)

    def time_barrier(self, session: str, deadline: float) -> None:
        def expire(tx: Transaction) -> None:
            lifecycle.expire_barrier(tx, tx.session(session))

        if timer := self._timers.get(session):
            timer.cancel()
        self._timers[session] = asyncio.get_running_loop().call_later(
            deadline - time.time() + 0.01, self._journal.write, self.root, expire
        )

    def _finished(self, turn_id: str) -> None:
        del self.tasks[turn_id], self.mail[turn_id]
        state = self.state
        if turn_id in state.callers and len(state.callers) > 1:
            state.shared.in_background(state.release_finished_callers())
        self._host.consider_releasing(self)

    async def _run(self, turn_id: str) -> None:
        turn = None
        try:
            if turn := await self._load(turn_id):
                await self._carry_out(turn)
        except Superseded:
            pass
        except asyncio.CancelledError:
            if turn and turn.fault and not isinstance(turn.fault, Superseded):
                self._host.fail(self, turn_id, turn.fault)
        except Exception as error:
            self._host.fail(self, turn_id, error)
        finally:
            if turn:
                self._unload(turn)

    def _checkpoint(self, tx: Transaction, turn_id: str, earlier: Past | None) -> Checkpoint | None:
        row = tx.turn(turn_id)
        if row.state != "running" or not self._host.may_run(tx, row):
            return None
        return Checkpoint.read(tx, self.state, row, earlier)

    async def _load(self, turn_id: str) -> Turn | None:
        state = self.state
        session_id, _, number = turn_id.rpartition(".")
        earlier = state.shared.pasts.take(session_id)
        read = self._journal.read_recent if number == "1" else self._journal.read
        checkpoint = await read(lambda tx: self._checkpoint(tx, turn_id, earlier))
        if not checkpoint:
            return None
        session = checkpoint.session
        state.shared.pasts.keep(session, checkpoint.past)
        for id in session.lineage if state.unreplayed else ():
            replay = state.unreplayed.get(id)
            if replay and not replay.is_set():
                await replay.wait()
                return await self._load(turn_id)
        values = await state.caller_of(checkpoint.row)
        values.enter_context()
        plan = await state.plan_of(checkpoint.row, session)
        try:
            turn = Turn(state, checkpoint, plan, values, self._host.observers, self.mail[turn_id])
        except RetinueError as error:  # woken after its definition was deleted
            gone = Outcome("failed", error=str(error))
            await self._journal.write(
                self.root, lambda tx: lifecycle.end_turn(tx, tx.turn(turn_id), gone)
            )
            return None
        self.turns[session.id] = turn
        if session.kind == "subagent" and (parent := self.turns.get(session.parent or "")):
            parent.subagents.add(turn)
        if checkpoint.has_mail:
            turn.mail.set()
        turn.announce(TurnStarted())
        return turn

    def _unload(self, turn: Turn) -> None:
        turn.activity.close()
        if self.turns.get(turn.session.id) is turn:
            del self.turns[turn.session.id]
        if parent := self.turns.get(turn.session.parent or ""):
            parent.subagents.discard(turn)
        if not turn.row.outcome:
            turn.announce(TurnEnded(Outcome("pending")))
        turn.state = None  # which refers back to the turn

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
        outcome = await _attempt(turn, self._reuse if turn.scope.reuse else self._run_engine)
        outcome.output = turn.plan.redact(outcome.output)
        outcome.error = outcome.error and turn.plan.redact(outcome.error)
        return outcome

    async def _reuse(self, turn: Turn) -> Outcome:
        reuse = cast(EngineWrapper, self._host.engine("reuse"))
        return await reuse.run(turn, partial(_attempt, run=self._run_engine))

    async def _run_engine(self, turn: Turn) -> Outcome:
        run, agent = self._host.engine(turn.target.engine).run, turn.target.agent
        if turn.session.kind == "subagent":  # which works wherever its program does
            return await run(turn)
        if turn.row.spec.blocked is not None:
            raise Blocked(turn.row.spec.blocked)
        if turn.scope.middleware:
            require_applicable(turn.plan, turn.target, turn.scope)
            if turn.target.engine not in ("loop", "workflow"):  # which check their typed values
                run = partial(_with_checked_output, run)
        agent = turn.target.entry or agent  # a handoff does not move a session
        if turn.row.spec.overrides.worktree:  # which an orchestration or a workflow may have too
            agent = agent or AgentDefinition(name=turn.session.agent)
        elif not agent or not (turn.scope.vaults or needs_workspace(agent)):
            return await run(turn)
        from retinue.host import workspaces

        if worktree := await workspaces.prepare(turn, agent):
            return await workspaces.report(turn, worktree, await _attempt(turn, run))
        return await run(turn)


async def _with_checked_output(run: Callable[[Turn], Awaitable[Outcome]], turn: Turn) -> Outcome:
    outcome = await run(turn)
    return replace(outcome, output=await turn.checked(outcome.output))


async def _attempt(turn: Turn, run: Callable[[Turn], Awaitable[Outcome]]) -> Outcome:
    """What an engine raises is its outcome, unless the turn could go on elsewhere or later."""
    try:
        return await run(turn)
    except (Superseded, StoreError, MissingCode):
        raise
    except LimitReached as error:
        return Outcome(
            "limit-reached", turn.plan.redact(error.partial), str(error), meter=error.meter
        )
    except Blocked as error:
        return Outcome("failed", error=storable(str(error)), blocked=True)
    except Hangup as error:
        return Outcome("hangup", error=str(error))
    except ModelError as error:
        return Outcome("api-error", error=storable(str(error)))
    except RetinueError as error:
        return Outcome("failed", error=storable(str(error)))
    except Exception as error:
        logger.exception("the turn %s failed", turn.row.id)
        return Outcome("failed", error=summary_of(error))
