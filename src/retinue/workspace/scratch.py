"""The scratch checkout in which merges are made, and the lock on the branch that they are for."""

import os
import shutil
from contextlib import AsyncExitStack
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
        self._checkout: GitFolder | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._held.aclose()

    async def lock(self, worktree: Worktree, into: str) -> int:
        """Gives its descriptor. It holds one lock at a time, so two merges cannot deadlock."""
        name = _name_for(worktree, into)
        if name != self._name:
            await self._held.aclose()
            self._lock = await self._held.enter_async_context(locked(name))
            self._held.push_async_callback(_remove, worktree, _folder_of(name))
            self._name, self._checkout = name, None
        return self._lock

    async def clear(self, worktree: Worktree, into: str) -> None:
        """For a merge that is made again after a kill, and finds nothing else left to do."""
        if os.path.lexists(os.path.dirname(_folder_of(_name_for(worktree, into)))):
            await self.lock(worktree, into)

    async def checkout(self, worktree: Worktree, commit: str) -> GitFolder:
        """With that commit's files and no others, within the session's boundary."""
        wanted = worktree.checkout_in(_folder_of(self._name))
        if wanted != self._checkout or not await _reset(wanted, commit):
            self._checkout = None
            await _make(worktree, wanted, commit)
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


def _name_for(worktree: Worktree, into: str) -> str:
    return f"merging-{short_hash(worktree.checkout.git_folder, into)}"


def _folder_of(name: str) -> str:
    return os.path.join(workspaces_folder(), name, "worktree")


async def _make(worktree: Worktree, scratch: GitFolder, commit: str) -> None:
    os.makedirs(os.path.dirname(scratch.folder), mode=0o700, exist_ok=True)
    async with worktree.changing_worktrees():
        await worktree.forget_checkout(scratch.folder)
        add = ("worktree", "add", "-q", "--detach", scratch.folder, commit)
        await scratch.at(worktree.checkout.git_folder).git(*add)


async def _remove(worktree: Worktree, folder: str) -> None:
    """The folder around it goes last, and so shows whether anything is left."""
    if os.path.lexists(own := os.path.dirname(folder)):
        async with worktree.changing_worktrees():
            await worktree.forget_checkout(folder)
        shutil.rmtree(own, ignore_errors=True)
