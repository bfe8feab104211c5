"""Git: clones, the sources of skills and plugins, and worktrees."""

import hashlib
import os
import re
import tempfile
from asyncio.subprocess import DEVNULL
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from retinue import settings
from retinue.core.events import Checkout
from retinue.workspace.boundary import Boundary, SetupError, resolved, within
from retinue.workspace.processes import start_process
from retinue.workspace.vaults import Keyring

SUMMARY_FILES = 40

_REMOTE = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_GITHUB_TREE = re.compile(r"(https://github\.com/[^/]+/[^/]+)/(?:tree|blob)/([^/]+)/?(.*)")
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false")


@dataclass(frozen=True)
class Source:
    """Written `URL`, `URL#ref` or `URL#ref:folder`."""

    url: str
    ref: str = ""
    path: str = ""

    @classmethod
    def parse(cls, text: str, folder: str | None = None) -> "Source":
        if tree := _GITHUB_TREE.fullmatch(text):
            return cls(*tree.groups())
        url, _, fragment = text.partition("#")
        ref, _, path = fragment.partition(":")
        if ref.startswith("-"):
            raise SetupError(f'"{ref}" is not a branch, tag or commit.')
        return cls(url if is_remote(url) else resolved(url, folder), ref, path)


def is_remote(text: str) -> bool:
    return bool(_REMOTE.match(text))


