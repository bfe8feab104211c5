"""Landing a worktree's branch.

The merge, the hooks and the check run in a scratch checkout. Only then does the target branch move,
by one fast-forward, so that whatever fails or is killed before that has changed nothing.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from retinue.core.changes import MergeStatus
from retinue.workspace import preparing
from retinue.workspace.boundary import SetupError, resolved
from retinue.workspace.checkouts import GitFolder, MessageRejected, listed
from retinue.workspace.committing import about_nested
from retinue.workspace.processes import run_regardless
from retinue.workspace.repositories import git_command
from retinue.workspace.scratch import Scratch
from retinue.workspace.worktrees import Worktree

ATTEMPTS = 3
"""How often the target may move during the check before the merge gives up."""
_LINK_MODE = "160000"
_SIGN = "commit.gpgSign"
_SIGNING_VARIABLES = (
    *("SSH_AUTH_SOCK", "SSH_ASKPASS", "GNUPGHOME", "GPG_TTY"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)
"""How git's signing program finds the key's agent, and that finds the person."""


@dataclass(frozen=True, kw_only=True)
class MergeOptions:
    squash: bool = False
    verify: str | None = None
    into: str | None = None
    message: str | None = None
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables of whoever asks, for signing."""
    seen: Sequence[str] | None = None
    """The versions of the changes that were reviewed, if no others are to land."""


@dataclass
class NotMerged(Exception):
    status: MergeStatus
    detail: str
    conflicts: list[str] = field(default_factory=list)


async def land(
    worktree: Worktree, tip: str, into: str, title: str, options: MergeOptions, scratch: Scratch
) -> tuple[str, str]:
    """Gives the target's commits before and after, which are one if it had all of `tip` already.

    Raises `NotMerged`.
    """
    repository = worktree.repository
    message = options.message or (
        title if options.squash else f"Merge branch '{worktree.branch}'\n\n{title}"
    )
    lock = await scratch.lock(worktree, into)
    for _ in range(ATTEMPTS):
        before = await repository.commit_of(f"refs/heads/{into}") if into else None
        if not before:
            lacks = f'There is no branch "{into}"' if into else "It came from no branch"
            raise NotMerged("blocked", f"{lacks}. Name one with --into.")
        checkout = await scratch.checkout(worktree, before)
        after = await _merge(worktree, checkout, before, tip, message, options)
        if after == before:
            return before, after
        if await repository.commit_of(f"refs/heads/{into}") == before:
            after = await _signed(checkout, after, options.environ)
            await _keep_submodule_commits(worktree, before, after)
            await _fast_forward(worktree, into, after, lock)
            return before, after
    raise NotMerged("blocked", f"{into} moved during each of {ATTEMPTS} attempts. Merge again.")


async def bring_in(worktree: Worktree, into: str) -> list[str]:
    """Begin to merge the target into the worktree, for its session to finish. Gives conflicts."""
    inside = worktree.inside
    merge = ("merge", "-q", "--no-ff", "--no-commit", "--no-autostash", f"refs/heads/{into}")
    await inside.ask(*await inside.identity(), *merge)
    return await inside.names("diff", "-z", "--name-only", "--diff-filter=U")


async def _merge(
    worktree: Worktree,
    scratch: GitFolder,
    before: str,
    tip: str,
    message: str,
    options: MergeOptions,
) -> str:
    """It always makes a commit, so that the hooks see all that the branch brings."""
    how = ("--squash", "--ff") if options.squash else ("--no-ff", "--no-commit", "--no-squash")
    try:
        await scratch.git(*await scratch.identity(), "merge", "-q", *how, tip)
    except SetupError as error:
        conflicts = await scratch.names("diff", "-z", "--name-only", "--diff-filter=U")
        if not conflicts:
            raise NotMerged("blocked", str(error)) from None
        raise NotMerged("conflict", f"Both sides changed {listed(conflicts)}.", conflicts) from None
    tree = await scratch.git("write-tree")
    brought = await scratch.names("diff-tree", "-r", "-z", "--name-only", before, tree)
    if not brought:
        return before
    if marked := await scratch.marked(before, tree):
        raise NotMerged("conflict", f"It has conflict markers in {listed(marked)}.", marked)
    if copied := await _copied_files_in(worktree, before, tip):
        raise NotMerged("rejected", f"Its commits hold {listed(copied)}, which was only copied in.")
    if nested := await _nested_repositories_in(scratch, before, tree):
        raise NotMerged("rejected", f"As it is committed, {about_nested(nested)}")
    try:
        await preparing.prepare(scratch, worktree.checkout)
    except SetupError as error:
        raise NotMerged("failed", f"On the merged result, {error}") from None
    try:
        complaint = await scratch.commit(message, worktree.hooks)
    except MessageRejected as error:  # which is not for its session to put right
        raise NotMerged("blocked", str(error)) from None
    if complaint:
        raise NotMerged("rejected", f"Git or a hook rejected the merge:\n{complaint}")
    after = await scratch.git("rev-parse", "HEAD")
    workspace = scratch.at(os.path.normpath(os.path.join(scratch.folder, worktree.checkout.prefix)))
    if options.verify and (
        complaint := await workspace.complaint(["/bin/sh", "-c", options.verify])
    ):
        raise NotMerged("failed", f"On the merged result: {options.verify}\n{complaint}")
    return after


