"""Taking a dispatch from outside any session: its caller's values and the checks."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import structs

from retinue.core.events import Log
from retinue.core.outcomes import Usage
from retinue.core.records import Scope, TurnRow
from retinue.definitions.bundle import Target
from retinue.definitions.code import Code
from retinue.definitions.program import Program
from retinue.errors import DefinitionError
from retinue.host.addressing import Addressed, address, needs_nothing_here
from retinue.host.caller_values import CallerValues, with_providers_of
from retinue.host.host import Host
from retinue.host.middleware import RunContext
from retinue.host.plan import Plan
from retinue.host.runner import TreeRunner
from retinue.host.screening import screen
from retinue.host.sponsors import Sponsor, end_orphans
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.models.own_keys import own_keys
from retinue.tree import handoffs, periods, placement, repeats
from retinue.tree.dispatch import dispatch, require_target
from retinue.tree.requests import Continue, Join, Outsider, Start, TurnDefinitions
from retinue.tree.scope import sponsored

logger = logging.getLogger("retinue")

Review = Callable[[Plan, Target], list[str]]
"""Checks a request against the tools of its target, and gives warnings."""


async def accept(
    host: Host,
    request: Start | Continue,
    by: Outsider,
    values: CallerValues,
    environ: Mapping[str, str] | None,
    keys: Mapping[str, str] | None = None,
    review: Review | None = None,
) -> TurnRow:
    """Store a turn and see that it runs: here, unless another process owns its tree.

    `environ` is used in place of this process's variables, and is stored sealed until the turn's
    work is over. So are `keys`, which are then the only provider keys that its tree uses.
    """
    snapshots = host.shared.snapshots
    addressed, saved = await host.journal.read(
        lambda tx: (address(tx, request, by), snapshots.known(tx, by.app))
    )
    if not addressed.last and not request.overrides.workspace:
        request.overrides = structs.replace(request.overrides, workspace=os.getcwd())
    if addressed.session and request.program:  # which may not even have the session's definitions
        require_target(addressed.session, request.target)
    if values.sponsor:
        await end_orphans(host.journal)
    saved = snapshots.kept(saved) if saved else await snapshots.saved(by.app)
    if request.program:
        own = snapshots.of_program(request.program)
        snapshots.check(own, saved)
    else:
        own = await snapshots.get(addressed.last.spec.own if addressed.last else "")

    async with host.holding(addressed.root) as runner:
        intake = _Intake(host, runner, request, by, values, addressed, own, saved)
        intake.bring_keys(environ, keys)
        await intake.check(review)
        is_guarded = addressed.last and addressed.last.spec.scope.middleware
        if is_guarded or intake.known.definitions.has_middleware:
            await intake.screen()
        if values.on_dispatch:
            values.on_dispatch(addressed.root)
        return await host.journal.write(addressed.root, intake.store)


class _Intake:
    """One dispatch, through the steps that `accept` takes."""

    def __init__(
        self,
        host: Host,
        runner: TreeRunner,
        request: Start | Continue,
        by: Outsider,
        values: CallerValues,
        addressed: Addressed,
        own: Snapshot,
        saved: Snapshot,
    ) -> None:
        self._host, self._runner, self._request = host, runner, request
        self._values, self._addressed, self._own, self._saved = values, addressed, own, saved
        self.known = TurnDefinitions(own.id, saved.id, host.shared.snapshots.merged(own, saved))
        self._payer: Sponsor | None = values.sponsor
        self._by = self._with_budgets(by)
        self._code = request.program.code if request.program else None
        self._sealed: str | None = None
        self._warnings: list[str] = []
        self._screening_used: list[Usage] = []
        earlier = addressed.last.spec.overrides.recorded_models if addressed.last else None
        values.recorded_models = request.overrides.recorded_models or earlier
        if request.program:
            captured = captured_by(request.program, host.shared.code)
        else:
            values.captured = captured = addressed.captured
        if captured:
            self._by = structs.replace(self._by, captured=captured)

    def _with_budgets(self, by: Outsider) -> Outsider:
        if payer := self._payer:
            paying = (payer.scope, payer.tree.root)
            return structs.replace(by, sponsor=paying, budgets=payer.scope.recurring)
        if self._request.program:
            return by
        present = self._host.shared.budgets_in_force(by.app, self._saved)
        return structs.replace(by, budgets=present) if present else by

    def bring_keys(self, environ: Mapping[str, str] | None, keys: Mapping[str, str] | None) -> None:
        """A caller who brings none gets its sponsor's, or those that the tree runs on."""
        addressed, request = self._addressed, self._request
        if payer := self._payer:
            environ = None if payer.environ is os.environ else with_providers_of(payer.environ)
        if keys is None:
            keys = own_keys(payer.environ) if payer else None
            keys = addressed.own_keys if keys is None else keys
            if keys is not None:
                request.overrides = structs.replace(request.overrides, own_keys=True)
        if environ is None and addressed.keeps_keys and addressed.own_keys is None:
            environ = os.environ
        if environ is not None or keys is not None:
            self._sealed = self._values.bring(environ, keys, self.known.definitions)

    async def check(self, review: Review | None) -> None:
        """Raise `DefinitionError` if the work would run here and could not."""
        host, request, addressed = self._host, self._request, self._addressed
        try:
            if self._code is None and addressed.session:
                self._code = self._runner.state.code_for(addressed.session, self._values)
            elif self._code is None:
                self._code = host.shared.code
            plan = self._plan()
            target = _preflight(host, request, self._by, plan, addressed)
            self._warnings = review(plan, target) if review else []
        except DefinitionError:
            if not await host.journal.read(
                lambda tx: needs_nothing_here(tx, host, request, addressed)
            ):
                raise
        for text in () if host.served else self._warnings:
            logger.warning("%s", text)

    def _plan(self) -> Plan:
        code = self._host.shared.code if self._code is None else self._code
        return self._runner.state.plan(self._by.app, self._values, self._own, self._saved, code)

    async def screen(self) -> None:
        used = self._screening_used
        try:
            await screen(
                self._host.journal,
                self._plan(),
                self._request,
                root=self._addressed.root,
                caller=None,
                user=self._by.user,
                dependencies=partial(self._values.dependencies, self._host.shared.deps_factory),
                sponsor=self._sponsor,
            )
        finally:
            if self._payer and used:
                self._payer.add_usage(sum(used[1:], used[0]))
            await self._values.release()  # the dispatch may yet be refused

    def _sponsor(self, context: RunContext, scope: Scope) -> Sponsor:
        """Pays for the runs that input checks begin, before there is a turn."""
        by, state, environ = self._by, self._runner.state, self._values.environ
        scope = sponsored(scope, *by.sponsor) if by.sponsor else scope
        recurring = periods.recurring(self.known.definitions.budgets, by.budgets)
        scope = structs.replace(scope, recurring=recurring)
        meters, used = (self._payer or state).meters, self._screening_used.append
        return Sponsor(state, by.app, scope, context, environ, meters, used, False)

    def store(self, tx: Transaction) -> TurnRow:
        request, root, program = self._request, self._addressed.root, self._request.program
        if program and placement.is_placed(tx, root) and not tx.session(root).busy:
            tx.update(tx.session(root), placed=0)  # the caller's code cannot move
        was_running = isinstance(request, Join) and tx.session(request.session).running
        turn = dispatch(tx, root, request, self.known, self._by)
        for usage in self._screening_used:
            tx.turns.add_usage(turn.id, usage)
        self._own.keep(tx, root)
        self._saved.keep(tx, root)
        has_its_key = not request.key or turn.key == repeats.turn_key(request, None, root)
        if has_its_key and not was_running and tx.session(root).busy:
            self._store_callers_part(tx, turn)
        elif program:
            brought = self._runner.state.code
            tx.on_commit.append(lambda: brought.setdefault(turn.session, program.code))
        if self._addressed.in_group:
            self._host.claim_job(tx, self._runner, turn)
        self._host.claim(tx, self._runner)
        return turn

    def _store_callers_part(self, tx: Transaction, turn: TurnRow) -> None:
        """For a turn that is this caller's own, and is yet to end."""
        request, values, state = self._request, self._values, self._runner.state

        def supply() -> None:
            if self._code is not None:
                values.code[turn.session] = self._code
            if request.program:
                state.code[turn.session] = request.program.code
            values.origin = turn.id
            state.supply(values)

        if request.rerun and request.overrides.reuse:
            tx.blobs.keep(turn.root, request.overrides.reuse, request.rerun)
        for text in self._warnings if self._host.served else ():  # whose caller sees no logger
            tx.append(turn.root, turn.session, turn.number, Log("warning", text))
        if self._sealed:
            tx.keys.keep(turn.root, turn.id, self._sealed)
        tx.on_commit.append(supply)


def captured_by(program: Program, own_code: Code) -> dict[str, str]:
    """The application's own functions, and those of a module, are made again when it restarts."""
    return {
        path: found.by_type
        if program.source or own_code.get(path) is program.code[path]
        else found.by_identity
        for path, found in program.fingerprints.items()
    }


def _preflight(
    host: Host, request: Start | Continue, by: Outsider, plan: Plan, addressed: Addressed
) -> Target:
    chosen, last = request.overrides, addressed.last
    if addressed.session:
        holders = handoffs.holders_of(plan.definitions, addressed.session)
    else:
        holders = [plan.definitions.target(request.target or "")]
    if last and not chosen.model:
        earlier = last.spec.scope if last.parent else last.spec.overrides
        chosen = structs.replace(chosen, model=earlier.model)
    if last and chosen.batch is None:
        chosen = structs.replace(chosen, batch=last.spec.scope.batch)
    scope = handoffs.scope_of(holders, chosen, None, "")
    scope = sponsored(scope, *by.sponsor) if by.sponsor else scope
    scope.recurring = by.budgets
    host.preflight(plan, holders[-1], scope)
    return holders[0]
