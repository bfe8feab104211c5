"""Removing what erased sessions left in the home besides the store."""

import os
import re
import shutil
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path

from retinue import settings
from retinue.journal import codex_stores
from retinue.threads import in_thread
from retinue.workspace.boundary import SetupError, within
from retinue.workspace.checkouts import short_hash, workspaces_folder
from retinue.workspace.worktrees import Worktree, records

_USER = ".user"


async def erase_workspaces(sessions: Set[str], path: str) -> None:
    """A worktree's branch stays, and git is told that it is no longer checked out.

    `path` is the PATH that git is on.
    """
    for name, record in (await in_thread(records)).items():
        # A backup's records name the worktrees of the home that it was made from.
        is_here = record and within(record.checkout.folder, workspaces_folder())
        if record and is_here and _session_of(name) in sessions:
            worktree = Worktree(record, path)
            with suppress(SetupError, OSError):  # its repository may be gone or out of reach
                async with worktree.changing_worktrees():
                    await worktree.remove(keep_branch=True)
    await in_thread(lambda: _remove_folders("workspaces", sessions))


def note_users(users: Mapping[str, tuple[str, str]]) -> None:
    """Before sessions are pruned: note the app and user of each workspace that outlasts them."""
    folder = Path(workspaces_folder())
    kept = {_session_of(each.name) for each in folder.glob("*") if each.suffix != _USER}
    for note in folder.glob(f"*{_USER}"):
        if note.stem not in kept:
            _remove(note)
    for session in kept & users.keys():
        (folder / f"{session}{_USER}").write_text(short_hash(*users[session]))


def pruned_of(app: str, user: str) -> set[str]:
    """The sessions of this user whose workspaces a prune has kept."""
    notes = Path(workspaces_folder()).glob(f"*{_USER}")
    return {note.stem for note in notes if note.read_text() == short_hash(app, user)}


def erase_files(sessions: Set[str], conversations: Set[str]) -> None:
    """`conversations` are the ids under which coding agents keep their own transcripts."""
    home = Path(settings.home())
    _remove_folders("homes", sessions)
    for log in home.glob("daemon*.log") if sessions else ():  # an error in it may quote anything
        with suppress(FileNotFoundError):
            os.truncate(log, 0)
    if conversations:
        _erase_from_accounts(home / "accounts", set(conversations))


def _remove_folders(kind: str, sessions: Set[str]) -> None:
    for folder in Path(settings.home()).glob(f"{kind}/*"):
        if _session_of(folder.name) in sessions:
            _remove(folder)


def _session_of(name: str) -> str:
    return re.split("[-.]", name)[0]


def _erase_from_accounts(accounts: Path, conversations: set[str]) -> None:
    stores = list(accounts.glob("codex/*/home/*.sqlite"))
    try:
        for store in stores:
            conversations = codex_stores.with_subagents(store, conversations)
    finally:
        for path in list(accounts.glob("**/*")):
            if any(id in path.name for id in conversations):
                _remove(path)
    for store in stores:
        codex_stores.erase_threads(store, conversations)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
