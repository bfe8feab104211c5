"""Where the daemon is, and which installation it runs. Every thin command imports this."""

import os
import sys
from zlib import crc32

from retinue import settings

PATH = "/api/v1/operations/"
BUILD_HEADER = "Retinue-Build"
RETRY_CODES = ("DAEMON_REPLACED", "SERVER_STOPPING")


def daemon_file(suffix: str) -> str:
    """The daemon's `sock`, `lock` or `log`. Each store has a daemon of its own."""
    url = os.environ.get("RETINUE_DATABASE_URL") and database_url()
    store = f"-{crc32(os.fsencode(url)):08x}" if url else ""
    return os.path.join(settings.home(), f"daemon{store}.{suffix}")


def database_url() -> str:
    """The store's address, as it would be written from any folder."""
    scheme, _, path = (url := settings.database_url()).partition(":///")
    return f"sqlite:///{os.path.abspath(os.path.expanduser(path))}" if scheme == "sqlite" else url


def build() -> str:
    """Differs in another Python environment, and after an upgrade, which writes the files anew."""
    status = os.stat(__file__)
    return f"{status.st_ino}-{status.st_mtime_ns}-{crc32(os.fsencode(sys.prefix))}"


class ShortPath:
    """`with` gives a name for a socket's path that fits in the 100 bytes that one may have."""

    def __init__(self, path: str) -> None:
        self._path, self._link = path, ""
        self._descriptor = -1

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) < 100:
            return self._path
        folder, name = os.path.split(os.path.abspath(self._path))
        if os.path.isdir("/proc/self/fd"):
            self._descriptor = os.open(folder, os.O_RDONLY)
            return f"/proc/self/fd/{self._descriptor}/{name}"
        self._link = f"/tmp/retinue-{os.urandom(8).hex()}"
        os.symlink(folder, self._link)
        return f"{self._link}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._link:
            os.unlink(self._link)
