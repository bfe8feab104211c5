"""Removing what erased sessions left in the home besides the store."""

import os
import re
import shutil
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from retinue import settings
from retinue.journal import codex_stores


def erase_files(sessions: Set[str], conversations: Set[str], *, workspaces: bool) -> None:
    """`conversations` are the ids under which coding agents keep their own transcripts."""
    home = Path(settings.home())
    for kind in ("homes", "workspaces") if workspaces else ("homes",):
        for folder in home.glob(f"{kind}/*"):
            if re.split("[-.]", folder.name)[0] in sessions:
                _remove(folder)
    for log in home.glob("daemon*.log") if sessions else ():  # an error in it may quote anything
        with suppress(FileNotFoundError):
            os.truncate(log, 0)
    if conversations:
        _erase_from_accounts(home / "accounts", set(conversations))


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
