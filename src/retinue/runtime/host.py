"""One process's part in running trees: dispatching, owning, suspending and resuming."""

import asyncio
import contextvars
import logging
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from msgspec import structs

from retinue.definitions.bundle import Target
from retinue.definitions.checks import check
from retinue.definitions.code import Code
from retinue.errors import DefinitionError, NotFound, Refused, StoreError
from retinue.journal import catalog
from retinue.journal.events import Entry, Event, to_json
from retinue.journal.journal import Journal
from retinue.journal.records import SessionRow, TurnRow, turn_id
from retinue.journal.secrets import seal
from retinue.journal.transaction import Notice, Transaction
from retinue.models.pool import ModelPools
from retinue.runtime import groups, placement, plugins
from retinue.runtime.dispatch import Dispatch, dispatch, root_id, session_target, turn_key
from retinue.runtime.garbage import collecting_rarely
from retinue.runtime.plan import Plan
from retinue.runtime.preflight import preflight
from retinue.runtime.scope import scope_for
from retinue.runtime.snapshots import Snapshots
from retinue.runtime.tree import Tree
from retinue.runtime.turn import Engine, Turn

T = TypeVar("T")
logger = logging.getLogger("retinue")

REMEMBERED_TREES = 1000


class Host:
    """Serves every app in one store. `served` marks its trees as ones that a server may resume.

    It owns whole trees. `retinue.cluster` places single turns instead, by overriding `claim`,
    `may_run`, `started`, `leaves_to_others` and `fail`.
    """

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
        if not caller:
            return await self._dispatch_outside(app, request, deps)
        tree, plan = caller.tree, caller.plan
        if request.program:
            own = self.snapshots.offer(request.program)
            plan = await tree.plan(own, plan.saved, request.program.code, caller.session)
            scope = scope_for(
                target := plan.definitions.target(request.target),
                request.overrides,
                caller.scope,
                "",
            )
            key = (
                "checked",
                target.name,
                scope.model,
                any(b.usd is not None for b in scope.budgets),
            )
            plan.once(key, lambda: preflight(self.engine, plan, target, scope))

        def add(tx: Transaction) -> TurnRow:
            turn = self._store(tx, app, tree, request, plan, tx.turn(caller.row.id))
            if replay := tree.unreplayed.get(turn.session):
                tx.on_commit.append(replay.set)
            return turn

        return await caller.write(add)

    async def _dispatch_outside(self, app: str, request: Dispatch, deps: Any) -> TurnRow:
        session, last = await self._addressed(app, request.session)
        root = session.root if session else root_id(app, request.key)
        if grouped := bool(request.group and not session):
            root = await self.journal.read(lambda tx: groups.group_root_id(tx, app, request))
        if not last and not request.overrides.workspace:
            request = replace(
                request, overrides=structs.replace(request.overrides, workspace=os.getcwd())
            )
        async with self._holding(root) as tree:
            environ = request.environ or await self.journal.read(tree.read_environ)
            own = last.spec.own if last else ""
            code = tree.code_for(session) if session else self.code
            if request.program:
                own, code = self.snapshots.offer(request.program), request.program.code
            saved = await self.snapshots.latest(app)
            definitions = await self.snapshots.merged(own, saved)
            plan = Plan(own, saved, definitions, code, environ or os.environ, self.pools.of(app))
            if request.program:
                check(request.program.definitions, await self.snapshots.get(saved))
            await self._check(root, request, plan, session, last)
            sealed = seal(to_json(dict(request.environ))) if request.environ else None

            def add(tx: Transaction) -> TurnRow:
                if request.program and placement.is_placed(tx, root) and not tx.session(root).busy:
                    tx.update(tx.session(root), placed=0)  # the caller's code cannot move
                job = groups.enter(tx, app, root, request, plan) if grouped else (request, None)
                turn = self._store(tx, app, tree, job[0], plan, job[1])
                if sealed and tx.session(root).busy:
                    _keep_keys(tx, tx.session(turn.session), sealed)
                tx.on_commit.append(lambda: self._provide(tree, environ, deps))
                self.claim(tx, tree)
                return turn

            return await self.journal.write(root, add)

    async def _addressed(
        self, app: str, id: str | None
    ) -> tuple[SessionRow | None, TurnRow | None]:
        def read(tx: Transaction) -> tuple[SessionRow | None, TurnRow | None]:
            session = tx.find_session(id or "")
            if not session or session.app != app:
                raise NotFound(f'no session "{id}".')
            if session.kind == "group":
                raise Refused(f"{id} is a job group. Add to it with: retinue job run --group")
            return session, tx.last_turn(session) if session.turns else None

        return await self.journal.read(read) if id else (None, None)

    async def _check(
        self,
        root: str,
        request: Dispatch,
        plan: Plan,
        session: SessionRow | None,
        last: TurnRow | None,
    ) -> None:
        """A stored outcome, or a tree that another process runs, needs no key or code here."""
        definitions = plan.definitions
        target = (
            session_target(definitions, session) if session else definitions.target(request.target)
        )
        chosen = request.overrides
        if last and not chosen.model:
            chosen = structs.replace(
                chosen,
                model=last.spec.scope.model
                if session and session.parent
                else last.spec.overrides.model,
            )
        try:
            preflight(self.engine, plan, target, scope_for(target, chosen, None, ""))
        except DefinitionError as error:
            key, fault = turn_key(request, None, root), error

            def needs_nothing(tx: Transaction) -> bool:
                done = tx.one("SELECT 1 FROM turns WHERE key = ? AND state = 'done'", key)
                if (done and not request.retry) or self.owned_elsewhere(tx, root):
                    return True
                return not request.program and self.leaves_to_others(tx, root, plan, target, fault)

            if not await self.journal.read(needs_nothing):
                raise

    def _store(
        self,
        tx: Transaction,
        app: str,
        tree: Tree,
        request: Dispatch,
        plan: Plan,
        caller: TurnRow | None,
    ) -> TurnRow:
        turn = dispatch(tx, app, tree.root, request, plan, caller)
        if program := request.program:
            catalog.store_snapshot(tx, *program.snapshot)
            tx.on_commit.append(lambda: tree.code.update({turn.session: program.code}))
        return turn

    def _provide(self, tree: Tree, environ: Any, deps: Any) -> None:
        if environ:
            tree.use_environ(environ)
        if deps is not None:
            tree.deps = deps

    async def resume(self, root: str, *, deps: Any = None) -> bool:
        """Take over a tree that nobody runs. Returns whether this process now runs it.

        Raises `DefinitionError`, and leaves the tree as it was, if a key or function is missing.
        """

        def look(tx: Transaction) -> tuple[SessionRow, TurnRow] | None:
            session = tx.session(root)
            if not session.busy or self.owned_elsewhere(tx, root):
                return None
            return session, tx.turn(turn_id(root, session.running or session.turns))

        async with self._holding(root) as tree:
            if not (found := await self.journal.read(look)):
                return False
            session, turn = found
            if session.owner == self.journal.owner and tree.tasks:
                return True
            self._provide(tree, await self.journal.read(tree.read_environ), deps)
            if session.kind != "group":
                plan = await tree.plan(
                    turn.spec.own, turn.spec.saved, tree.code_for(session), session
                )
                target = session_target(plan.definitions, session)
                preflight(self.engine, plan, target, turn.spec.scope)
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

    def leaves_to_others(
        self, tx: Transaction, root: str, plan: Plan, target: Target, error: DefinitionError
    ) -> bool:
        """Whether a turn that could not run here is stored all the same."""
        return placement.is_placed(tx, root)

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
    async def _holding(self, root: str) -> AsyncIterator[Tree]:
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


def _keep_keys(tx: Transaction, session: SessionRow, sealed: str) -> None:
    """The jobs of a group come from separate commands, so each also keeps its own."""
    sql = "INSERT INTO tree_keys (root, sealed) VALUES (?, ?) ON CONFLICT (root) "
    for holder in session.lineage[: 2 if tx.session(session.root).kind == "group" else 1]:
        tx.execute(sql + "DO UPDATE SET sealed = excluded.sealed", holder, sealed)


def _remember(recent: OrderedDict[str, T], root: str, value: T) -> None:
    recent[root] = value
    if len(recent) > REMEMBERED_TREES:
        recent.popitem(last=False)
