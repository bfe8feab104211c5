"""Taking a dispatch from outside any session: its tree, its caller's values and the checks."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from msgspec import structs

from retinue.core.events import Log
from retinue.core.outcomes import Usage
from retinue.core.records import Scope, SessionRow, TurnRow
from retinue.definitions.bundle import Target
from retinue.definitions.code import Code
from retinue.definitions.program import Program
from retinue.errors import DefinitionError, Refused
from retinue.host.caller_values import CallerValues, kept_own_keys, with_providers_of
from retinue.host.host import Host
from retinue.host.middleware import RunContext
from retinue.host.plan import Plan
from retinue.host.screening import screen
from retinue.host.sponsors import Sponsor, end_orphans
from retinue.journal.transaction import Transaction
from retinue.models.own_keys import own_keys
from retinue.tree import groups, handoffs, periods, placement, repeats
from retinue.tree.dispatch import dispatch, require_target, require_user
from retinue.tree.owners import top_of
from retinue.tree.requests import Continue, Join, Outsider, Start, TurnDefinitions, Work
from retinue.tree.scope import sponsored

logger = logging.getLogger("retinue")

Review = Callable[[Plan, Target], list[str]]
"""Checks a request against the tools of its target, and gives warnings."""


class _Addressed(msgspec.Struct):
    """What the store holds of the tree and the session that a dispatch is for."""

    root: str
    session: SessionRow | None = None
    last: TurnRow | None = None
    captured: dict[str, str] = {}
    keeps_keys: bool = False
    """The daemon may run the tree, and it has no keys but those that callers bring."""
    in_group: bool = False
    own_keys: dict[str, str] | None = None
    """If the tree runs on its own keys, those that are still kept."""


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
    shared, program = host.shared, request.program
    addressed = await _address(host, request, by)
    if not addressed.last and not request.overrides.workspace:
        request.overrides = structs.replace(request.overrides, workspace=os.getcwd())

    if addressed.session and program:  # which may not even have the session's definitions
        require_target(addressed.session, request.target)
    payer: Sponsor | None = values.sponsor
    if payer:
        await end_orphans(host.journal)
        environ = None if payer.environ is os.environ else with_providers_of(payer.environ)
        if keys is None and (keys := own_keys(payer.environ)) is not None:
            request.overrides = structs.replace(request.overrides, own_keys=True)

    earlier = addressed.last.spec.overrides.recorded_models if addressed.last else None
    values.recorded_models = request.overrides.recorded_models or earlier

    async with host.holding(addressed.root) as runner:
        state, saved = runner.state, await shared.snapshots.saved(by.app)
        if program:
            own, code = shared.snapshots.of_program(program), program.code
            shared.snapshots.check(own, saved)
            captured = captured_by(program, shared.code)
        else:
            own = await shared.snapshots.get(addressed.last.spec.own if addressed.last else "")
            values.captured = captured = addressed.captured
            code = None
            declared = periods.recurring(shared.budgets.get(by.app, ()))
            if present := periods.recurring(saved.definitions.budgets, declared):
                by = structs.replace(by, budgets=present)
        by = structs.replace(by, captured=captured) if captured else by
        if payer:
            paying = (payer.scope, payer.tree.root)
            by = structs.replace(by, sponsor=paying, budgets=payer.scope.recurring)

        sealed = None
        if keys is None and (keys := addressed.own_keys) is not None:
            request.overrides = structs.replace(request.overrides, own_keys=True)
        if environ is None and addressed.keeps_keys and addressed.own_keys is None:
            environ = os.environ
        if environ is not None or keys is not None:
            sealed = values.bring(environ, keys, shared.snapshots.merged(own, saved))
        warnings: list[str] = []
        try:
            if code is None:
                code = (
                    state.code_for(addressed.session, values) if addressed.session else shared.code
                )
            plan = state.plan(by.app, values, own, saved, code)
            target = _preflight(host, request, by, plan, addressed)
            warnings = review(plan, target) if review else []
        except DefinitionError:
            if not await host.journal.read(
                lambda tx: _needs_nothing_here(tx, host, request, addressed)
            ):
                raise
        for text in () if host.served else warnings:
            logger.warning("%s", text)
        known = TurnDefinitions(own.id, saved.id, shared.snapshots.merged(own, saved))
        screening_used: list[Usage] = []

        def sponsor(context: RunContext, scope: Scope) -> Sponsor:
            scope = sponsored(scope, *by.sponsor) if by.sponsor else scope
            recurring = periods.recurring(known.definitions.budgets, by.budgets)
            scope = structs.replace(scope, recurring=recurring)
            meters = payer.meters if payer else state.meters
            used = screening_used.append
            return Sponsor(state, by.app, scope, context, values.environ, meters, used, False)

        is_guarded = addressed.last and addressed.last.spec.scope.middleware
        if is_guarded or known.definitions.has_middleware:
            try:
                await screen(
                    host.journal,
                    state.plan(by.app, values, own, saved, shared.code if code is None else code),
                    request,
                    root=addressed.root,
                    caller=None,
                    user=by.user,
                    dependencies=partial(values.dependencies, shared.deps_factory),
                    sponsor=sponsor,
                )
            finally:
                if payer and screening_used:
                    payer.add_usage(sum(screening_used[1:], screening_used[0]))
                await values.release()  # the dispatch may yet be refused

        key = repeats.turn_key(request, None, addressed.root)

        def supply(turn: TurnRow) -> None:
            if code is not None:
                values.code[turn.session] = code
            if program:
                state.code[turn.session] = program.code
            values.origin = turn.id
            state.supply(values)

        def add(tx: Transaction) -> TurnRow:
            root = addressed.root
            if program and placement.is_placed(tx, root) and not tx.session(root).busy:
                tx.update(tx.session(root), placed=0)  # the caller's code cannot move
            was_running = isinstance(request, Join) and tx.session(request.session).running
            turn = dispatch(tx, root, request, known, by)
            for usage in screening_used:
                tx.turns.add_usage(turn.id, usage)
            own.keep(tx, root)
            saved.keep(tx, root)
            is_own_turn = not was_running and (not request.key or turn.key == key)
            if is_own_turn and tx.session(root).busy:
                if request.rerun and request.overrides.reuse:
                    tx.blobs.keep(root, request.overrides.reuse, request.rerun)
                for text in warnings if host.served else ():  # whose caller sees no logger
                    tx.append(root, turn.session, turn.number, Log("warning", text))
                if sealed:
                    tx.keys.keep(root, turn.id, sealed)
                tx.on_commit.append(lambda: supply(turn))
            elif program:
                tx.on_commit.append(lambda: state.code.setdefault(turn.session, program.code))
            if addressed.in_group:
                host.claim_job(tx, runner, turn)
            host.claim(tx, runner)
            return turn

        return await host.journal.write(addressed.root, add)


async def _address(host: Host, request: Start | Continue, by: Outsider) -> _Addressed:
    def continued(tx: Transaction, request: Continue) -> _Addressed:
        session = tx.session(request.session)
        if session.is_group:
            raise Refused(f"{session.id} is a job group. Add to it with: retinue job run --group")
        root = tx.session(session.root)
        require_user(root, by)
        found = _Addressed(
            root.id, session, keeps_keys=bool(root.served and tx.keys.any_in(root.id))
        )
        found.in_group = root.is_group
        if session.turns:
            found.last = tx.last_turn(session)
            found.captured = tx.turn(found.last.origin).spec.captured
            found.own_keys = kept_own_keys(tx, found.last)
        return found

    def repeated(tx: Transaction, root: str) -> _Addressed:
        session = tx.find_session(root)
        last = tx.last_turn(session) if session and session.turns else None
        return _Addressed(root, own_keys=kept_own_keys(tx, last) if last else None)

    def grouped(tx: Transaction, request: Start) -> _Addressed:
        root = groups.group_root_id(tx, request, by)
        return _Addressed(root, keeps_keys=tx.keys.any_in(root), in_group=True)

    if isinstance(request, Continue):
        return await host.journal.read(partial(continued, request=request))
    if request.group:
        return await host.journal.read(partial(grouped, request=request))
    root = repeats.root_id(by.app, request.key)
    return (
        await host.journal.read(partial(repeated, root=root)) if request.key else _Addressed(root)
    )


def captured_by(program: Program, own_code: Code) -> dict[str, str]:
    """The application's own functions, and those of a module, are made again when it restarts."""
    return {
        path: found.by_type
        if program.source or own_code.get(path) is program.code[path]
        else found.by_identity
        for path, found in program.fingerprints.items()
    }


def _preflight(
    host: Host, request: Start | Continue, by: Outsider, plan: Plan, addressed: _Addressed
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


def _needs_nothing_here(tx: Transaction, host: Host, request: Work, addressed: _Addressed) -> bool:
    """A stored outcome, or a tree that another process runs, needs no key or code in this one."""
    if not (root := tx.find_session(addressed.root)):
        return False
    key = repeats.turn_key(request, None, root.id)
    earlier = tx.turns.with_key(key) if key else None
    if earlier and earlier.outcome and not request.retry:
        return True
    stays_with_workers = (
        not request.program and host.owns_trees and placement.is_placed(tx, root.id)
    )
    session = addressed.session
    if root.is_group and host.sets_jobs_apart and not (session and session.busy):
        return stays_with_workers
    return stays_with_workers or host.owned_elsewhere(tx, top_of(tx, session or root))
