"""Files that are read and written without leaving one folder, by `..` or by a link."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from retinue import settings
from retinue.errors import Refused
from retinue.workspace.boundary import resolved, within

MAX_FILE_BYTES = 20 * 2**20

_CACHES = (".git", "__pycache__", ".mypy_cache", ".ruff_cache")
_INSTALLED = ("node_modules", ".venv")
DRAFT_PREFIX = ".retinue-draft-"
"""Of a file that is being written. A crash leaves it behind."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Folder:
    def __init__(self, root: str, called: str = "the workspace") -> None:
        self.root, self._called = resolved(root), called
        home = resolved(settings.home())
        self._hidden = home if within(home, self.root) else None
        self.is_hidden: Callable[[str], bool] = lambda _: False
        """Which files a search leaves out."""

    def locate(self, path: str) -> str:
        """Where a path leads, with every link followed."""
        if "\0" in path:
            raise Refused("a path cannot hold a null character.")
        found = os.path.realpath(os.path.join(self.root, path))
        if not within(found, self.root) or (self._hidden and within(found, self._hidden)):
            raise Refused(f"{path} is outside {self._called}.")
        return found

    @contextmanager
    def open(self, path: str) -> Iterator[io.BufferedReader]:
        with self._parent(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise Refused(f"{path} is not a plain file.")
            with open(descriptor, "rb") as stream:
                yield stream

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            if len(content := stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise Refused(f"{path} is larger than the limit of 20 MB.")
            return content

    def write(self, path: str, content: bytes) -> None:
        """Whole or not at all, and on disk before it returns."""
        if ".git" in os.path.relpath(self.locate(path), self.root).lower().split(os.sep):
            raise Refused(f"{path} is git's own, and changing it could run a program.")
        with self._parent(path, create=True) as (folder, name):
            draft = f"{DRAFT_PREFIX}{os.urandom(6).hex()}"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with open(os.open(draft, flags, 0o666, dir_fd=folder), "wb") as stream:
                    with suppress(FileNotFoundError):
                        _take_over(stream.fileno(), folder, name, path)
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream.fileno())
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                os.fsync(folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def files(self, path: str = ".", passed_over: list[str] | None = None) -> Iterator[str]:
        """The plain files at or below a path, from the root, without links or tools' caches.

        Folders of installed packages, and those that cannot be read, are added to `passed_over`.
        """
        if not os.path.exists(start := self.locate(path)):
            raise Refused(f"{path}: No such file or directory.")
        pending, skip = [start], len(self.root.rstrip(os.sep)) + 1
        passed_over = [] if passed_over is None else passed_over
        if os.path.isfile(start):
            yield pending.pop()[skip:]
        while pending:
            folder = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError:
                passed_over.append(folder[skip:])
                continue
            yield from (e.path[skip:] for e in entries if e.is_file(follow_symlinks=False))
            for entry in reversed(entries):
                if not entry.is_dir(follow_symlinks=False) or entry.path == self._hidden:
                    continue
                if entry.name in _INSTALLED:
                    passed_over.append(entry.path[skip:])
                elif entry.name not in _CACHES:
                    pending.append(entry.path)

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Open each folder on the way, so that a link made after `locate` is not followed."""
        *steps, name = os.path.relpath(self.locate(path), self.root).split(os.sep)
        opened: list[int] = []
        try:
            opened.append(os.open(self.root, _FOLDER))
            for step in steps:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=opened[-1])
                opened.append(os.open(step, _FOLDER, dir_fd=opened[-1]))
            yield opened[-1], name
        except OSError as error:
            raise Refused(f"{path}: {error.strerror}.") from None
        finally:
            for descriptor in opened:
                os.close(descriptor)


def _take_over(draft: int, folder: int, name: str, path: str) -> None:
    """Give a draft the owner, mode and attributes of the file that it is to replace."""
    old = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status, drafted = os.fstat(old), os.fstat(draft)
        if not stat.S_ISREG(status.st_mode):
            raise Refused(f"{path} is not a plain file.")
        if status.st_nlink > 1:
            raise Refused(
                f"{path} has {status.st_nlink} hard links, so a change would either part it from "
                "the others or change files elsewhere. Nothing was changed."
            )
        if (status.st_uid, status.st_gid) != (drafted.st_uid, drafted.st_gid):
            try:
                os.fchown(draft, status.st_uid, status.st_gid)
            except PermissionError:
                raise Refused(f"{path} has another owner, whom a change would not keep.") from None
        os.fchmod(draft, status.st_mode & 0o777)
        if sys.platform == "linux":
            with suppress(OSError):  # the file system has none
                for attribute in os.listxattr(old):
                    if attribute.startswith(("user.", "system.posix_acl")):
                        os.setxattr(draft, attribute, os.getxattr(old, attribute))
    finally:
        os.close(old)
