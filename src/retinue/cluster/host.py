"""A host that owns no tree. It places the trees that it starts, and runs the turns it takes."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial

from retinue import settings
from retinue.assembly import serve_sessions
from retinue.cluster.deliveries import Deliveries
from retinue.cluster.membership import Member
from retinue.cluster.needs import check_needs, queues_reached
from retinue.core.events import Entry
from retinue.core.records import Scope, SessionRow, TurnRow, turn_id
from retinue.core.values import storable
from retinue.definitions.bundle import Target
from retinue.engines import engine
from retinue.errors import DefinitionError, MissingCode, RetinueError
from retinue.host.host import Host
from retinue.host.plan import Plan
from retinue.host.runner import TreeRunner
from retinue.journal.queries.placements import Placement
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle, placement

logger = logging.getLogger("retinue")

SWEEP_SECONDS = 1.0
PARKED_SECONDS = 4
"""How long until workers that declined a turn are asked again."""
KEPT_SECONDS = 10
"""How long a tree that goes on elsewhere stays loaded after its last turn here. Otherwise each
child might decode the tree's recording, make its `deps` and start its MCP servers anew."""


@dataclass
class _Held:
    placement: Placement
    turn: TurnRow
    session: SessionRow
    fault: BaseException | None = None
    has_ended: bool = False


