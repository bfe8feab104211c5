"""One process's part in running trees: owning, suspending and resuming them."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from msgspec.structs import astuple

from retinue import settings
from retinue.core.events import Entry
from retinue.core.records import Scope, SessionRow, TurnRow, turn_id
from retinue.definitions.bundle import Target
from retinue.definitions.code import Code
from retinue.errors import StoreError
from retinue.host import plugins
from retinue.host.caller_values import CallerValues
from retinue.host.garbage import collecting_rarely
from retinue.host.plan import Plan
from retinue.host.preflight import preflight
from retinue.host.runner import TreeRunner
from retinue.host.shared import Shared
from retinue.host.snapshots import remember
from retinue.host.tree_state import TreeState
from retinue.host.turn import Engine, Observer, Turn
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction
from retinue.tree import owners
from retinue.tree.crashes import take_over
from retinue.tree.dispatch import session_target
from retinue.tree.owners import is_suspended
from retinue.tree.working_time import note_resumption

logger = logging.getLogger("retinue")

REMEMBERED_TREES = 1000
RELEASE_AGAIN_SECONDS = 0.5
"""While the store cannot be written, a tree still seems to be this process's."""
_ACTED_ON = frozenset(
    {"turn_started", "turn_ended", "mail", "asked", "answered", "closed", "resync"}
)


