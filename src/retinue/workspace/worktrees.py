"""A session's git worktree: making it, committing in it, and removing it.

Beside its folder are two files that no sandbox can change. `NAME.json` says whose it is, for as
long as any of it exists. `NAME.ready` exists while it is whole, and lists what preparing it added.
"""

import json
import os
import shutil
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import msgspec

from retinue.core.events import Checkout
from retinue.core.values import Value
from retinue.definitions.agents import WorktreeSettings
from retinue.threads import in_thread
from retinue.workspace import preparing
from retinue.workspace.boundary import Boundary, SetupError, resolved, within
from retinue.workspace.checkouts import GitFolder, listed, locked, short_hash, workspaces_folder
from retinue.workspace.folders import DRAFT_PREFIX


class Record(Value):
    """All that is needed to work with a worktree, also when its session has been pruned."""

    app: str
    session: str
    checkout: Checkout
    sandbox: bool = False
    network: tuple[str, ...] | None = None
    readable: tuple[str, ...] = ()


class Prepared(msgspec.Struct):
    copied: list[str] = []
    made: list[str] = []
    """Untracked and ignored files that were there before the session began."""
    finished: str = ""
    """The last commit, and the tree of finished work on it that lacks only a commit message."""


async def plan(origin: GitFolder, folder: str, branch: str, wanted: WorktreeSettings) -> Checkout:
    asked = ("--path-format=absolute", "--git-common-dir", "HEAD", "--show-prefix")
    try:
        git_folder, head, prefix, *_ = f"{await origin.git('rev-parse', *asked)}\n".split("\n")
    except SetupError as error:
        raise SetupError(
            f"a worktree needs a git repository with a commit in {origin.folder}. {error}"
        ) from None
    git_folder, boundary = resolved(git_folder), origin.boundary
    shown = (boundary.workspace, *boundary.writable)
    if boundary.sandbox and not any(within(git_folder, resolved(each)) for each in shown):
        raise SetupError(f"the repository of {origin.folder} is outside the sandbox.")
    checkout = Checkout(origin.folder, git_folder, head, prefix, folder, branch)
    checkout.copy, checkout.setup = tuple(wanted.copy_files), wanted.setup or ""
    checkout.into = await origin.git("branch", "--show-current")
    checkout.hooks = await _hooks(origin, checkout)
    if wanted.base:
        if not (base := await origin.commit_of(wanted.base)):
            raise SetupError(f'{origin.folder} has no branch, tag or commit "{wanted.base}".')
        checkout.base = base
        if await origin.commit_of(f"refs/heads/{wanted.base}"):
            checkout.into = wanted.base
    if checkout.base == head:
        status = await origin.names("status", "--porcelain", "-z", "--no-renames")
        names = [entry[3:] for entry in status]
        checkout.left_out = listed(
            [n for n in names if n.removeprefix(prefix) not in checkout.copy]
        )
    return checkout


async def _hooks(origin: GitFolder, checkout: Checkout) -> str:
    """A relative folder is the user's own, since a worktree may lack it or change it."""
    chosen = await _hooks_setting(origin)
    if not chosen and origin.boundary.sandbox:  # which hides the user's own settings
        chosen = await _hooks_setting(GitFolder(Boundary(os.sep), origin.path))
    elif chosen and origin.boundary.sandbox:
        main = _main_checkout(checkout)
        if chosen != os.devnull and not within(resolved(chosen, main), main):
            raise SetupError(f"the repository's hooks, in {chosen}, are outside the sandbox.")
    return resolved(chosen, _main_checkout(checkout)) if chosen else ""


async def _hooks_setting(place: GitFolder) -> str:
    *theirs, _ours = await place.names("config", "-z", "--path", "--get-all", "core.hooksPath")
    return theirs[-1] if theirs else ""


def _main_checkout(checkout: Checkout) -> str:
    parent, name = os.path.split(checkout.git_folder)
    return parent if name == ".git" else preparing.top_of(checkout)


