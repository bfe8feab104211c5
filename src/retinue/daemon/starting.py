"""Starting the daemon. Of several commands that race to, the one that gets the lock does."""

import fcntl
import os
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from retinue import settings
from retinue.errors import StoreError
from retinue.sockets import address

MAX_LOG_BYTES = 2**20

_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "NODE_EXTRA_CA_CERTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    "LD_LIBRARY_PATH",
)
_INHERITED_PREFIXES = ("RETINUE_", "PYTHON", "LC_", "XDG_", "SSL_CERT_", "OTEL_", "HF_", "PG")
_PER_COMMAND = ("RETINUE_MODEL", "RETINUE_APP", "RETINUE_TOKEN", "RETINUE_DISPATCH_")


class Project(NamedTuple):
    """What a process must be started with to run users' Python code as their command would."""

    key: str
    python: str
    folder: str
    environ: dict[str, str]


def file_of(suffix: str, key: str = "") -> str:
    """The `sock` or `lock` of the daemon, or of the process of the project with this key."""
    return address.daemon_file(f"{key}.{suffix}" if key else suffix)


def start_daemon(project: Project | None = None) -> None:
    """Afterwards its socket takes connections, or another command is about to see to that."""
    key = project.key if project else ""
    path = file_of("sock", key)
    try:
        os.makedirs(settings.home(), 0o700, exist_ok=True)
        with open(file_of("lock", key), "w", opener=_private) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
                return
            if not os.fstat(lock.fileno()).st_nlink:  # its last holder has just removed it
                return
            with suppress(FileNotFoundError):
                os.unlink(path)
            with socket.socket(socket.AF_UNIX) as listener, address.ShortPath(path) as short:
                listener.bind(short)
                os.chmod(path, 0o600)
                listener.listen(socket.SOMAXCONN)
                _spawn(
                    project or Project("", sys.executable, "/", _environment()),
                    listener.fileno(),
                    lock.fileno(),
                )
    except OSError as error:
        raise StoreError(
            f"cannot start the daemon in {settings.home()}: {error.strerror or error}. "
            "Set RETINUE_HOME to a folder that you can write to."
        ) from None


def last_words() -> str:
    """Why the daemon ended, as far as its log says."""
    path = address.daemon_file("log")
    with suppress(OSError, IndexError), open(path, errors="replace") as log:
        return f"{log.read().splitlines()[-1]} Its log is {path}"
    return f"its log, {path}, is empty."


def _spawn(project: Project, *descriptors: int) -> None:
    import subprocess

    path = address.daemon_file("log")
    full = os.path.exists(path) and os.path.getsize(path) > MAX_LOG_BYTES
    with open(path, "w" if full else "a", opener=_private) as log:
        subprocess.Popen(
            [
                project.python,
                "-P",
                "-m",
                "retinue.daemon.process",
                project.key,
                *map(str, descriptors),
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=project.folder,
            env=project.environ,
            pass_fds=descriptors,
            start_new_session=True,
        )


def _environment() -> dict[str, str]:
    """It serves every later command too, so it gets none of this one's keys or choices."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if (name in _INHERITED or name.startswith(_INHERITED_PREFIXES))
        and not name.startswith(_PER_COMMAND)
    }
    if environ.get("RETINUE_DATABASE_URL"):
        environ["RETINUE_DATABASE_URL"] = address.database_url()
    if search := environ.get("PYTHONPATH"):
        environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
    return environ | {"RETINUE_HOME": settings.home()}


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