async def _copied_files_in(worktree: Worktree, before: str, tip: str) -> list[str]:
    """Also in a commit that a later one undid, since that is merged too."""
    if not (copied := set(worktree.prepared.copied)):
        return []
    log = ("log", "-z", "--format=", "--name-only", "--no-renames", f"{before}..{tip}")
    return sorted(copied.intersection(await worktree.repository.names(*log)))


async def _nested_repositories_in(scratch: GitFolder, before: str, tree: str) -> list[str]:
    """New links to commits that no submodule declares. Only the worktree has what they hold."""
    raw = await scratch.names("diff-tree", "-r", "-z", "--diff-filter=AT", before, tree)
    entries = zip(raw[::2], raw[1::2], strict=True)
    links = [name for modes, name in entries if modes.split()[1] == _LINK_MODE]
    declared = await preparing.submodules(scratch) if links else {}
    return [name for name in links if name not in declared]


async def _signed(scratch: GitFolder, commit: str, environ: Mapping[str, str]) -> str:
    """The same commit with the user's signature, if their git signs commits."""
    if (
        scratch.boundary.sandbox
    ):  # it hides their keys, and its session may have changed gpg.program
        return commit
    if await scratch.ask("config", "--type=bool", "--default=false", _SIGN) != "true":
        return commit
    parents, _, message = (
        await scratch.git("log", "-1", "--no-show-signature", "--format=%P%n%B", commit)
    ).partition("\n")
    arguments = [word for parent in parents.split() for word in ("-p", parent)]
    env = {name: environ[name] for name in _SIGNING_VARIABLES if name in environ}
    sign = (*await scratch.identity(), "commit-tree", "-S", *arguments, f"{commit}^{{tree}}")
    try:
        return await scratch.git(*sign, input=f"{message}\n", env=env)
    except SetupError as error:
        raise NotMerged("blocked", f"{_SIGN} is on, and git could not sign: {error}") from None


async def _keep_submodule_commits(worktree: Worktree, before: str, after: str) -> None:
    """Those that the session made exist only in its worktree, which is about to be removed."""
    paths = await preparing.submodules(worktree.inside) if worktree.is_ready else {}
    for path in paths:
        old, new = [
            await worktree.repository.ask("rev-parse", f"{c}:{path}") for c in (before, after)
        ]
        own, users = (
            os.path.join(top, path)
            for top in (worktree.folder, preparing.top_of(worktree.checkout))
        )
        if not new or old == new or not preparing.is_populated(own):
            continue
        if preparing.is_populated(users) and resolved(users) == users:
            fetch = (
                "fetch",
                "-q",
                "--no-write-fetch-head",
                own,
                f"+{new}:refs/heads/{worktree.branch}",
            )
            await worktree.inside.at(users).git(*fetch)
        elif not await worktree.inside.at(own).git("branch", "-r", "--contains", new):
            raise NotMerged(
                "blocked",
                f"Only its worktree has the commit of the submodule {path}. Push that first.",
            )


async def _fast_forward(worktree: Worktree, into: str, commit: str, lock: int) -> None:
    """Git refuses if that would touch an uncommitted file, and so does not start."""
    async with worktree.changing_worktrees():
        folder = await _checked_out_in(worktree, into)
    if folder:
        if worktree.record.sandbox and folder != preparing.top_of(worktree.checkout):
            raise NotMerged("blocked", f"{into} is checked out in {folder}, outside the sandbox.")
        place = worktree.inside.at(folder)
        move = [
            "merge",
            "-q",
            "--ff-only",
            "--no-squash",
            "--no-autostash",
            "--no-overwrite-ignore",
            commit,
        ]
    else:
        place = worktree.repository
        move = ["fetch", "-q", "--no-write-fetch-head", ".", f"{commit}:refs/heads/{into}"]
    offline = replace(place.boundary, network=()) if place.boundary.confined else place.boundary
    code, output = await run_regardless(git_command(*move), offline, {"PATH": place.path}, lock)
    if code:
        where = f" in {folder}" if folder else ""
        raise NotMerged("blocked", f"{into} cannot move{where}:\n{output.strip()}")


async def _checked_out_in(worktree: Worktree, branch: str) -> str | None:
    listing = await worktree.repository.git("worktree", "list", "--porcelain")
    for entry in listing.split("\n\n"):
        first, *rest = entry.split("\n")
        if f"branch refs/heads/{branch}" in rest:
            folder = first.removeprefix("worktree ")
            # For a submodule, git lists its own folder in place of the checkout.
            is_own = folder == worktree.checkout.git_folder
            return preparing.top_of(worktree.checkout) if is_own else folder
    return None