def records() -> dict[str, Record | None]:
    """Of every worktree in the home, by its name. Those of release 0.1.0 have none."""
    folder = Path(workspaces_folder())
    found: dict[str, Record | None] = {file.stem: None for file in folder.glob("*.ready")}
    for file in folder.glob("*.json"):
        with suppress(FileNotFoundError):
            found[file.stem] = msgspec.json.decode(file.read_bytes(), type=Record)
    return found


class Worktree:
    def __init__(self, record: Record, path: str) -> None:
        """`path` is the PATH for hooks, the set-up command and checks."""
        self.record, self.checkout, self._path = record, record.checkout, path
        self.folder, self.branch = self.checkout.folder, self.checkout.branch
        self.hooks = self.checkout.hooks or os.path.join(self.checkout.git_folder, "hooks")
        self.inside = self.checkout_in(self.folder)
        self.repository = self.inside.at(self.checkout.git_folder)
        """For commands that need no checkout."""
        self._own = os.path.dirname(self.folder)
        self._ready, self._record = Path(f"{self._own}.ready"), Path(f"{self._own}.json")

    def checkout_in(self, folder: str) -> GitFolder:
        """This or another checkout of its repository, within the session's boundary."""
        record, main = self.record, _main_checkout(self.checkout)
        hooks = self.hooks
        if within(hooks, main):  # they call scripts beside them, as husky's do
            hooks = os.path.join(main, os.path.relpath(hooks, main).split(os.sep)[0])
        shown = [hooks] if os.path.isdir(hooks) and resolved(hooks) == hooks else []
        writable = (self.checkout.git_folder, os.path.dirname(folder))
        boundary = Boundary(
            folder, record.sandbox, record.network, (*record.readable, *shown), writable
        )
        return GitFolder(boundary, self._path)

    def changing_worktrees(self) -> AbstractAsyncContextManager[int]:
        """Git fails when it lists a worktree that another command is adding or removing."""
        return locked(f"worktrees-{short_hash(self.checkout.git_folder)}")

    @property
    def is_ready(self) -> bool:
        return self._ready.exists() and os.path.isdir(self.folder)

    @property
    def prepared(self) -> Prepared:
        text = self._ready.read_text() if self._ready.exists() else ""
        return Prepared(**json.loads(text or "{}"))

    async def mark_finished(self, tree: str) -> None:
        marked = msgspec.structs.replace(self.prepared, finished=f"{await self.tip()} {tree}")
        _write(self._ready, json.dumps(msgspec.to_builtins(marked)).encode())

    async def finished_tree(self) -> str | None:
        """What was marked, unless the worktree has changed since."""
        tip, _, tree = self.prepared.finished.partition(" ")
        if not tree or tip != await self.tip():
            return None
        changed = [name for _, name in await self.uncommitted()]
        return tree if await self.snapshot(changed) == tree else None

    async def tip(self) -> str | None:
        """Its last commit, on whichever branch the session left it. None once it is all gone."""
        if not os.path.isdir(self.checkout.git_folder):
            return None
        if self.is_ready:
            return await self.inside.commit_of("HEAD")
        return await self.repository.commit_of(f"refs/heads/{self.branch}")

    async def target(self) -> str:
        """The branch that its work is meant for. Empty if there is none."""
        if self.checkout.into or not os.path.isdir(self.checkout.origin):
            return self.checkout.into
        return await self.inside.at(self.checkout.origin).ask("branch", "--show-current") or ""

    async def check_out(self) -> list[str]:
        """Also after a crash part of the way. One in use is left alone. Gives warnings."""
        if self.is_ready:
            return []
        os.makedirs(self._own, mode=0o700, exist_ok=True)
        _write(self._record, msgspec.json.encode(self.record))
        self._ready.unlink(missing_ok=True)
        async with self.changing_worktrees():
            if os.path.lexists(self.folder):  # someone may have worked in it all the same
                os.rename(self.folder, f"{self.folder}-unfinished-{os.urandom(4).hex()}")
            await self.forget_checkout(self.folder)
            exists = await self.repository.commit_of(f"refs/heads/{self.branch}")
            start = (
                (self.branch,) if exists else ("--no-track", "-b", self.branch, self.checkout.base)
            )
            await self.repository.git("worktree", "add", "-q", self.folder, *start)
        copied, warnings = await preparing.prepare(self.inside, self.checkout)
        made = [name for state, name in await self._status() if state in ("??", "!!")]
        _write(self._ready, json.dumps({"copied": copied, "made": made}).encode())
        return warnings

    async def unlock(self) -> None:
        """After a crash. A git that lost power, or its sandbox, has left its lock files."""
        locks = [Path(self.checkout.git_folder, "refs/heads", f"{self.branch}.lock")]
        if self.is_ready and (own := await self.inside.ask("rev-parse", "--absolute-git-dir")):
            locks += [Path(own, "index.lock"), Path(own, "HEAD.lock")]
        for lock in locks:
            if within(resolved(str(lock)), self.checkout.git_folder):
                lock.unlink(missing_ok=True)

    async def uncommitted(self, *, ignored: bool = False) -> list[tuple[str, str]]:
        """Each changed file with git's two letters, without what preparing the worktree added."""
        if not self.is_ready:
            return []
        made = set(self.prepared.made)
        return [
            (state, name.rstrip("/"))
            for state, name in await self._status()
            if not (state in ("??", "!!") and name in made) and (ignored or state != "!!")
        ]

    def nested_repositories(self, untracked: list[str]) -> list[str]:
        """Git lists an untracked repository, such as a clone, in place of its files."""
        folders = ((name, os.path.join(self.folder, name)) for name in untracked)
        return [
            name
            for name, folder in folders
            if not os.path.islink(folder) and preparing.is_populated(folder)
        ]

    async def snapshot(self, changed: list[str]) -> str:
        """The tree that committing these files would give. The session's index is not touched."""
        index = os.path.join(self._own, f"index-{os.urandom(4).hex()}")
        try:
            await self.inside.git("read-tree", "HEAD", index=index)
            await self.stage(changed, index)
            return await self.inside.git("write-tree", index=index)
        finally:
            Path(index).unlink(missing_ok=True)

    async def stage(self, names: list[str], index: str | None = None) -> None:
        if names:
            update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self.inside.git(*update, input="\0".join([*names, ""]), index=index)

    async def start_of(self, tip: str) -> str:
        """The commit that its own changes start from, also after it has merged its target."""
        base, target = self.checkout.base, await self.target()
        shared = target and await self.repository.ask("merge-base", f"refs/heads/{target}", tip)
        return shared if shared and not await self.repository.contains(base, shared) else base

    async def remove(self, *, keep_branch: bool = False) -> None:
        """Whatever is in it. Call it while `changing_worktrees`. It can be done again."""
        self._ready.unlink(missing_ok=True)
        if os.path.isdir(self.checkout.git_folder):
            await self.forget_checkout(self.folder)
            if not keep_branch:  # git refuses if someone has it checked out
                await self.repository.ask("branch", "-q", "-D", self.branch)
        shutil.rmtree(self._own, ignore_errors=True)
        self._record.unlink(missing_ok=True)

    async def forget_checkout(self, folder: str) -> None:
        await in_thread(lambda: shutil.rmtree(folder, ignore_errors=True))
        repository = self.checkout_in(folder).at(self.checkout.git_folder)
        await repository.ask("worktree", "remove", "--force", "--force", folder)

    async def _status(self) -> list[tuple[str, str]]:
        options = (
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=none",
        )
        entries = await self.inside.names("status", "--porcelain", "-z", *options)
        found = ((entry[:2], entry[3:]) for entry in entries)
        return [each for each in found if not os.path.basename(each[1]).startswith(DRAFT_PREFIX)]


def _write(file: Path, content: bytes) -> None:
    draft = file.with_name(f"{file.name}-draft")
    draft.write_bytes(content)
    draft.replace(file)