class Host:
    """Serves every app in one store. `served` marks its trees as ones that a server may resume.

    It owns whole trees. `retinue.cluster` places single turns instead, by overriding `claim`,
    `may_run`, `started`, `preflight` and `fail`.
    """

    owns_trees = True
    sets_jobs_apart = False
    """Whether the jobs that it accepts must run here, whoever runs the rest of their group."""

    def __init__(
        self,
        url: str,
        engine: Callable[[str], Engine],
        serve_sessions: Callable[..., AbstractAsyncContextManager[None]],
        *,
        served: bool = False,
    ) -> None:
        """`serve_sessions` is a `ServeSessions` that takes this host first."""
        self.shared = Shared(url, self.preflight, partial(serve_sessions, self))
        self.journal, self.shared.host = self.shared.journal, self
        self.engine, self.served = engine, served
        self.trees: dict[str, TreeRunner] = {}
        self.observers: list[Observer] = []
        self.takes_up: Callable[[Transaction, SessionRow], bool] = lambda tx, root: False
        """Whether it resumes a tree that nobody runs, without being asked. See `sweep`."""
        self.failures: OrderedDict[str, BaseException] = OrderedDict()
        """Why a tree was suspended, by root, when nobody asked for that."""
        self.closing = False
        self._recent_code: OrderedDict[str, Code] = OrderedDict()
        """Of trees that were let go, by root, so that a follow-up finds its functions."""

    async def open(self) -> None:
        plugins.load()
        await self.journal.open()
        resources = self.shared.resources
        if self.served:
            resources.enter_context(collecting_rarely())
        resources.push_async_callback(self.shared.pools.close)
        resources.enter_context(self.journal.watching("*", self._noticed))

    async def drain(self) -> None:
        """Before it closes: a call that is cut off leaves its model with an unknown outcome."""
        await self.shared.effects.drain(settings.drain_seconds())

    async def close(self) -> None:
        try:
            await self.suspend_all()
            await self.shared.finish_background_work()
            await self.shared.resources.aclose()
        finally:
            await self.journal.close()
            self.shared.news.tell_everyone()

    async def suspend_all(self) -> None:
        """From now on it takes no work."""
        self.closing = True
        self.journal.database.stop_waiting()
        await asyncio.gather(*map(self.suspend, list(self.trees)))

    async def resume(self, id: str, callers: Sequence[CallerValues] = ()) -> bool:
        """Take over a tree, or a job apart, that nobody runs. Returns whether it now runs here.

        `callers` are those who are here. It raises `DefinitionError`, and leaves the
        tree as it was, if a key or function is missing.
        """

        def look(tx: Transaction) -> tuple[SessionRow, list[tuple[TurnRow, SessionRow]]] | None:
            top = tx.session(id)
            if not top.busy or tx.session(root).restored or self.owned_elsewhere(tx, top):
                return None
            turns = map(tx.turn, tx.turns.live_origins(root))
            inputs = ((turn, tx.session(turn.session)) for turn in turns)
            return top, [each for each in inputs if owners.top_of(tx, each[1]).id == id]

        def claim(tx: Transaction) -> bool:
            return self.claim(tx, runner) if id == root else self._claim(tx, runner, tx.session(id))

        root = await self.journal.read(lambda tx: tx.session(id).root)
        async with self.holding(root) as runner:
            if not (found := await self.journal.read(look)):
                return False
            session, inputs = found
            if session.owner == self.journal.owner and runner.tasks:
                return True
            present = {values.origin: values for values in callers}
            for turn, addressed in inputs:
                await runner.state.caller_of(turn)
                if turn.id in present:
                    runner.state.supply(present[turn.id])
                plan = await runner.state.plan_of(turn, addressed)
                self.preflight(plan, session_target(plan.definitions, addressed), turn.spec.scope)
            return await self.journal.write(root, claim)

    async def take_up(self, id: str) -> bool:
        """Resume a session's tree if it is of the kind that this process resumes unasked."""

        def wanted(tx: Transaction) -> SessionRow | None:
            session = tx.find_session(id)
            is_wanted = session and self.is_to_take_up(tx, session)
            return owners.top_of(tx, session) if session and is_wanted else None

        top = None if self.closing else await self.journal.read(wanted)
        return top is not None and await self.resume_unasked(top)

    async def resume_unasked(self, top: SessionRow) -> bool:
        return await self.resume(top.id)

    def is_to_take_up(self, tx: Transaction, session: SessionRow) -> bool:
        root = tx.session(session.root)
        return not root.restored and is_suspended(tx, session) and self.takes_up(tx, root)

    def known_code(self, session: SessionRow) -> list[Code]:
        """All that this process has for a session, the nearest first."""
        runner = self.trees.get(session.root)
        brought = runner.state.code if runner else {}
        nearest = [brought[id] for id in reversed(session.lineage) if id in brought]
        return [*nearest, self._recent_code.get(session.root, {}), self.shared.code]

    def code_of(self, root: str) -> Code:
        """What was last brought for a tree in this process, or else the process's own."""
        brought = self.trees[root].state.code.get(root) if root in self.trees else None
        return brought or self._recent_code.get(root) or self.shared.code

    def owned_elsewhere(self, tx: Transaction, root: SessionRow) -> bool:
        if root.placed and root.busy:
            return True
        return root.owner != self.journal.owner and tx.is_alive(root.owner)

    def may_run(self, tx: Transaction, turn: TurnRow) -> bool:
        return owners.top_of(tx, tx.session(turn.session)).owner == self.journal.owner

    def started(self, runner: TreeRunner, turn_id: str) -> None:
        runner.launch(turn_id)

    def preflight(self, plan: Plan, target: Target, scope: Scope) -> None:
        """Raise `DefinitionError` for work that would run here and could not."""
        preflight(self.engine, plan, target, scope)

    def claim(self, tx: Transaction, runner: TreeRunner) -> bool:
        """See that a tree's work is run. Returns whether this process now owns it."""
        return self._claim(tx, runner, tx.session(runner.root))

    def claim_job(self, tx: Transaction, runner: TreeRunner, turn: TurnRow) -> None:
        """For a turn that has just been dispatched in a job group, before the group is claimed."""
        if self.sets_jobs_apart and turn.state != "done":
            owners.set_apart(tx, turn)
        top = owners.top_of(tx, tx.session(turn.session))
        if top.apart and self.owns_trees:
            self._claim(tx, runner, top)

    def _claim(self, tx: Transaction, runner: TreeRunner, top: SessionRow) -> bool:
        root = tx.session(runner.root)
        has_work = top.has_work if top.apart else top.busy
        if not has_work or root.restored or self.owned_elsewhere(tx, top):
            return False
        running = owners.running_under(tx, top)
        runner.state.is_shared |= root.is_group
        if top.owner != self.journal.owner:
            runner.await_replays(tx, running)
            crashed = top.owner is not None  # a process that suspends a tree gives it up
            tx.update(top, owner=self.journal.owner, served=int(self.served))
            interrupted = [turn for turn in running if turn.started != tx.now]
            for turn in interrupted:
                take_over(tx, turn, crashed=crashed)
            if interrupted:
                note_resumption(tx, top)
        barriers = tx.sessions.timed_barriers(root.id) if root.children else []

        def start() -> None:
            self.failures.pop(root.id, None)
            for turn in running:
                runner.launch(turn.id)
            for session, deadline in barriers:
                runner.time_barrier(session, deadline)

        tx.on_commit.append(start)
        return True

    @asynccontextmanager
    async def holding(self, root: str) -> AsyncIterator[TreeRunner]:
        """The tree's runner in this process, which is not let go inside the block."""
        while (runner := self.trees.get(root)) and runner.state.suspended:
            await runner.gone.wait()
        if self.closing:
            raise StoreError("the runtime is closed. Use it inside `async with Runtime()`.")
        self.journal.database.mark_alive()
        if not runner:
            runner = self.trees[root] = TreeRunner(self, TreeState(self.shared, root))
            if root in self._recent_code:
                runner.state.code[root] = self._recent_code.pop(root)
        runner.holds += 1
        try:
            yield runner
        except asyncio.CancelledError:
            with suppress(StoreError):  # a change that it has queued may yet give the tree work
                queued = self.journal.write(root, lambda tx: None, on_error=lambda _: None)
                queued.add_done_callback(lambda _: self._end_hold(runner))
                runner.holds += 1
            raise
        finally:
            self._end_hold(runner)

    def _end_hold(self, runner: TreeRunner) -> None:
        runner.holds -= 1
        self.consider_releasing(runner)

    async def suspend(self, root: str) -> None:
        """End a tree's work in this process without an outcome. Anyone may then resume it."""
        if not (runner := self.trees.get(root)):
            return

        def release(tx: Transaction) -> None:
            for top in self._owned(tx, root) if self.trees.get(root) is runner else ():
                tx.update(top, owner=None)

        async def released() -> bool:
            with suppress(StoreError):
                await self.journal.write(root, release)
                return True
            may_return.set()  # whoever suspends it need not wait for the store to come back
            return False

        async def wind_down() -> None:
            await runner.halt()
            while not await released() and not self.closing:  # then the claim lapses anyway
                await asyncio.sleep(RELEASE_AGAIN_SECONDS)
            await self._let_go(runner)
            self.shared.news.tell(root)

        runner.state.suspended = True
        may_return = asyncio.Event()
        winding = self.shared.in_background(wind_down())
        winding.add_done_callback(lambda _: may_return.set())
        await may_return.wait()

    async def release_idle_deps(self, root: str) -> None:
        """While a tree waits for people, let go of what the runtime's factory made for it."""
        runner = self.trees.get(root)
        if runner and not any(map(_may_hold_deps, runner.turns.values())):
            for values in list(runner.state.callers.values()):
                await values.release()

    def fail(self, runner: TreeRunner, turn_id: str, error: BaseException) -> None:
        """Suspend a tree that cannot go on here, and tell those who wait for it why."""
        if not runner.state.suspended:
            level = logging.ERROR if self.served else logging.DEBUG
            logger.log(level, "%s: %s", runner.root, error)
            runner.state.suspended = True
            remember(self.failures, runner.root, error, REMEMBERED_TREES)
            self.shared.in_background(self.suspend(runner.root))
            self.shared.news.tell(runner.root)

    def consider_releasing(self, runner: TreeRunner) -> None:
        async def release() -> None:
            owned = await self.journal.read_recent(lambda tx: self._owned(tx, runner.root, limit=1))
            if not owned and not runner.tasks and not runner.holds:
                await self._let_go(runner)

        if not runner.tasks and not runner.holds and not runner.state.suspended:
            self.shared.in_background(release())

    def _owned(self, tx: Transaction, id: str, limit: int = 2**31) -> list[SessionRow]:
        """Of a root and its jobs apart, those that this process owns."""
        if not (root := tx.find_session(id)):
            return []
        me = self.journal.owner
        jobs = tx.sessions.jobs_owned_by(id, me, limit) if root.is_group else []
        return [root, *jobs] if root.owner == me else jobs

    async def _let_go(self, runner: TreeRunner) -> None:
        root = runner.root
        if self.trees.get(root) is runner:
            del self.trees[root]
            runner.gone.set()
            if root in runner.state.code:
                remember(self._recent_code, root, runner.state.code[root], REMEMBERED_TREES)
        await runner.halt()
        await runner.state.close()

    def _noticed(self, notice: Notice | Entry) -> None:
        if not isinstance(notice, Notice) or notice.type not in _ACTED_ON:
            return
        root, session, number, type = astuple(notice)
        runner, news = self.trees.get(root), self.shared.news
        if type == "resync":
            self.shared.pasts.clear()  # some may have been erased
            news.tell_everyone()
            for each in list(self.trees.values()):
                self.shared.in_background(self._resync(each))
        elif type == "turn_started":
            if runner:
                self.started(runner, turn_id(session, number))
        elif type == "mail":
            if runner and (mail := runner.mail.get(turn_id(session, number))):
                mail.set()
            news.tell(session)
        else:
            news.tell(turn_id(session, number), session, root)
            if runner and type == "turn_ended":
                runner.cancel(session, turn_id(session, number))
                self.consider_releasing(runner)

    async def _resync(self, runner: TreeRunner) -> None:
        for row in await self.journal.read(lambda tx: tx.turns.running_in_tree(runner.root)):
            self.started(runner, row.id)
        for mail in runner.mail.values():
            mail.set()
        for turn in list(runner.turns.values()):
            turn.write(lambda tx: None)  # cancels it if it was stopped or taken over meanwhile


def _may_hold_deps(turn: Turn) -> bool:
    is_in_code = turn.activity.working.count > 0 or bool(turn.nesting)
    return turn.session.engine == "workflow" or is_in_code
