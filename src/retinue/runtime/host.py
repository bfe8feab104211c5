"""One process's part in running trees: owning, suspending and resuming."""

import asyncio
import contextvars
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from retinue.definitions.bundle import Target
from retinue.definitions.code import Code
from retinue.errors import StoreError
from retinue.journal.events import Entry, Event
from retinue.journal.journal import Journal
from retinue.journal.records import Scope, SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Notice, Transaction
from retinue.models.pool import ModelPools
from retinue.runtime import intake, plugins
from retinue.runtime.dispatch import Dispatch, session_target
from retinue.runtime.garbage import collecting_rarely
from retinue.runtime.plan import Plan
from retinue.runtime.preflight import preflight
from retinue.runtime.snapshots import Snapshots
from retinue.runtime.tree import Tree
from retinue.runtime.turn import Engine, Turn

T = TypeVar("T")
logger = logging.getLogger("retinue")

REMEMBERED_TREES = 1000


class Host:
    """Serves every app in one store. `served` marks its trees as ones that a server may resume.

    It owns whole trees. `retinue.cluster` places single turns instead, by overriding `claim`,
    `may_run`, `started`, `preflight` and `fail`.
    """

    owns_trees = True

    def __init__(self, url: str, engine: Callable[[str], Engine], *, served: bool = False) -> None:
        self.journal = Journal(url)
        self.engine, self.served = engine, served
        self.pools = ModelPools()
        self.snapshots = Snapshots(self.journal)
        self.trees: dict[str, Tree] = {}
        self.code: Code = {}
        """For trees that bring none of their own."""
        self.deps_factory: Callable[..., Any] | None = None
        self.observers: list[Callable[[Turn, Event], None]] = [plugins.announce]
        """Told of each event of the turns that run here, as it happens."""
        self.resources = AsyncExitStack()
        """What engines and tools share across trees. Closed with the host."""
        self.recent_code: OrderedDict[str, Code] = OrderedDict()
        """Of trees that were let go, by root, so that a follow-up finds its functions."""
        self.failures: OrderedDict[str, BaseException] = OrderedDict()
        """Why a tree was suspended, by root, when nobody asked for that."""
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._closing = False
        self._context = contextvars.copy_context()

    async def open(self) -> None:
        plugins.load()
        await self.journal.open()
        self.resources.enter_context(collecting_rarely())
        self.resources.push_async_callback(self.pools.close)
        self.resources.enter_context(self.journal.watching("*", self._noticed))

    async def close(self) -> None:
        self._closing = True
        try:
            await asyncio.gather(*(self.suspend(root) for root in list(self.trees)))
            while self._chores:
                await asyncio.wait(self._chores)
            await self.resources.aclose()
        finally:
            await self.journal.close()
            self._wake(*self._waiters)

    def context(self) -> contextvars.Context:
        """A turn does not see the context variables of whichever caller happened to start it."""
        return self._context.copy()

    async def dispatch(
        self, app: str, request: Dispatch, *, caller: Turn | None = None, deps: Any = None
    ) -> TurnRow:
        """Store a turn and see that it runs: here, unless another process owns its tree."""
        if caller:
            return await intake.from_turn(caller, request)
        return await intake.from_outside(self, app, request, deps)

    async def resume(self, root: str, *, deps: Any = None) -> bool:
        """Take over a tree that nobody runs. Returns whether this process now runs it.

        Raises `DefinitionError`, and leaves the tree as it was, if a key or function is missing.
        """

        def look(tx: Transaction) -> tuple[SessionRow, TurnRow] | None:
            session = tx.session(root)
            if not session.busy or self.owned_elsewhere(tx, root):
                return None
            return session, tx.turn(turn_id(root, session.running or session.turns))

        async with self.holding(root) as tree:
            if not (found := await self.journal.read(look)):
                return False
            session, turn = found
            if session.owner == self.journal.owner and tree.tasks:
                return True
            tree.provide(await self.journal.read(tree.read_environ), deps)
            if session.kind != "group":
                plan = await tree.plan(
                    turn.spec.own, turn.spec.saved, tree.code_for(session), session
                )
                target = session_target(plan.definitions, session)
                self.preflight(plan, target, turn.spec.scope)
            return await self.journal.write(root, lambda tx: self.claim(tx, tree))

    def owned_elsewhere(self, tx: Transaction, root: str) -> bool:
        sql = "SELECT owner, placed * busy FROM sessions WHERE id = ?"
        owner, with_workers = tx.one(sql, root) or (None, 0)
        if with_workers:
            return True
        return bool(owner and owner != self.journal.owner and tx.connection.is_alive(owner))

    def may_run(self, tx: Transaction, turn: TurnRow) -> bool:
        return bool(
            tx.value("SELECT owner FROM sessions WHERE id = ?", turn.root) == self.journal.owner
        )

    def started(self, tree: Tree, turn_id: str) -> None:
        tree.launch(turn_id)

    def preflight(self, plan: Plan, target: Target, scope: Scope) -> None:
        """Raise `DefinitionError` for work that would run here and could not."""
        preflight(self.engine, plan, target, scope)

    def claim(self, tx: Transaction, tree: Tree) -> bool:
        """See that a tree's work is run. Returns whether this process now owns it."""
        root = tx.session(tree.root)
        if not root.busy or self.owned_elsewhere(tx, root.id):
            return False
        running = tx.turns("root = ? AND state = 'running' ORDER BY created", root.id)
        if root.owner != self.journal.owner:
            tree.await_replays(tx, running)
            tx.update(root, owner=self.journal.owner, served=int(self.served))
            for turn in running:
                if turn.started != tx.now:
                    tx.update(turn, epoch=turn.epoch + 1)
        sql = (
            "SELECT id, barrier_deadline FROM sessions "
            "WHERE root = ? AND barrier_deadline IS NOT NULL"
        )
        barriers = tx.all(sql, root.id)

        def start() -> None:
            self.failures.pop(root.id, None)
            for turn in running:
                tree.launch(turn.id)
            for session, deadline in barriers:
                tree.time_barrier(session, deadline)

        tx.on_commit.append(start)
        return True

    @asynccontextmanager
    async def holding(self, root: str) -> AsyncIterator[Tree]:
        """The tree's state in this process, which is not let go inside the block."""
        while (tree := self.trees.get(root)) and tree.suspended:
            await tree.gone.wait()
        if self._closing:
            raise StoreError("the runtime is closed. Use it inside `async with Runtime()`.")
        self.journal.database.appear()
        if not tree:
            tree = self.trees[root] = Tree(self, root)
            if root in self.recent_code:
                tree.code[root] = self.recent_code.pop(root)
        tree.holds += 1
        try:
            yield tree
        finally:
            tree.holds -= 1
            self.consider_releasing(tree)

    async def suspend(self, root: str) -> None:
        """End a tree's work in this process without an outcome. Anyone may then resume it."""
        if not (tree := self.trees.get(root)):
            return

        def release(tx: Transaction) -> None:
            session = tx.find_session(root)
            if session and session.owner == self.journal.owner and self.trees.get(root) is tree:
                tx.update(session, owner=None)

        async def wind_down() -> None:
            await tree.halt()
            with suppress(StoreError):  # the claim also lapses when this process ends
                await self.journal.write(root, release)
            await self._let_go(tree)

        tree.suspended = True
        await asyncio.shield(self.chore(wind_down()))

    def fail(self, tree: Tree, turn_id: str, error: BaseException) -> None:
        """Suspend a tree that cannot go on here, and tell those who wait for it why."""
        if not tree.suspended:
            logger.log(logging.ERROR if self.served else logging.DEBUG, "%s: %s", tree.root, error)
            tree.suspended = True
            _remember(self.failures, tree.root, error)
            self.chore(self.suspend(tree.root))
            self._wake(tree.root)

    def consider_releasing(self, tree: Tree) -> None:
        async def release() -> None:
            sql = "SELECT owner FROM sessions WHERE id = ?"
            owner = await self.journal.read(lambda tx: tx.value(sql, tree.root))
            if owner != self.journal.owner and not tree.tasks and not tree.holds:
                await self._let_go(tree)

        if not tree.tasks and not tree.holds and not tree.suspended:
            self.chore(release())

    async def _let_go(self, tree: Tree) -> None:
        if self.trees.get(tree.root) is tree:
            del self.trees[tree.root]
            tree.gone.set()
            if tree.root in tree.code:
                _remember(self.recent_code, tree.root, tree.code[tree.root])
        await tree.halt()
        await tree.resources.aclose()

    def chore(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run short work that nobody waits for, but that `close` does."""
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    async def until(self, key: str, probe: Callable[[Transaction], T | None]) -> T:
        """Wait until `probe` finds something. It is asked again when the turn `key` ends, the
        session `key` gets an answer or mail, or, for a root, a turn or interaction changes."""
        while True:
            with self.news(key) as news:
                if (found := await self.journal.read(probe)) is not None:
                    return found
                await news

    @contextmanager
    def news(self, key: str) -> Iterator["asyncio.Future[None]"]:
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(key, set())
        waiters.add(future)
        try:
            yield future
        finally:
            waiters.discard(future)
            if not waiters:
                del self._waiters[key]

    def _wake(self, *keys: str) -> None:
        for key in keys:
            for future in self._waiters.get(key, ()):
                if not future.done():
                    future.set_result(None)

    def _noticed(self, notice: Notice | Entry) -> None:
        if not isinstance(notice, Notice) or notice.type not in _ACTED_ON:
            return
        root, session, number, type = notice
        tree = self.trees.get(root)
        if type == "resync":
            self._wake(*self._waiters)
            for each in list(self.trees.values()):
                self.chore(self._resync(each))
        elif type == "turn_started":
            if tree:
                self.started(tree, turn_id(session, number))
        elif type == "mail":
            if tree and (turn := tree.turns.get(session)):
                turn.mail.set()
            self._wake(session)
        else:
            self._wake(turn_id(session, number), session, root)
            if tree and type == "turn_ended":
                tree.cancel(session, turn_id(session, number))
                self.consider_releasing(tree)

    async def _resync(self, tree: Tree) -> None:
        where = "root = ? AND state = 'running'"
        running = {t.id for t in await self.journal.read(lambda tx: tx.turns(where, tree.root))}
        for id in running:
            self.started(tree, id)
        for turn in list(tree.turns.values()):
            turn.mail.set()
            turn.write(lambda tx: None)  # cancels it if it was stopped or taken over meanwhile


_ACTED_ON = frozenset(
    {"turn_started", "turn_ended", "mail", "asked", "answered", "closed", "resync"}
)


def _remember(recent: OrderedDict[str, T], root: str, value: T) -> None:
    recent[root] = value
    if len(recent) > REMEMBERED_TREES:
        recent.popitem(last=False)
