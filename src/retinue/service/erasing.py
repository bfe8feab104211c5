"""Erasing trees and all that is one user's, so that none of their text is left in the home."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence, Set
from functools import partial

from retinue.core.events import WorkspaceChosen
from retinue.core.records import SessionRow
from retinue.core.views import ErasedTree, Forgotten
from retinue.errors import Refused
from retinue.journal.queries.passages import CollectionId
from retinue.journal.queries.removal import Leftovers
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.scopes import WRITE
from retinue.service.steering import end_work
from retinue.tree import lifecycle
from retinue.workspace import leftovers


async def delete(caller: Caller, request: operations.Delete) -> ErasedTree:
    caller.require_person("delete a session")
    root = await caller.session(request.id, write=True)
    if root.parent:
        raise Refused(
            f"session {root.id} is part of a tree. To erase all of that, give {root.root}."
        )

    def trees(tx: Transaction) -> list[SessionRow]:
        chat = tx.chats.roots(root.id)
        if not request.whole_chat:
            _require_no_shared_checkout(tx, root, chat)
        roots = (chat if request.whole_chat else []) or [root]
        return [*roots, *(check for each in roots for check in tx.sessions.sponsored_by(each.id))]

    await _erase_trees(caller, await caller.read(trees))
    await _scrub(caller, passages=False)
    return _erased(root)


def _require_no_shared_checkout(tx: Transaction, root: SessionRow, chat: list[SessionRow]) -> None:
    """A chat's fork goes on in the worktrees and clones that are erased with the tree before it."""
    own = set(tx.removal.sessions_of(root.id))
    for other in (each for each in chat if each.id != root.id):
        for entry in tx.history.all_of_tree(other.id):
            place = entry.event
            if isinstance(place, WorkspaceChosen) and any(id in place.workspace for id in own):
                raise Refused(
                    f"its chat goes on as {other.id}, which works in this tree's checkout. "
                    "Erase that first."
                )


async def forget(caller: Caller, request: operations.Forget) -> Forgotten:
    caller.require_person("forget a user")
    caller.require(*WRITE)
    user, journal = caller.acting_user(request.user) or "", caller.host.journal
    roots, memories = await caller.read(
        lambda tx: (tx.removal.roots_of(caller.app, user), tx.removal.memories_of(caller.app, user))
    )
    count = sum(memories.values())
    if not request.dry_run:
        pruned = await asyncio.to_thread(leftovers.pruned_of, caller.app, user)
        await _erase_trees(caller, roots, pruned)
        # Read again, since the trees may have stored more while they were being stopped.
        for collection in await caller.read(lambda tx: tx.removal.memories_of(caller.app, user)):
            await journal.write(collection.token, partial(_forget_memories, collection))
        await journal.write(_rooms(caller), lambda tx: tx.rooms.delete_posts_of(caller.app, user))
        await journal.write("meters", lambda tx: tx.meters.forget_user(caller.app, user))
        await _scrub(caller, passages=True)
    return Forgotten(user, list(map(_erased, roots)), count)


async def prune(caller: Caller, request: operations.Prune) -> list[ErasedTree]:
    """Unlike a deletion, it keeps workspaces, which may hold work that was never merged."""
    caller.require("admin")
    before, journal = time.time() - request.days * 86400, caller.host.journal
    found = await caller.read(lambda tx: tx.removal.idle_roots(caller.app, before))
    if not request.dry_run:
        await asyncio.to_thread(leftovers.note_users, await _users_by_session(caller, found))
        found = await _remove(caller, found, lambda tx, root: tx.removal.is_idle(root, before))
        await journal.write(_rooms(caller), lambda tx: tx.rooms.delete_posts(caller.app, before))
        await journal.write("meters", lambda tx: tx.meters.drop_ended(caller.app))
        await _scrub(caller, passages=False)
    return list(map(_erased, found))


async def _erase_trees(
    caller: Caller, roots: Sequence[SessionRow], pruned: Set[str] = frozenset()
) -> None:
    """They are closed first, so that their programs end and nothing more can be dispatched.

    Their workspaces go before their rows, so that an erasure that is killed can be repeated.
    """

    def close(tx: Transaction, root: SessionRow) -> None:
        lifecycle.close(tx, root, f"{caller.name} erased it.")

    await asyncio.gather(*(end_work(caller, root, close) for root in roots))
    sessions = (await _users_by_session(caller, roots)).keys() | pruned
    await leftovers.erase_workspaces(sessions, os.environ.get("PATH", os.defpath))
    await _remove(caller, roots, lambda tx, root: True)


async def _users_by_session(
    caller: Caller, roots: Sequence[SessionRow]
) -> dict[str, tuple[str, str]]:
    """The app and user of every session in these trees."""
    return await caller.read(
        lambda tx: {
            session: (root.app, root.user_id or "")
            for root in roots
            for session in tx.removal.sessions_of(root.id)
        }
    )


async def _remove(
    caller: Caller,
    roots: Sequence[SessionRow],
    may_go: Callable[[Transaction, SessionRow], bool],
) -> list[SessionRow]:
    def remove(root: SessionRow, tx: Transaction) -> Leftovers | None:
        return tx.removal.remove_tree(root.id) if may_go(tx, root) else None

    journal = caller.host.journal
    left = await asyncio.gather(*(journal.write(root.id, partial(remove, root)) for root in roots))
    sessions = {id for each in left if each for id in each.sessions}
    conversations = {id for each in left if each for id in each.conversations}
    await asyncio.to_thread(leftovers.erase_files, sessions, conversations)
    return [root for root, removed in zip(roots, left, strict=True) if removed]


async def _scrub(caller: Caller, *, passages: bool) -> None:
    journal = caller.host.journal
    await journal.write("erasing", lambda tx: tx.removal.announce(passages=passages))
    while not await journal.write("blobs", lambda tx: tx.blobs.drop_unheld()):
        await asyncio.sleep(0.01)
    await journal.scrub()


def _forget_memories(collection: CollectionId, tx: Transaction) -> None:
    for source in tx.passages.sources(collection):
        tx.passages.remove(collection, source.name)


def _rooms(caller: Caller) -> str:
    return f"rooms of {caller.app}"


def _erased(root: SessionRow) -> ErasedTree:
    return ErasedTree(root.id, root.target, root.title)
