"""Accounts of coding agents: a login home or an API key each, and what is known of its quota.

They are folders under RETINUE_HOME and not rows, because a login belongs to one machine's user.
"""

import fcntl
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from retinue import settings
from retinue.core.values import Value
from retinue.errors import Conflict, DefinitionError, Refused, suggestion

T = TypeVar("T")

ENGINES = ("claude", "codex")
DEFAULT, AUTO = "default", "auto"
"""The first is the login that the user already has."""


class Login(Value):
    home: str = ""
    api_key: str = ""
    """Sealed, or a `${VAR}`."""
    base_url: str = ""


class Window(Value):
    name: str
    used: float
    """From 0 to 1."""
    resets_at: float | None
    read_at: float

    def left(self, now: float) -> float:
        return 1 if self.resets_at and self.resets_at <= now else max(0, 1 - self.used)


@dataclass(frozen=True)
class Account:
    engine: str
    name: str

    @property
    def folder(self) -> Path:
        return _folder(self.engine) / self.name

    @property
    def login(self) -> Login:
        return self._read("login.json", Login, Login())

    @property
    def windows(self) -> list[Window]:
        return self._read("quota.json", list[Window], [])

    def left(self) -> float | None:
        """The share of its tightest window that remains, if any is known."""
        return min((window.left(time.time()) for window in self.windows), default=None)

    def observe(self, windows: Sequence[Window]) -> None:
        """A new reading. A window whose reset has passed is dropped, unless it was read again."""
        if windows:
            now = time.time()
            kept = [w for w in self.windows if (w.resets_at or 0) > now]
            self._write("quota.json", list({w.name: w for w in (*kept, *windows)}.values()))

    def users(self, kind: str) -> int:
        """How many live "job" or "interactive" sessions use it. A dead one's lock has lapsed."""
        count = 0
        for path in self.folder.glob(f"{kind}-*.lock"):
            with suppress(FileNotFoundError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    count += 1
        return count

    def _read(self, name: str, shape: type[T], missing: T) -> T:
        try:
            return msgspec.json.decode((self.folder / name).read_bytes(), type=shape)
        except FileNotFoundError:
            return missing

    def _write(self, name: str, value: object) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
            draft.write(msgspec.json.encode(value))
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self.folder / name)


def new(engine: str, name: str) -> Account:
    """An account that may be added."""
    if name in (DEFAULT, AUTO) or not re.fullmatch("[a-z][a-z0-9_-]{0,63}", name):
        raise Refused(
            f'"{name[:80]}" cannot name an account. Use lowercase letters, digits, "_" and "-", '
            f'starting with a letter, but not "{DEFAULT}" or "{AUTO}".'
        )
    if (account := Account(engine, name)) in added(engine):
        raise Conflict(
            f'{engine} has an account "{name}". To replace it, first run: '
            f"retinue auth remove {name} --engine {engine}"
        )
    return account


def add(account: Account, login: Login) -> None:
    account._write("login.json", login)


def remove(account: Account) -> None:
    """Its home stays, since that holds its sessions' conversations."""
    for name in ("login.json", "quota.json"):
        (account.folder / name).unlink(missing_ok=True)


def added(engine: str) -> list[Account]:
    files = sorted(_folder(engine).glob("*/login.json"))
    return [Account(engine, file.parent.name) for file in files]


def find(engine: str, name: str) -> Account:
    names = [DEFAULT, *(account.name for account in added(engine))]
    if name not in names:
        raise DefinitionError(
            f'{engine} has no account "{name}".{suggestion(name, [*names, AUTO])} '
            f"To add one: retinue auth add NAME --engine {engine}"
        )
    return Account(engine, name)


def best(engine: str) -> Account:
    """The most quota for each job, then the longest unused. A person's comes last."""
    accounts = added(engine) or [Account(engine, DEFAULT)]
    left = {account: account.left() for account in accounts}
    known = [share for share in left.values() if share]
    usual = sum(known) / len(known) if known else 1

    def rank(account: Account) -> tuple[bool, float, float, float]:
        share, now = left[account], time.time()
        each = (usual if share is None else share) / (account.users("job") + 1)
        reset = max((w.resets_at or 0 for w in account.windows if not w.left(now)), default=0)
        return bool(account.users("interactive")), -each, reset, account._read("used", float, 0)

    return min(accounts, key=rank)


@contextmanager
def using(engine: str, name: str | None, *, interactive: bool) -> Iterator[Account]:
    """Choose an account, and count as its user inside the block, for every process to see."""
    folder = _folder(engine)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        with (folder / ".choosing").open("w") as choosing:
            fcntl.flock(choosing, fcntl.LOCK_EX)
            account = best(engine) if name == AUTO else find(engine, name or DEFAULT)
            account.folder.mkdir(mode=0o700, exist_ok=True)
            (account.folder / "used").write_text(repr(time.time()))
            stem = f"{'interactive' if interactive else 'job'}-{os.urandom(8).hex()}"
            draft, lock = account.folder / stem, account.folder / f"{stem}.lock"
            fcntl.flock(stack.enter_context(draft.open("w")), fcntl.LOCK_EX)
            draft.rename(lock)  # so that nobody sees it unlocked
            stack.callback(lock.unlink, missing_ok=True)
        yield account


def _folder(engine: str) -> Path:
    return Path(settings.home(), "accounts", engine)
