"""A host that owns no tree. It places the trees that it starts, and runs the turns it fetches."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from retinue.cluster import jobs
from retinue.cluster.jobs import Job
from retinue.cluster.membership import Member
from retinue.cluster.needs import check_needs, queues_reached
from retinue.definitions.bundle import Target
from retinue.engines import engine
from retinue.errors import DefinitionError, MissingCode, RetinueError
from retinue.journal.events import Entry, storable
from retinue.journal.records import Scope, SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Notice, Transaction
from retinue.runtime import lifecycle, placement
from retinue.runtime.host import Host
from retinue.runtime.plan import Plan
from retinue.runtime.tree import Tree

logger = logging.getLogger("retinue")

SWEEP_SECONDS = 1.0
YIELD_SECONDS = 0.005
"""After taking its share of the waiting turns, a worker leaves this long for the others."""


@dataclass
class _Held:
    job: Job
    turn: TurnRow
    session: SessionRow
    has_keys: bool
    fault: BaseException | None = None
    has_ended: bool = False


class ClusterHost(Host):
    """With no `queues` it runs no turn, but still starts trees and sweeps.

    It takes any number of turns: one that waits costs only memory, and the limits on model
    requests and on processes apply inside it. So parents cannot starve their children.
    """

    owns_trees = False

    def __init__(self, url: str, queues: Sequence[str]) -> None:
        super().__init__(url, engine, served=True)
        self._queues = list(queues)
        self._member = Member(self.journal, self._queues)
        self._held: dict[int, _Held] = {}
        """By job."""
        self._running: dict[str, _Held] = {}
        """By turn."""
        self._workers: dict[int, list[str]] = {}
        self._offered = asyncio.Event()
        self._warned: set[str] = set()

    async def open(self) -> None:
        await super().open()
        try:
            await self._member.join()
        except BaseException:
            await super().close()
            raise
        self.resources.push_async_callback(self._member.leave)
        self.resources.enter_context(self.journal.watching("*", self._heard))
        self._working = asyncio.create_task(self._work())

    async def close(self) -> None:
        """Hand every turn back, for another worker to go on with at once."""
        self._closing = True
        self._offered.set()
        await self._working
        await super().close()

    def claim(self, tx: Transaction, tree: Tree) -> bool:
        root = tx.session(tree.root)
        if root.busy and not self.owned_elsewhere(tx, root.id):
            tx.update(root, owner=None, served=1, placed=1)
            for turn in tx.turns("root = ? AND state = 'running' ORDER BY created", root.id):
                if turn.started != tx.now:
                    tx.update(turn, epoch=turn.epoch + 1)
                placement.offer(tx, turn)
        return False

    def may_run(self, tx: Transaction, turn: TurnRow) -> bool:
        held = self._running.get(turn.id)
        return held is not None and held.job.offer.epoch == turn.epoch

    def started(self, tree: Tree, turn_id: str) -> None:
        """It runs wherever its job is fetched."""

    def preflight(self, plan: Plan, target: Target, scope: Scope) -> None:
        """What is missing here may be on another worker. If not, the turn waits and says why."""
        try:
            super().preflight(plan, target, scope)
        except DefinitionError as error:
            others = any(queues for id, queues in self._workers.items() if id != self._member.id)
            all_here = queues_reached(plan, target, scope) <= set(self._queues)
            if all_here and not (others and isinstance(error, MissingCode)):
                raise

    def fail(self, tree: Tree, turn_id: str, error: BaseException) -> None:
        """Only this turn leaves."""
        self._running[turn_id].fault = error

    def _heard(self, notice: Notice | Entry) -> None:
        if not isinstance(notice, Notice):
            return
        if notice.type == "turn_ended":
            if held := self._running.get(turn_id(notice.session, notice.turn)):
                held.has_ended = True
        elif notice.type in ("offered", "resync"):
            self._offered.set()
            tree = self.trees.get(notice.root)
            turn = tree.turns.get(notice.session) if tree else None
            if turn and turn.row.id == turn_id(notice.session, notice.turn):
                turn.write(lambda tx: None)  # cancels it if it was taken from this worker

    async def _work(self) -> None:
        swept = 0.0
        while not self._closing:
            offered = self._offered.is_set()
            self._offered.clear()
            try:
                if time.monotonic() - swept >= SWEEP_SECONDS:
                    swept = time.monotonic()
                    offered |= await self._sweep()
                if offered and self._queues and await self._fetch():
                    self._offered.set()
                    await asyncio.sleep(YIELD_SECONDS)
                    continue
            except Exception as error:
                logger.error("cannot reach the queue: %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(swept + SWEEP_SECONDS - time.monotonic()):
                    await self._offered.wait()

    async def _fetch(self) -> bool:
        mine = set(self._queues)
        sharers = sum(not mine.isdisjoint(each) for each in self._workers.values()) or 1

        def fetch(tx: Transaction) -> list[_Held]:
            if not (fetched := jobs.fetch(tx, self._member.id, self._queues, sharers)):
                return []
            turns = {t.id: t for t in tx.turns("id = ANY(?)", [j.offer.turn for j in fetched])}
            ids = [turn.session for turn in turns.values()]
            sessions = {session.id: session for session in tx.sessions("id = ANY(?)", ids)}
            sql = "SELECT root FROM tree_keys WHERE root = ANY(?)"
            keyed = {root for (root,) in tx.all(sql, [job.offer.root for job in fetched])}
            return [
                _Held(job, turn, sessions[turn.session], turn.root in keyed)
                for job in fetched
                if (turn := turns.get(job.offer.turn))  # else it was pruned, and the sweep ends it
            ]

        taken = await self.journal.write(self.journal.owner, fetch)
        for held in taken:
            self._held[held.job.id] = held
            self.chore(self._carry(held))
        return bool(taken)

    async def _carry(self, held: _Held) -> None:
        """Run a fetched turn for as long as it is this worker's, and then end its job."""
        ran, declined = False, None
        try:
            try:
                async with self.holding(held.turn.root) as tree:
                    await self._prepare(tree, held)
                    ran = await self._run(tree, held)
            except Exception as error:
                held.fault = error
            if held.fault and not self._closing:
                declined = (self._member.id, self._explain(held, held.fault))
            release = partial(jobs.release, job=held.job, ran=ran, declined=declined)
            with suppress(RetinueError):  # the sweep tries again
                if held.has_ended:
                    await self.journal.write(self.journal.owner, partial(jobs.finish, job=held.job))
                else:
                    await self.journal.write(held.turn.root, release)
        finally:
            del self._held[held.job.id]

    async def _prepare(self, tree: Tree, held: _Held) -> None:
        if held.has_keys:
            tree.provide(await self.journal.read(tree.read_environ), None)
        spec = held.turn.spec
        plan = await tree.plan(spec.own, spec.saved, tree.code_for(held.session), held.session)
        check_needs(plan, held.session, spec.scope)

    async def _run(self, tree: Tree, held: _Held) -> bool:
        id = held.turn.id
        while superseded := tree.tasks.get(id):  # it was taken from here, and has come back
            if self._running[id].job.offer.epoch > held.job.offer.epoch:
                return False
            superseded.cancel()
            await asyncio.wait([superseded])
        if self._closing or tree.suspended:
            return False
        self._running[id] = held
        tree.launch(id)
        await asyncio.wait([tree.tasks[id]])
        if self._running.get(id) is held:
            del self._running[id]
        return True

    def _explain(self, held: _Held, fault: BaseException) -> str:
        pool = self.pools.of(held.session.app)
        reason = pool.redact(storable(str(fault) or repr(fault))).replace("\0", "")
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("cannot take a turn of %s: %s", held.session.agent, reason)
        return reason

    async def _sweep(self) -> bool:
        """Move stuck jobs and fire overdue barriers. Returns whether any job waits for us."""
        held = list(self._held)

        def look(tx: Transaction) -> tuple[dict[int, list[str]], bool, list[Job], list[SessionRow]]:
            workers = placement.live_workers(tx)
            stuck = jobs.fetched_by(tx, self._member.id, besides=held)
            if self._member.may_judge:  # asked here, since this read may have outlasted an outage
                stuck += jobs.stalled(tx) + jobs.stranded(tx, list(workers))
            overdue = tx.sessions("barrier_deadline < ?", tx.now)
            overdue = [each for each in overdue if placement.is_placed(tx, each.root)]
            return workers, jobs.any_for(tx, self._member.id, self._queues), stuck, overdue

        def expire(session: str, tx: Transaction) -> None:
            lifecycle.expire_barrier(tx, tx.session(session))

        self._workers, waiting, stuck, overdue = await self.journal.read(look)
        write, release = self.journal.write, partial(jobs.release, declined=None)
        await asyncio.gather(
            *(write(j.offer.root, partial(release, job=j, ran=j.status == "doing")) for j in stuck),
            *(write(session.root, partial(expire, session.id)) for session in overdue),
        )
        return waiting
