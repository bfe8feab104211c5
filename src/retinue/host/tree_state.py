"""What the turns of one tree share in this process, and never store."""

import asyncio
from collections.abc import Hashable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from retinue.core.records import SessionRow, TurnRow
from retinue.definitions.captures import require_same_captures
from retinue.definitions.code import Code
from retinue.host.caller_values import CallerValues
from retinue.host.plan import Plan
from retinue.host.shared import Shared
from retinue.journal.snapshots import Snapshot
from retinue.tree.budgets import Meters


class TreeState:
    def __init__(self, shared: Shared, root: str) -> None:
        self.shared, self.root = shared, root
        self.callers: dict[str, CallerValues] = {}
        """By origin."""
        self.code: dict[str, Code] = {}
        """By session: what was last brought for it, which a follow-up that brings none uses."""
        self.unreplayed: dict[str, asyncio.Event] = {}
        """By session: set when a resumed workflow repeats the call, which brings its code."""
        self.meters = Meters()
        self.kept_prompts: set[str] = set()
        self.made: dict[Hashable, asyncio.Task[Any]] = {}
        """See `Turn.once_for_tree`."""
        self._resources: AsyncExitStack | None = None
        self.suspended = False
        self.is_shared = shared.journal.database.shared
        """Whether other processes may run turns of it, and so spend its budgets."""

    @property
    def resources(self) -> AsyncExitStack:
        """Closed when this process lets the tree go."""
        self._resources = self._resources or AsyncExitStack()
        return self._resources

    def supply(self, values: CallerValues) -> None:
        """A caller who repeats a request that is under way renews only its deps."""
        assert values.origin
        known = self.callers.setdefault(values.origin, values)
        if values.deps is not None:
            known.deps = values.deps
        if known.context is None:
            known.context = values.context
            known.code |= values.code

    async def caller_of(self, turn: TurnRow) -> CallerValues:
        origin = turn.origin
        if origin not in self.callers:
            read = partial(CallerValues.stored, root=self.root, origin=origin)
            self.callers.setdefault(origin, await self.shared.journal.read(read))
        return self.callers[origin]

    def code_for(self, session: SessionRow, values: CallerValues) -> Code:
        """Raises `MissingCode` rather than give functions that were made for someone else."""
        for id in reversed(session.lineage):
            if id in values.code:
                return values.code[id]
        brought = (self.code[id] for id in reversed(session.lineage) if id in self.code)
        code = next(brought, self.shared.code)
        require_same_captures(values.captured, code)
        return code

    async def plan_of(self, turn: TurnRow, session: SessionRow) -> Plan:
        values = await self.caller_of(turn)
        code = self.code_for(session, values)
        if plan := values.plans.get((turn.spec.own, turn.spec.saved, id(code))):
            return plan
        own = await self.shared.snapshots.get(turn.spec.own)
        saved = await self.shared.snapshots.get(turn.spec.saved)
        return self.plan(session.app, values, own, saved, code)

    def plan(
        self, app: str, values: CallerValues, own: Snapshot, saved: Snapshot, code: Code
    ) -> Plan:
        key = (own.id, saved.id, id(code))
        if key not in values.plans:
            definitions, pool = self.shared.snapshots.merged(own, saved), self.shared.pools.of(app)
            values.plans[key] = Plan(own.id, saved.id, definitions, code, values.environ, pool)
            if values.recorded_models is not None:
                values.plans[key].disconnect(values.recorded_models)
            self.shared.lasting.share(values.plans[key])
        return values.plans[key]

    async def release_finished_callers(self) -> None:
        """A tree that is never quiet must not keep the deps of every message that it has had."""
        known = list(self.callers)
        live = await self.shared.journal.read(lambda tx: tx.turns.live_origins(self.root))
        for origin in known:
            if origin not in live and (values := self.callers.pop(origin, None)):
                await values.release()

    async def close(self) -> None:
        while self.callers:
            values = self.callers.popitem()[1]
            if values.has_made_deps:
                self.resources.push_async_callback(values.release)
            else:
                await values.release()
        if self._resources:
            await self._resources.aclose()
