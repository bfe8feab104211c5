"""Making a fresh checkout ready to work in: submodules, copied files and the set-up command."""

import glob
import os
import shutil
from collections.abc import Iterator

from retinue.core.events import Checkout
from retinue.workspace.boundary import SetupError, resolved, within
from retinue.workspace.checkouts import GitFolder
from retinue.workspace.repositories import git_command


def top_of(checkout: Checkout) -> str:
    """The root of the checkout that it came from."""
    depth = checkout.prefix.count("/")
    return os.path.normpath(os.path.join(checkout.origin, *[".."] * depth))


async def prepare(inside: GitFolder, checkout: Checkout) -> tuple[list[str], list[str]]:
    """Gives the files that were copied, and warnings. Raises `SetupError` if the set-up fails."""
    warnings = await _fill_submodules(inside, top_of(checkout), checkout.folder)
    workspace = os.path.normpath(os.path.join(inside.folder, checkout.prefix))
    os.makedirs(workspace, exist_ok=True)
    copied: list[str] = []
    for pattern in checkout.copy:
        names = list(_matching(pattern, checkout.origin))
        copied += [
            checkout.prefix + each for each in names if _copy(each, checkout.origin, workspace)
        ]
        if not names:
            warnings.append(f"There is no {pattern} in {checkout.origin} to copy.")
    if checkout.setup:
        script = ["/bin/sh", "-c", checkout.setup]
        if complaint := await inside.at(workspace).complaint(script):
            raise SetupError(f"the set-up command failed: {checkout.setup}\n{complaint}")
    return copied, warnings


async def submodules(inside: GitFolder) -> dict[str, str]:
    """Each one's name, by its path."""
    if not os.path.isfile(os.path.join(inside.folder, ".gitmodules")):
        return {}
    found = await inside.ask("config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$")
    entries = (entry.partition("\n") for entry in (found or "").split("\0") if entry)
    return {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, _, path in entries
        if within(resolved(path, inside.folder), inside.folder) and os.path.normpath(path) != "."
    }


def is_populated(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".git"))


async def _fill_submodules(inside: GitFolder, origin: str, worktree: str) -> list[str]:
    """From the user's own copy of each, which needs no network and has unpushed commits.

    A merge may also need a commit that the session made in its `worktree`.
    """
    warnings = []
    for path, name in (await submodules(inside)).items():
        source, reader = os.path.join(origin, path), inside
        options: list[str] = []
        if is_populated(source) and within(resolved(source), origin):
            options = ["-c", "protocol.file.allow=always", "-c", f"submodule.{name}.url={source}"]
            reader = inside.showing(source)
        update = git_command(
            *options, "submodule", "update", "-q", "--init", "--checkout", "--", path
        )
        below, own = inside.at(os.path.join(inside.folder, path)), os.path.join(worktree, path)
        complaint = await reader.complaint(update)
        if complaint and is_populated(below.folder) and resolved(own) == own:
            await below.showing(own).ask("fetch", "-q", own, "HEAD")
            complaint = await reader.complaint(update)
        if complaint:
            warnings.append(f"The submodule {path} is left empty: {complaint}")
        else:
            warnings += await _fill_submodules(below, source, own)
    return warnings


def _matching(pattern: str, folder: str) -> Iterator[str]:
    for name in glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True):
        path = os.path.join(folder, name)
        if os.path.islink(path) or os.path.isfile(path):
            yield os.path.normpath(name)
            continue
        for parent, _, files in os.walk(path):
            yield from (os.path.relpath(os.path.join(parent, file), folder) for file in files)


def _copy(name: str, origin: str, workspace: str) -> bool:
    """A link stays a link, and none is followed out of either folder. Tracked files stay as is."""
    source, target = os.path.join(origin, name), os.path.join(workspace, name)
    stays_inside = within(resolved(os.path.dirname(source)), resolved(origin)) and within(
        resolved(os.path.dirname(target)), workspace
    )
    if not stays_inside or ".git" in name.split(os.sep) or os.path.lexists(target):
        return False
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if not os.path.islink(source):
        shutil.copy2(source, target, follow_symlinks=False)
        return True
    link = os.path.normpath(os.path.join(os.path.dirname(source), os.readlink(source)))
    os.symlink(os.readlink(source) if within(link, origin) else link, target)
    return True
