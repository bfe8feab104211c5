"""Committing what a session left in its worktree, as a careful colleague would."""

import os

from retinue.workspace.boundary import SetupError
from retinue.workspace.checkouts import MessageRejected, listed
from retinue.workspace.worktrees import Worktree

SUMMARY_FILES = 40
_ONE_SIDED = ("DD", "AU", "UD", "UA", "DU")
"""Conflicts that leave no markers, so that only `git add` or `git rm` settles them."""


async def commit(worktree: Worktree, message: str) -> None:
    """Raises `SetupError` with the reason, and leaves the files as they are, if it must not."""
    inside = worktree.inside
    own = await inside.git("rev-parse", "--absolute-git-dir")
    if any(os.path.isdir(os.path.join(own, name)) for name in ("rebase-merge", "rebase-apply")):
        raise SetupError("a rebase is unfinished. Finish it, or abort it.")
    await _return_to_own_branch(worktree)
    is_merging = os.path.exists(os.path.join(own, "MERGE_HEAD"))
    rejected_tree = complaint = None
    for _ in range(2):  # a hook that formats files rejects the first attempt
        changed = await worktree.uncommitted()
        if nested := worktree.nested_repositories([name for s, name in changed if s == "??"]):
            raise SetupError(about_nested(nested))
        tree = await worktree.snapshot([name for _, name in changed]) if changed else "HEAD"
        await _require_resolved(worktree, changed, tree)
        if tree == rejected_tree or not (changed or is_merging):
            break
        await worktree.stage([name for state, name in changed if state[1] != " "])
        if is_merging or await inside.git("diff", "--cached", "--name-only"):
            try:
                complaint = await inside.commit(message, worktree.hooks)
            except MessageRejected:
                await worktree.mark_finished(await inside.git("write-tree"))
                raise
        if not complaint:
            break
        rejected_tree = tree
    if complaint:
        raise SetupError(f"git or one of its hooks rejected the commit:\n{complaint}")
    if changed and (left := [name for _, name in await worktree.uncommitted()]):
        raise SetupError(
            f"a submodule or a hook left changes in {listed(left)}. Commit them there."
        )


def about_nested(names: list[str]) -> str:
    return (
        f"git would keep none of the files of the repository in {listed(names)}. "
        "Delete its .git to add them, or else ignore it or make it a submodule."
    )


async def _return_to_own_branch(worktree: Worktree) -> None:
    """Another branch may be the user's, which only a merge may move. No file changes."""
    inside, own = worktree.inside, f"refs/heads/{worktree.branch}"
    current = await inside.git("branch", "--show-current")
    if current == worktree.branch:
        return
    left = await inside.commit_of(own)
    if left and left != worktree.checkout.base and not await inside.contains("HEAD", left):
        raise SetupError(
            f"it has moved to {current or 'a commit'}, which lacks its earlier commits. "
            f"Check out {worktree.branch} again."
        )
    await inside.git("update-ref", own, "HEAD")
    await inside.git("symbolic-ref", "HEAD", own)


async def summary(worktree: Worktree) -> str:
    """Of the changes that are committed or staged. Empty if there are none."""
    start = await worktree.start_of(await worktree.tip() or "HEAD")
    shape = ("--stat=120", f"--stat-count={SUMMARY_FILES}", "--no-color")
    return await worktree.inside.git("diff", *shape, "--cached", start)


async def _require_resolved(worktree: Worktree, changed: list[tuple[str, str]], tree: str) -> None:
    """A session that has only file tools resolves a conflict by editing its markers away."""
    inside = worktree.inside
    unmerged = [name for state, name in changed if state in ("UU", "AA")]
    conflicts = [name for state, name in changed if state in _ONE_SIDED]
    for name in unmerged:
        sides = (f":2:{name}", f":3:{name}")
        lines = await inside.ask("diff", "--numstat", *sides)
        conflicts += [name] if not lines or lines.startswith("-") else []  # a binary file
    start = await worktree.start_of(await worktree.tip() or "HEAD")
    conflicts += await inside.marked(await inside.commit_of("MERGE_HEAD") or start, tree)
    if conflicts:
        raise SetupError(f"a merge conflict is unresolved in {listed(sorted(set(conflicts)))}.")
