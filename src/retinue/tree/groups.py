"""Outside any session, a job group is a root that has no turns: only jobs, caps and one budget."""

import itertools
from typing import Any

from msgspec import structs

from retinue.core.records import JobGroup, Overrides, Scope, SessionRow
from retinue.core.values import single_line
from retinue.definitions.bundle import Target
from retinue.journal.queries.sessions import Visible
from retinue.journal.transaction import Transaction
from retinue.tree import jobs, lifecycle
from retinue.tree.repeats import root_id
from retinue.tree.requests import Outsider, Start
from retinue.tree.scope import first_budget

SHARED_LIMITS = ("depth", "fanout", "sessions", "tokens", "usd")


def group_root_id(tx: Transaction, request: Start, by: Outsider) -> str:
    """Callers that race to begin a group arrive at the same id."""
    for group in tx.groups.open_in(Visible(by.app, by.user), request.group_folder, request.group):
        if group.user_id == by.user:
            return group.session
    name = f"\0{request.group_folder}\0{request.group}\0{by.user or ''}"
    ids = (root_id(by.app, f"{name}\0{number}") for number in itertools.count())
    return next(id for id in ids if not tx.find_session(id))


def enter(tx: Transaction, root: str, request: Start, by: Outsider) -> SessionRow:
    """The session of a job's group, which is begun if need be and takes the shared limits."""
    assert request.group
    given = request.overrides
    shared = {name: value for name, value in given.limits.items() if name in SHARED_LIMITS}
    if session := tx.find_session(root):
        lifecycle.require_open(session)
        is_afresh = jobs.start_afresh(tx, root, request.group)
        if shared or is_afresh:
            group = tx.groups.get(root)
            meter = f"{root}.round{session.children}" if is_afresh else group.scope.budgets[0].meter
            group.limits |= shared
            group.scope = _scope(group.limits, group.scope.workspace, meter)
            tx.groups.save(group)
        return session
    session = SessionRow(
        *(root, by.app, root, None, root, "jobs", "group", "jobs", "group"),
        title=single_line(f"{request.group} in {request.group_folder}"),
        user_id=by.user,
        principal=by.token,
        folder=request.group_folder or None,
        created=tx.now,
        updated=tx.now,
    )
    tx.sessions.insert(session)
    scope = _scope(shared, given.workspace or "", meter=root)
    folder = request.group_folder
    tx.groups.save(JobGroup(root, by.app, by.user, folder, request.group, shared, scope))
    return session


def job_overrides(given: Overrides, target: Target) -> Overrides:
    """What is left for the job itself. It has the permission mode that it would have as a root."""
    declared = target.agent.permission_mode if target.agent else None
    return structs.replace(
        given,
        limits={name: value for name, value in given.limits.items() if name not in SHARED_LIMITS},
        permission_mode=given.permission_mode or declared or "ask",
    )


def _scope(limits: dict[str, Any], workspace: str, meter: str) -> Scope:
    caps = {name: limits[name] for name in ("depth", "fanout", "sessions") if name in limits}
    budget = first_budget(meter, limits.get("tokens"), limits.get("usd"))
    scope = Scope(**caps, budgets=(budget,), permission_mode="unrestricted", workspace=workspace)
    scope.chosen_fanout = limits.get("fanout")
    return scope