class ClusterHost(Host):
    """With no `queues` it runs no turn, but still starts trees and sweeps.

    It takes any number of turns: one that waits costs only memory, and the limits on model
    requests and on processes apply inside it. So parents cannot starve their children.
    """

    owns_trees = False

    def __init__(self, url: str, queues: Sequence[str]) -> None:
        super().__init__(url, engine, serve_sessions, served=True)
        self._queues = list(queues)
        self._member = Member(self.journal, self._queues)
        self._deliveries = Deliveries(url, self.journal.owner, self._queues, self._delivered)
        self._receiving = AsyncExitStack()
        self._tickets: dict[str, asyncio.Event] = {}
        """Of the offers that were delivered. Each is set once it has been dealt with."""
        self._held: dict[str, _Held] = {}
        """By ticket."""
        self._running: dict[str, _Held] = {}
        """By turn."""
        self._kept: dict[TreeRunner, float] = {}
        """When each was last seen with a turn here."""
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
        self.shared.resources.push_async_callback(self._member.leave)
        self.shared.resources.enter_context(self.journal.watching("*", self._heard))
        self._working = asyncio.create_task(self._work())
        await self._receiving.enter_async_context(self._deliveries.running())

    async def drain(self) -> None:
        await asyncio.gather(super().drain(), self._receiving.aclose())

    async def close(self) -> None:
        """Hand every turn back, for another worker to go on with at once."""
        await self._receiving.aclose()
        self.closing = True
        self._offered.set()
        await self._working
        await super().close()

    def claim(self, tx: Transaction, runner: TreeRunner) -> bool:
        root = tx.session(runner.root)
        if root.busy and not root.restored and not self.owned_elsewhere(tx, root):
            tx.update(root, owner=None, served=1, placed=1)
            for turn in tx.turns.running_in_tree(root.id):
                if turn.started != tx.now:
                    tx.update(turn, epoch=turn.epoch + 1)
                placement.offer(tx, turn)
        return False

    def may_run(self, tx: Transaction, turn: TurnRow) -> bool:
        held = self._running.get(turn.id)
        return held is not None and held.placement.epoch == turn.epoch

    def started(self, runner: TreeRunner, turn_id: str) -> None:
        """It runs wherever its offer is taken."""

    def preflight(self, plan: Plan, target: Target, scope: Scope) -> None:
        """What is missing here may be on another worker. If not, the turn waits and says why."""
        try:
            super().preflight(plan, target, scope)
        except DefinitionError as error:
            others = any(queues for id, queues in self._workers.items() if id != self._member.id)
            all_here = queues_reached(plan, target, scope) <= set(self._queues)
            if all_here and not (others and isinstance(error, MissingCode)):
                raise

    def fail(self, runner: TreeRunner, turn_id: str, error: BaseException) -> None:
        """Only this turn leaves."""
        self._running[turn_id].fault = error

    def _heard(self, notice: Notice | Entry) -> None:
        if not isinstance(notice, Notice):
            return
        if notice.type == "resync":  # some may have been erased
            self._stop_keeping(*self._kept)
        if notice.type == "turn_ended":
            if notice.session == notice.root and notice.root in self.trees:
                self._stop_keeping(self.trees[notice.root])
            if held := self._running.get(turn_id(notice.session, notice.turn)):
                held.has_ended = True
        elif notice.type in ("offered", "directed", "parked", "resync"):
            if notice.type == "directed":
                self._offered.set()
            runner = self.trees.get(notice.root)
            turn = runner.turns.get(notice.session) if runner else None
            if turn and turn.row.id == turn_id(notice.session, notice.turn):
                turn.write(lambda tx: None)  # cancels it if it was taken from this worker

    async def _work(self) -> None:
        swept = 0.0
        while not self.closing:
            offered = self._offered.is_set()
            self._offered.clear()
            try:
                if time.monotonic() - swept >= SWEEP_SECONDS:
                    swept = time.monotonic()
                    self._age_kept_trees(swept)
                    offered |= await self._sweep()
                if self._tickets or (offered and self._queues):
                    await self._take()
            except Exception as error:
                logger.error("cannot reach the queue: %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(swept + SWEEP_SECONDS - time.monotonic()):
                    await self._offered.wait()

    async def _delivered(self, ticket: str) -> None:
        self._offered.set()
        await self._tickets.setdefault(ticket, asyncio.Event()).wait()

    async def _take(self) -> None:
        tickets = list(self._tickets)

        def take(tx: Transaction) -> list[_Held]:
            if not (taken := tx.placements.take(self._member.id, tickets)):
                return []
            turns = {turn.id: turn for turn in tx.turns.with_ids([each.turn for each in taken])}
            tx.sessions.with_ids([turn.session for turn in turns.values()])  # in one round trip
            return [
                _Held(each, turn, tx.session(turn.session))
                for each in taken
                if (turn := turns.get(each.turn))  # else it was erased, and the sweep ends it
            ]

        for held in await self.journal.write(self.journal.owner, take):
            self._held[held.placement.ticket] = held
            self.shared.in_background(self._carry(held))
        for ticket in tickets:
            self._tickets.pop(ticket).set()

    async def _carry(self, held: _Held) -> None:
        """Run a turn for as long as it is this worker's, and then end its placement."""
        ran, declined = False, None
        try:
            try:
                async with self.holding(held.turn.root) as runner:
                    if held.session.parent:
                        self._keep(runner)
                    await self._prepare(runner, held)
                    ran = await self._run(runner, held)
            except Exception as error:
                held.fault = error
            if held.fault and not self.closing:
                declined = (self._member.id, self._explain(held, held.fault))
            release = partial(
                placement.release, placement=held.placement, ran=ran, declined=declined
            )
            with suppress(RetinueError):  # the sweep tries again
                if held.has_ended:
                    await self.journal.write(
                        self.journal.owner, lambda tx: tx.placements.remove(held.placement)
                    )
                else:
                    await self.journal.write(held.turn.root, release)
        finally:
            del self._held[held.placement.ticket]

    def _keep(self, runner: TreeRunner) -> None:
        runner.holds += runner not in self._kept
        self._kept[runner] = time.monotonic()

    def _age_kept_trees(self, now: float) -> None:
        self._kept |= {runner: now for runner in self._kept if runner.tasks}
        self._stop_keeping(*(each for each, at in self._kept.items() if now - at > KEPT_SECONDS))

    def _stop_keeping(self, *runners: TreeRunner) -> None:
        for runner in runners:
            if self._kept.pop(runner, None):
                self._end_hold(runner)

    async def _prepare(self, runner: TreeRunner, held: _Held) -> None:
        plan = await runner.state.plan_of(held.turn, held.session)
        check_needs(plan, held.session, held.turn.spec.scope)

    async def _run(self, runner: TreeRunner, held: _Held) -> bool:
        id = held.turn.id
        while superseded := runner.tasks.get(id):  # it was taken from here, and has come back
            if self._running[id].placement.epoch > held.placement.epoch:
                return False
            superseded.cancel()
            await asyncio.wait([superseded])
        if self.closing or runner.state.suspended:
            return False
        self._running[id] = held
        runner.launch(id)
        await asyncio.wait([runner.tasks[id]])
        if self._running.get(id) is held:
            del self._running[id]
        return True

    def _explain(self, held: _Held, fault: BaseException) -> str:
        pool = self.shared.pools.of(held.session.app)
        reason = pool.redact(storable(str(fault) or repr(fault))).replace("\0", "")
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("cannot take a turn of %s: %s", held.session.agent, reason)
        return reason

    async def _sweep(self) -> bool:
        """Move stuck turns and fire overdue barriers. Returns whether any is directed to us."""
        held = list(self._held)

        def look(
            tx: Transaction,
        ) -> tuple[dict[int, list[str]], bool, list[Placement], list[SessionRow]]:
            workers = tx.workers.live()
            stuck = tx.placements.taken_by(self._member.id, besides=held)
            if self._member.may_judge:  # asked here, since this read may have outlasted an outage
                stuck += placement.lost(tx, list(workers), settings.takeover_seconds())
                stuck += tx.placements.stranded(list(workers), PARKED_SECONDS)
            overdue = tx.sessions.overdue_barriers()
            overdue = [each for each in overdue if placement.is_placed(tx, each.root)]
            return workers, tx.placements.any_directed_to(self._member.id), stuck, overdue

        def expire(session: str, tx: Transaction) -> None:
            lifecycle.expire_barrier(tx, tx.session(session))

        self._workers, waiting, stuck, overdue = await self.journal.read(look)
        for each in stuck:
            if each.state == "offered":
                await self._deliveries.withdraw(each.ticket)
        write = self.journal.write
        await asyncio.gather(
            *(write(each.root, partial(placement.recover, placement=each)) for each in stuck),
            *(write(session.root, partial(expire, session.id)) for session in overdue),
        )
        return waiting
