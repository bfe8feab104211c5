"""A boundary as bubblewrap's arguments."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache

from retinue import settings
from retinue.workspace.boundary import Boundary, SetupError, resolved, within

HOME = "/tmp/home"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-"),
    *("/etc/ssh", "/etc/ssl/private", "/etc/environment"),
)
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")


def check_programs(boundary: Boundary) -> None:
    if boundary.confined:
        _probe(_program("bwrap", "a sandbox or a network policy", "bubblewrap"))
    if boundary.network:
        proxy_program()


def check(boundary: Boundary) -> None:
    """Raise `SetupError` unless this machine can enforce the boundary."""
    check_programs(boundary)
    if boundary.sandbox:
        for folder in (boundary.workspace, *boundary.readable):
            for hidden in (resolved("~"), resolved(settings.home())):
                if folder == hidden != os.sep or folder == os.sep:
                    raise SetupError(
                        f"a sandbox hides {hidden}, so it cannot be given {folder}. "
                        "Choose a folder inside it, or another one."
                    )


def proxy_program() -> str:
    return _program("tinyproxy", "a list of allowed hosts", "tinyproxy-bin")


def command(boundary: Boundary, cwd: str) -> list[str]:
    """What to put before a program's arguments."""
    check(boundary)
    argv = [_program("bwrap", "a sandbox", "bubblewrap"), *_ISOLATION]
    if boundary.network is None:
        argv.append("--share-net")
    if not boundary.sandbox:
        return [*argv, "--dev-bind", "/", "/", "--proc", "/proc", "--chdir", cwd, "--"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--dir", HOME]
    # The deeper of two mounts wins, so a workspace shows through the hidden home that holds it.
    for mount in sorted(_mounts(boundary), key=lambda mount: len(mount[-1])):
        argv += mount
    return [*argv, "--chdir", cwd, "--"]


def _mounts(boundary: Boundary) -> Iterator[tuple[str, ...]]:
    hidden = _existing(map(resolved, ("~", settings.home(), *_store_files(), *_SYSTEM_SECRETS)))
    system = _existing(_SYSTEM)
    # Retinue's own installation is shown so that its command works inside.
    own = (sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(settings.__file__)))
    wanted = _existing((*own, *boundary.readable, resolved("/etc/resolv.conf")))
    writable = _existing((boundary.workspace, *boundary.writable))
    readable = [path for path in wanted if resolved(path) not in hidden and path not in writable]
    links = [path for path in readable if os.path.islink(path)]
    for link in links:  # nothing can be mounted on one that shows already
        if any(link != each and within(link, each) for each in (*system, *readable, *writable)):
            readable.remove(link)
    for path in (*system, *readable):
        yield "--ro-bind", path, path
    for path in writable:
        yield "--bind", path, path
    for secret in hidden:
        for path in (*system, *readable, *writable):
            if secret != (real := resolved(path)) and within(secret, real):
                place = os.path.join(path, os.path.relpath(secret, real))
                yield (
                    ("--tmpfs", place)
                    if os.path.isdir(secret)
                    else ("--ro-bind", os.devnull, place)
                )


def _store_files() -> list[str]:
    scheme, _, path = settings.database_url().partition(":///")
    outside = scheme == "sqlite" and not within(resolved(path), resolved(settings.home()))
    return [path + suffix for suffix in ("", "-wal", "-shm")] if outside else []


def _existing(paths: Iterable[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if path != os.sep and os.path.exists(path)]


def _program(name: str, needed_by: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise SetupError(f"{needed_by} needs Linux and {name}. Install it: apt install {package}")


@cache
def _probe(bwrap: str) -> None:
    argv = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env={})
    if done.returncode:
        raise SetupError(f"bubblewrap cannot make a sandbox here: {done.stderr.strip()}")
