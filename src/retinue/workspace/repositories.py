"""Git: clones, and the sources of skills and plugins."""

import hashlib
import os
import re
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping
from dataclasses import dataclass

from retinue import settings
from retinue.workspace.boundary import Boundary, SetupError, resolved, within
from retinue.workspace.processes import start_process
from retinue.workspace.vaults import Keyring

_REMOTE = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_GITHUB_TREE = re.compile(r"(https://github\.com/[^/]+/[^/]+)/(?:tree|blob)/([^/]+)/?(.*)")
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
_BRIEF = ("rev-parse", "merge-base", "config", "diff-tree", "ls-files", "write-tree")
_BRIEF_FORMS = (("branch", "--show-current"), ("worktree", "list"))
"""Commands that, as they are used here, move nothing and run no filter, driver or hook."""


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


def git_command(*arguments: str) -> list[str]:
    """It runs no hook, unless the arguments say where they are."""
    return ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]


async def git(
    boundary: Boundary, *arguments: str, env: Mapping[str, str] | None = None, input: str = ""
) -> str:
    """Run it inside the boundary, since whoever works there may have changed its settings."""
    env = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
    stdin = PIPE if input else DEVNULL
    argv = git_command(*arguments)
    brief = arguments[0] in _BRIEF or arguments[:2] in _BRIEF_FORMS
    async with start_process(argv, boundary, stdin=stdin, env=env, brief=brief) as process:
        output, complaint = await process.communicate(os.fsencode(input) or None)
    if process.returncode:
        raise SetupError(" ".join((complaint or output).decode(errors="replace").split())[-1000:])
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
