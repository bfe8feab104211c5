"""Taking a fork in: its inputs, its copy of the old tree, and its caller's values."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from retinue.core.attachments import Attachment, content_hash
from retinue.core.records import Overrides, Scope, SessionRow, TurnRow, turn_id
from retinue.core.values import to_json
from retinue.definitions.captures import require_same_captures
from retinue.definitions.code import Code
from retinue.errors import Conflict
from retinue.host.caller_values import CallerValues, needed_variables
from retinue.host.host import Host
from retinue.host.middleware import RunContext, chain_of
from retinue.host.plan import Plan
from retinue.host.screening import screened_files
from retinue.host.sponsors import Sponsor
from retinue.journal.secrets import seal
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.tree import forks
from retinue.tree.budgets import Meters
from retinue.tree.requests import Outsider
from retinue.tree.scope import remetered


@dataclass
class Forking:
    """A fork that is being prepared. Its plans serve for the checks, and are then dropped."""

    host: Host
    old: SessionRow
    values: CallerValues
    environ: Mapping[str, str] | None
    """In place of this process's variables."""
    code: Code
    cut_code: Code | None = None
    """What the session at the cut has from there on."""
    snapshots: list[Snapshot] = field(default_factory=list)

    def plan(self, own: Snapshot, saved: Snapshot, code: Code) -> Plan:
        shared = self.host.shared
        self.snapshots += [own, saved]
        definitions = shared.snapshots.merged(own, saved)
        environ = os.environ if self.environ is None else self.environ
        return Plan(own.id, saved.id, definitions, code, environ, shared.pools.of(self.old.app))

    async def screened(
        self,
        plan: Plan,
        scope: Scope,
        session: SessionRow,
        message: str,
        files: tuple[Attachment, ...] = (),
    ) -> tuple[str, tuple[Attachment, ...]]:
        """Middleware sees a message before it is stored. It raises `Blocked` if that refuses it."""
        if not scope.middleware:
            return message, files
        try:
            deps = await self.values.dependencies(self.host.shared.deps_factory, session.user_id)
            context = RunContext(deps, session.user_id, session.agent, "", session.depth)
            screened = partial(chain_of(plan, scope).screened, context)
            caps = remetered(scope, os.urandom(8).hex())  # the fork has no meter yet
            async with self.host.holding(session.root) as runner:
                paying = (runner.state, session.app, caps, context, plan.environ, Meters())
                with Sponsor(*paying, lambda _: None, False):
                    return await screened(message), await screened_files(files, screened)
        finally:
            await self.values.release()

    async def accept(
        self,
        past: forks.Past,
        inputs: Sequence[forks.Input],
        rerun: bytes | None,
        asked: str,
        by: Outsider,
        key: str | None,
        then: Callable[[Transaction, TurnRow], None] | None = None,
    ) -> TurnRow:
        """Returns the last of the new root's turns. `asked` is a digest of the request.

        Without `rerun`, the new tree reuses nothing. `then` is part of the same change.
        """
        host, root = self.host, past.root.id
        hash = content_hash(rerun) if rerun else None
        marks = Overrides(reuse=hash, reused_from=self.old.id, fork=asked)
        captured = inputs[-1].turn.spec.captured
        require_same_captures(captured, self.code)
        saved = await host.shared.snapshots.saved(by.app)
        budgets = host.shared.budgets_in_force(by.app, saved)
        by = structs.replace(by, captured=captured, budgets=budgets)
        needed = self._needed_variables()
        sealed = None if needed is None else seal(to_json(needed))

        def supply(turns: list[TurnRow]) -> None:
            runner.state.code[root] = self.code
            for turn in turns:
                values = CallerValues(self.values.context, self.values.deps, needed)
                values.origin, values.code[root] = turn.id, self.code
                if self.cut_code is not None:
                    values.code[forks.CUT] = self.cut_code
                runner.state.supply(values)

        def add(tx: Transaction) -> TurnRow:
            if made := tx.find_session(root):
                first = tx.find_turn(turn_id(root, 1))
                if not first or first.spec.overrides.fork != asked:
                    raise Conflict(
                        "that id was used for another run. Use a new id.",
                        code="IDEMPOTENCY_KEY_CONFLICT",
                    )
                number = len(inputs) + past.root.turns
                return tx.turn(turn_id(root, min(number, made.turns)))
            if past.entries:
                forks.add_past(tx, past, marks, by)
            turns = forks.give_inputs(tx, root, self.old, inputs, marks, by, key)
            if hash and rerun:
                tx.blobs.keep(root, hash, rerun)
            for snapshot in {each.id: each for each in self.snapshots}.values():
                snapshot.keep(tx, root)
            if sealed:
                for turn in turns:
                    tx.keys.keep(root, turn.id, sealed)
            if then:
                then(tx, turns[-1])
            tx.on_commit.append(lambda: supply(turns))
            host.claim(tx, runner)
            return turns[-1]

        async with host.holding(root) as runner:
            return await host.journal.write(root, add)

    def _needed_variables(self) -> dict[str, str] | None:
        if self.environ is None:
            return None
        needed: dict[str, str] = {}
        for snapshot in self.snapshots:
            needed |= needed_variables(self.environ, snapshot.definitions)
        return needed
