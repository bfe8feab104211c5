"""Reviewing, merging and clearing away the work in sessions' worktrees."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping, Sequence
from functools import partial

from retinue.core.changes import Changes, MergeReport, WorktreeView
from retinue.core.records import SessionRow
from retinue.errors import Conflict, NotFound, Refused
from retinue.host import asking, changes
from retinue.host.changes import Work
from retinue.journal.transaction import Transaction
from retinue.service import dispatching, operations
from retinue.service.callers import Caller
from retinue.service.scopes import READ
from retinue.tools import permissions
from retinue.tools.changes import merge_actions, merge_each, merge_preview
from retinue.workspace import worktrees
from retinue.workspace.checkouts import require_this_homes
from retinue.workspace.merging import MergeOptions
from retinue.workspace.worktrees import Worktree

AT_ONCE = 8
"""How many worktrees are looked at side by side."""


async def get_changes(caller: Caller, request: operations.GetChanges) -> Changes:
    caller.require(*READ)
    work = await caller.read(lambda tx: _find(tx, caller, request.id, _path(caller), write=False))
    deny = caller.access.turn.scope.deny if caller.access else ()
    paths = changes.from_root(work, request.paths, request.folder)
    return await changes.changes_of(work, paths, deny)


def has_worktree(tx: Transaction, session: SessionRow) -> bool:
    return changes.own_work(tx, session, "") is not None


async def merge_changes(caller: Caller, request: operations.MergeChanges) -> list[MergeReport]:
    caller.require("sessions:write")
    if request.environ is not None and not caller.is_local:
        raise Refused("a server uses its own variables, so it takes none.")
    if request.into:
        caller.require_person("choose the branch to merge into")
    path = (request.environ or {}).get("PATH") or _path(caller)
    find = partial(_find, caller=caller, path=path, write=True)
    found = await caller.read(lambda tx: [find(tx, id=id) for id in request.ids])
    options = MergeOptions(
        squash=request.squash,
        verify=request.verify,
        into=request.into,
        message=request.message,
        environ=request.environ or _environ(caller),
        seen=await _permitted_versions(caller, request, found),
    )

    async def send_back(id: str, task: str) -> int | None:
        message = operations.SendMessage(
            session=id, prompt=task, folder=request.folder, environ=request.environ
        )
        return (await dispatching.send_message(caller, message)).turn

    ids = [work.worktree.record.session for work in found]
    return await merge_each(
        caller.host.journal, ids, find, options, send_back if request.send_back else None
    )


async def list_worktrees(caller: Caller, request: operations.ListWorktrees) -> list[WorktreeView]:
    caller.require("sessions:read")
    return await _views(await caller.read(lambda tx: _all(tx, caller, _path(caller))))


async def remove_worktrees(
    caller: Caller, request: operations.RemoveWorktrees
) -> list[WorktreeView]:
    caller.require_person("remove worktrees")
    caller.require("sessions:write")
    journal, path = caller.host.journal, _path(caller)
    if request.ids:
        found = await caller.read(
            lambda tx: [_find(tx, caller, id, path, write=True) for id in request.ids]
        )
    else:
        found = await caller.read(lambda tx: _all(tx, caller, path))
    for work in found if request.ids else ():
        if work.is_busy:
            raise Conflict(f"session {work.worktree.record.session} is working. Stop it first.")
        require_this_homes(work.worktree.folder)
    tips = [await work.worktree.tip() for work in found]
    views = await _views(found)
    for work, tip, view in zip(found, tips, views, strict=True):
        if request.ids:
            async with work.worktree.changing_worktrees():
                await work.worktree.remove()
            view.removed = True
        elif view.state in ("merged", "empty"):
            view.removed = await changes.remove_if_unchanged(journal, work, tip)
    return views


async def _permitted_versions(
    caller: Caller, request: operations.MergeChanges, found: list[Work]
) -> Sequence[str] | None:
    """None if any may land. A session's process is held to what the tool `merge_changes` is."""
    if not caller.access:
        return request.seen
    turn = caller.access.turn
    shown = {"ids": request.ids, "verify": request.verify, "squash": request.squash}
    shown |= {"message": request.message} if request.message else {}
    engine, key = turn.session.engine, os.urandom(8).hex()
    actions, preview = merge_actions(request.verify), partial(merge_preview, found)
    try:
        with caller.waiting():
            approval = await permissions.require(
                turn, engine, key, "merge_changes", shown, actions, preview
            )
    except asyncio.CancelledError:
        asking.withdraw(turn, key, "the command that asked has ended.")
        raise
    if not approval or approval.seen is None:
        return request.seen
    return [each for each in approval.seen if request.seen is None or each in request.seen]


def _environ(caller: Caller) -> Mapping[str, str]:
    return caller.access.turn.plan.environ if caller.access else os.environ


def _path(caller: Caller) -> str:
    return _environ(caller).get("PATH") or os.defpath


def _find(tx: Transaction, caller: Caller, id: str, path: str, *, write: bool) -> Work:
    """By its session's id or by its branch."""
    if id.startswith("retinue/"):
        id = next((part for part in reversed(id.split("-")) if len(part) == 16), id)
    try:
        if caller.access and not write:  # a reviewer reads its siblings' work
            root = tx.session(caller.access.turn.session.root)
            session = caller.find_among(tx, dataclasses.replace(caller.visible(), under=root), id)
        else:
            session = caller.require_other(caller.find(tx, id, write=write))
    except NotFound:
        pruned = [work for work in _all(tx, caller, path) if not work.session]
        found = [work for work in pruned if work.worktree.record.session.startswith(id)]
        if len(found) != 1:
            raise
        return found[0]
    return changes.work_of(tx, session, path)


def _all(tx: Transaction, caller: Caller, path: str) -> list[Work]:
    """Those of pruned sessions are nobody's, so only an admin has them."""
    found = []
    for name, record in worktrees.records().items():
        session = tx.find_session(name.partition("-")[0])
        if session and caller.reaches(session):
            own = Work(Worktree(record, path), session) if record else None
            found.append(own or changes.own_work(tx, session, path))
        elif record and not session and record.app == caller.app and caller.has("admin"):
            found.append(Work(Worktree(record, path), None))
    return sorted(filter(None, found), key=lambda work: work.session.created if work.session else 0)


async def _views(found: list[Work]) -> list[WorktreeView]:
    room = asyncio.Semaphore(AT_ONCE)

    async def view(work: Work) -> WorktreeView:
        worktree = work.worktree
        async with room:
            return WorktreeView(
                session_id=worktree.record.session,
                title=work.session.title if work.session else "",
                branch=worktree.branch,
                into=await worktree.target(),
                worktree=worktree.folder,
                repository=worktree.checkout.origin,
                state=await changes.state_of(work),
            )

    return await asyncio.gather(*map(view, found))