async def git(boundary: Boundary, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """Run it inside the boundary, since whoever works there may have changed its settings."""
    argv = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    env = {"GIT_TERMINAL_PROMPT": "0", **(env or {})}
    async with start_process(argv, boundary, stdin=DEVNULL, env=env) as process:
        output, complaint = await process.communicate()
    if process.returncode:
        raise SetupError(" ".join(complaint.decode(errors="replace").split())[-1000:])
    return os.fsdecode(output).rstrip("\n")


async def clone(source: Source, target: str, keyring: Keyring, *, shallow: bool = False) -> str:
    """Clone unless that was done, and give the source's folder. A clone appears whole."""
    if not os.path.isdir(target):
        os.makedirs(parent := os.path.dirname(target), mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            draft = os.path.join(scratch, "clone")
            options = ["--no-hardlinks", *(["--depth=1"] if shallow and not source.ref else [])]
            try:
                env = _credentials(source.url, keyring)
                await git(
                    Boundary(scratch), "clone", "-q", *options, "--", source.url, draft, env=env
                )
                if source.ref:
                    await git(Boundary(draft), "checkout", "-q", source.ref, "--")
            except SetupError as error:
                raise SetupError(f"cannot clone {source.url}: {error}") from None
            try:
                os.rename(draft, target)
            except OSError:
                if not os.path.isdir(target):  # else another session was quicker
                    raise
    found = resolved(source.path.strip("/"), target)
    if not within(found, resolved(target)) or not os.path.exists(found):
        raise SetupError(f'{source.url} has no "{source.path}".')
    return found


async def fetch(text: str, keyring: Keyring) -> str:
    """The folder of a skill's or plugin's git URL. It is cloned once, for all sessions."""
    source = Source.parse(text)
    access = sorted(keyring.headers_for(source.url).items()) if "://" in source.url else []
    name = hashlib.sha256(repr((source.url, source.ref, access)).encode()).hexdigest()[:24]
    return await clone(
        source, os.path.join(settings.home(), "sources", name), keyring, shallow=True
    )


def _credentials(url: str, keyring: Keyring) -> dict[str, str]:
    env = {name: os.environ[name] for name in ("SSH_AUTH_SOCK",) if name in os.environ}
    headers = keyring.headers_for(url) if url.startswith("http") else {}
    chosen = [("http.extraHeader", f"{name}: {value}") for name, value in headers.items()]
    chosen += [("http.followRedirects", "false")] if headers else []
    for position, (key, value) in enumerate(chosen):
        env |= {f"GIT_CONFIG_KEY_{position}": key, f"GIT_CONFIG_VALUE_{position}": value}
    return env | {"GIT_CONFIG_COUNT": str(len(chosen))}


class Worktree(Checkout):
    """What git can do with a checkout."""

    @classmethod
    async def plan(cls, origin: Boundary, folder: str, branch: str) -> "Worktree":
        wanted = ("--path-format=absolute", "--git-common-dir", "HEAD", "--show-prefix")
        try:
            git_folder, base, prefix, *_ = f"{await git(origin, 'rev-parse', *wanted)}\n".split(
                "\n"
            )
        except SetupError as error:
            raise SetupError(
                f"isolation: worktree needs a git repository with a commit in {origin.workspace}. "
                f"{error}"
            ) from None
        git_folder = resolved(git_folder)
        shown = (origin.workspace, *origin.writable)
        if origin.sandbox and not any(within(git_folder, resolved(each)) for each in shown):
            raise SetupError(f"the repository of {origin.workspace} is outside the sandbox.")
        return cls(origin.workspace, git_folder, base, prefix, folder, branch)

    @property
    def workspace(self) -> str:
        return os.path.normpath(os.path.join(self.folder, self.prefix))

    async def check_out(self, boundary: Boundary) -> None:
        """Also after a crash part of the way, or a clean-up. A checkout in use is left alone."""
        if os.path.exists(self._ready) and os.path.isdir(self.folder):
            return
        os.makedirs(os.path.dirname(self.folder), mode=0o700, exist_ok=True)
        outside = self._at(self.origin, boundary)
        if os.path.lexists(self.folder):
            os.rename(self.folder, f"{self.folder}-unfinished-{os.urandom(4).hex()}")
        with suppress(SetupError):  # so that git forgets it
            await git(outside, "worktree", "remove", "--force", "--force", self.folder)
        exists = await git(outside, "branch", "--list", self.branch)
        start = (self.branch,) if exists else ("-b", self.branch, self.base)
        await git(outside, "worktree", "add", "-q", self.folder, *start)
        os.makedirs(self.workspace, exist_ok=True)
        with open(self._ready, "w"):
            pass

    async def commit(self, boundary: Boundary, message: str) -> str:
        """Commit what is not, and say where the changes are. Empty if there are none."""
        inside = self._at(self.folder, boundary)
        if await git(inside, "status", "--porcelain"):
            author = ("-c", "user.name=Retinue", "-c", "user.email=retinue@localhost")
            await git(inside, "add", "--all")
            if await git(inside, "diff", "--cached", "--name-only"):
                await git(inside, *author, "commit", "-q", "-m", message)
        shape = ("--stat=120", f"--stat-count={SUMMARY_FILES}", "--no-color")
        if not (
            diff := await git(
                inside, "-c", "core.quotePath=false", "diff", *shape, self.base, "HEAD"
            )
        ):
            return ""
        branch = await git(inside, "branch", "--show-current")
        where = f"branch {branch}" if branch else f"commit {await git(inside, 'rev-parse', 'HEAD')}"
        return f"Changes are on {where}, checked out in {self.folder}:\n{diff}"

    async def remove_if_untouched(self, boundary: Boundary) -> None:
        """Any commit or file of its own keeps it, even a file that git ignores."""
        inside, outside = self._at(self.folder, boundary), self._at(self.origin, boundary)
        tips = await git(inside, "rev-parse", "HEAD", self.branch)
        files = await git(inside, "status", "--porcelain", "--ignored", "--untracked-files=normal")
        if set(tips.split()) == {self.base} and not files:
            await git(outside, "worktree", "remove", self.folder)
            os.remove(self._ready)
            await git(outside, "update-ref", "-d", f"refs/heads/{self.branch}", self.base)
            with suppress(OSError):
                os.rmdir(os.path.dirname(self.folder))

    @property
    def _ready(self) -> str:
        return f"{os.path.dirname(self.folder)}.ready"  # where no sandbox can change it

    def _at(self, workspace: str, boundary: Boundary) -> Boundary:
        writable = (self.git_folder, os.path.dirname(self.folder))
        network = () if boundary.confined else None
        return replace(boundary, workspace=workspace, writable=writable, network=network)
