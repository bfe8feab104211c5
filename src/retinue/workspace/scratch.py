"""The scratch checkout in which merges are made, and the lock on the branch that they are for."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from retinue.workspace.boundary import SetupError
from retinue.workspace.checkouts import GitFolder, locked, short_hash, workspaces_folder
from retinue.workspace.worktrees import Worktree

_PLAIN_ENTRIES = ("H 100", "H 120")
"""As `ls-files -v -s` lists a file or link that git does not skip. A submodule is neither."""


class Scratch:
    """Merges that follow each other share one checkout, and so write only the files that differ.

    Its place depends only on the target branch, so the next merge clears what a killed one left.
    """

    def __init__(self) -> None:
        self._held = AsyncExitStack()
        self._name = ""
        self._lock = -1
        self._folder = AsyncExitStack()
        self._checkout: GitFolder | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._held.aclose()

    async def lock(self, worktree: Worktree, into: str) -> int:
        """Gives its descriptor. It holds one lock at a time, so two merges cannot deadlock."""
        name = f"merging-{short_hash(worktree.checkout.git_folder, into)}"
        if name != self._name:
            await self._held.aclose()
            self._lock = await self._held.enter_async_context(locked(name))
            self._held.push_async_exit(self._folder)
            self._name, self._checkout = name, None
        return self._lock

    async def checkout(self, worktree: Worktree, commit: str) -> GitFolder:
        """With that commit's files and no others, within the session's boundary."""
        wanted = worktree.checkout_in(os.path.join(workspaces_folder(), self._name, "worktree"))
        if wanted != self._checkout or not await _reset(wanted, commit):
            self._checkout = None
            await self._folder.aclose()
            await self._folder.enter_async_context(_fresh(worktree, wanted, commit))
            self._checkout = wanted
        return wanted


async def _reset(scratch: GitFolder, commit: str) -> bool:
    """Undo all that a merge, its hooks and its check did there. False if git might miss some."""
    try:
        if await scratch.git("rev-parse", "--show-toplevel") != scratch.folder:
            return False
        entries = await scratch.names("ls-files", "-z", "-v", "-s")
        if not all(entry.startswith(_PLAIN_ENTRIES) for entry in entries):
            return False
        await scratch.git("checkout", "-q", "--force", "--detach", commit)
        await scratch.git("clean", "-q", "-ffdx")
    except SetupError:
        return False
    return True


@asynccontextmanager
async def _fresh(worktree: Worktree, scratch: GitFolder, commit: str) -> AsyncIterator[None]:
    own = os.path.dirname(scratch.folder)
    os.makedirs(own, mode=0o700, exist_ok=True)
    try:
        async with worktree.changing_worktrees():
            await worktree.forget_checkout(scratch.folder)
            add = ("worktree", "add", "-q", "--detach", scratch.folder, commit)
            await scratch.at(worktree.checkout.git_folder).git(*add)
        yield
    finally:
        async with worktree.changing_worktrees():
            await worktree.forget_checkout(scratch.folder)
        shutil.rmtree(own, ignore_errors=True)
