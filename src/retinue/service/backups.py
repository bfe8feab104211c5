"""Copying a home that is in use to a folder that works as one."""

import asyncio
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from retinue import settings
from retinue.core.views import BackedUp
from retinue.errors import Refused, StoreError
from retinue.journal import backups, secrets
from retinue.service import operations
from retinue.service.callers import Caller

_FOLDERS = ("accounts", "homes", "sources", "workspaces")
"""What a home holds besides its store, its key and the daemon's files."""


async def back_up(caller: Caller, request: operations.Backup) -> BackedUp:
    """The folder appears whole or not at all. It holds every app of the store."""
    caller.require("admin")
    folder, home = Path(request.folder).expanduser().resolve(), Path(settings.home()).resolve()
    if folder.is_relative_to(home):
        raise Refused(f"{folder} is inside the home that is to be copied. Choose another place.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} already holds something. Give a new or empty folder.")
    try:
        trees, live = await asyncio.to_thread(_write, caller.host.journal.url, home, folder)
    except OSError as error:
        raise StoreError(f"cannot write the backup to {folder}: {error}.") from None
    return BackedUp(str(folder), trees, live)


def _write(url: str, home: Path, folder: Path) -> tuple[int, int]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f"{folder.name}-", folder.parent) as scratch:
        draft = Path(scratch, "home")
        draft.mkdir(mode=0o700)
        counts = backups.copy_to_file(url, draft / "retinue.db")
        secrets.copy_key(draft)
        for name in _FOLDERS:
            _copy_folder(home / name, draft / name)
        os.sync()
        draft.rename(folder)
    return counts


def _copy_folder(source: Path, target: Path) -> None:
    """Running programs may remove files meanwhile, and their sockets are of no use."""
    for place, folders, files in os.walk(source):
        copy = target / Path(place).relative_to(source)
        copy.mkdir(mode=0o700)
        for path in (Path(place, name) for name in (*folders, *files)):
            with suppress(FileNotFoundError):
                if path.is_symlink() or path.is_file():
                    shutil.copy2(path, copy / path.name, follow_symlinks=False)
