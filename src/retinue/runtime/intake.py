"""Getting a dispatch ready to store: its tree, its definitions and keys, and the checks ahead."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from retinue.definitions.checks import check
from retinue.errors import DefinitionError, NotFound, Refused
from retinue.journal import catalog
from retinue.journal.events import to_json
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.secrets import seal
from retinue.journal.transaction import Transaction
from retinue.runtime import groups, placement
from retinue.runtime.dispatch import Dispatch, dispatch, root_id, session_target, turn_key
from retinue.runtime.plan import Plan
from retinue.runtime.scope import scope_for
from retinue.runtime.tree import Tree
from retinue.runtime.turn import Turn

if TYPE_CHECKING:
    from retinue.runtime.host import Host

_Addressed = tuple[SessionRow | None, TurnRow | None]
"""The session that a dispatch continues, and that session's last turn."""


async def from_turn(caller: Turn, request: Dispatch) -> TurnRow:
    host, tree, plan = caller.host, caller.tree, caller.plan
    if request.program:
        own = host.snapshots.offer(request.program)
        plan = await tree.plan(own, plan.saved, request.program.code, caller.session)
        target = plan.definitions.target(request.target)
        scope = scope_for(target, request.overrides, caller.scope, "")
        key = ("checked", target.name, scope.model, scope.caps_usd)
        plan.once(key, lambda: host.preflight(plan, target, scope))

    def add(tx: Transaction) -> TurnRow:
        turn = _store(tx, caller.session.app, tree, request, plan, tx.turn(caller.row.id))
        if replay := tree.unreplayed.get(turn.session):
            tx.on_commit.append(replay.set)
        return turn

    return await caller.write(add)


async def from_outside(host: "Host", app: str, request: Dispatch, deps: Any) -> TurnRow:
    session, last = await _addressed(host, app, request.session)
    root = session.root if session else root_id(app, request.key)
    if grouped := bool(request.group and not session):
        root = await host.journal.read(lambda tx: groups.group_root_id(tx, app, request))
    if not last and not request.overrides.workspace:
        here = structs.replace(request.overrides, workspace=os.getcwd())
        request = replace(request, overrides=here)
    async with host.holding(root) as tree:
        environ = request.environ or await host.journal.read(tree.read_environ)
        own = last.spec.own if last else ""
        code = tree.code_for(session) if session else host.code
        saved = await host.snapshots.latest(app)
        if request.program:
            check(request.program.definitions, await host.snapshots.get(saved))
            own, code = host.snapshots.offer(request.program), request.program.code
        definitions = await host.snapshots.merged(own, saved)
        plan = Plan(own, saved, definitions, code, environ or os.environ, host.pools.of(app))
        await _check(host, root, request, plan, (session, last))
        sealed = seal(to_json(dict(request.environ))) if request.environ else None

        def add(tx: Transaction) -> TurnRow:
            if request.program and placement.is_placed(tx, root) and not tx.session(root).busy:
                tx.update(tx.session(root), placed=0)  # the caller's code cannot move
            job = groups.enter(tx, app, root, request, plan) if grouped else (request, None)
            turn = _store(tx, app, tree, job[0], plan, job[1])
            if sealed and tx.session(root).busy:
                _keep_keys(tx, tx.session(turn.session), sealed)
            tx.on_commit.append(lambda: tree.provide(environ, deps))
            host.claim(tx, tree)
            return turn

        return await host.journal.write(root, add)


async def _addressed(host: "Host", app: str, id: str | None) -> _Addressed:
    def read(tx: Transaction) -> _Addressed:
        session = tx.find_session(id or "")
        if not session or session.app != app:
            raise NotFound(f'no session "{id}".')
        if session.kind == "group":
            raise Refused(f"{id} is a job group. Add to it with: retinue job run --group")
        return session, tx.last_turn(session) if session.turns else None

    return await host.journal.read(read) if id else (None, None)


async def _check(
    host: "Host", root: str, request: Dispatch, plan: Plan, addressed: _Addressed
) -> None:
    """A stored outcome, or a tree that another process runs, needs no key or code here."""
    (session, last), definitions, chosen = addressed, plan.definitions, request.overrides
    target = session_target(definitions, session) if session else definitions.target(request.target)
    if last and not chosen.model:
        earlier = last.spec.scope if last.parent else last.spec.overrides
        chosen = structs.replace(chosen, model=earlier.model)
    try:
        host.preflight(plan, target, scope_for(target, chosen, None, ""))
    except DefinitionError:
        key = turn_key(request, None, root)

        def needs_nothing(tx: Transaction) -> bool:
            done = tx.one("SELECT 1 FROM turns WHERE key = ? AND state = 'done'", key)
            if (done and not request.retry) or host.owned_elsewhere(tx, root):
                return True
            return not request.program and host.owns_trees and placement.is_placed(tx, root)

        if not await host.journal.read(needs_nothing):
            raise


def _store(
    tx: Transaction, app: str, tree: Tree, request: Dispatch, plan: Plan, caller: TurnRow | None
) -> TurnRow:
    turn = dispatch(tx, app, tree.root, request, plan, caller)
    if program := request.program:
        catalog.store_snapshot(tx, *program.snapshot)
        tx.on_commit.append(lambda: tree.code.update({turn.session: program.code}))
    return turn


def _keep_keys(tx: Transaction, session: SessionRow, sealed: str) -> None:
    """The jobs of a group come from separate commands, so each also keeps its own."""
    sql = "INSERT INTO tree_keys (root, sealed) VALUES (?, ?) ON CONFLICT (root) "
    for holder in session.lineage[: 2 if tx.session(session.root).kind == "group" else 1]:
        tx.execute(sql + "DO UPDATE SET sealed = excluded.sealed", holder, sealed)
