"""A connection to SQLite, which knows the processes that use its file by the locks they hold."""

import fcntl
import re
import sqlite3
from contextlib import suppress
from pathlib import Path


class SqliteConnection(sqlite3.Connection):
    dialect = "sqlite"
    owners: Path

    def is_alive(self, owner: str) -> bool:
        """An owner holds a lock on its file, which the system drops however the process ends."""
        try:
            with open(self.owners / owner) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        (self.owners / owner).unlink(missing_ok=True)
        return False

    def other_users(self) -> list[str]:
        files = (file for file in self.owners.glob("[!.]*") if self.is_alive(file.name))
        return list(map(_holder_of, files))


def _holder_of(file: Path) -> str:
    """Linux lists who holds each lock."""
    with suppress(OSError):
        locks = Path("/proc/locks").read_text()
        if holder := re.search(rf"WRITE (\d+) \w+:\w+:{file.stat().st_ino} ", locks):
            return f"process {holder[1]}"
    return "a process on this machine"


def connect(path: Path, owners: Path) -> SqliteConnection:
    connection = sqlite3.connect(
        path,
        timeout=60,
        isolation_level=None,
        check_same_thread=False,
        factory=SqliteConnection,
        cached_statements=512,
    )
    connection.owners = owners
    return connection
