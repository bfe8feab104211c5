"""One checkout of a repository, and the commands that are run in it inside a boundary."""

import asyncio
import fcntl
import hashlib
import os
import re
from asyncio.subprocess import DEVNULL, STDOUT
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from retinue import settings
from retinue.workspace.boundary import Boundary, SetupError, resolved
from retinue.workspace.processes import start_process
from retinue.workspace.repositories import git, git_command

COMMAND_SECONDS = 3600
"""For a set-up command, a hook or a check."""
OUTPUT_BYTES = 6000
"""How much of the end of what such a command prints is kept."""
_MESSAGE_HOOKS = ("prepare-commit-msg", "commit-msg")


class MessageRejected(SetupError):
    """The hooks took a commit's files, and not its message."""


@dataclass(frozen=True)
class GitFolder:
    """A folder of a repository. Its boundary's workspace is that folder."""

    boundary: Boundary
    path: str
    """The PATH of whoever the commands are run for."""

    @property
    def folder(self) -> str:
        return self.boundary.workspace

    def at(self, folder: str) -> "GitFolder":
        return replace(self, boundary=replace(self.boundary, workspace=folder))

    def showing(self, *folders: str) -> "GitFolder":
        readable = (*self.boundary.readable, *folders)
        return replace(self, boundary=replace(self.boundary, readable=readable))

    async def git(
        self,
        *arguments: str,
        input: str = "",
        index: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> str:
        env = {**(env or {}), "PATH": self.path} | ({"GIT_INDEX_FILE": index} if index else {})
        offline = replace(self.boundary, network=()) if self.boundary.confined else self.boundary
        return await git(offline, *arguments, env=env, input=input)

    async def ask(self, *arguments: str) -> str | None:
        """For a question that git answers with its exit code. None is no."""
        with suppress(SetupError):
            return await self.git(*arguments)
        return None

    async def names(self, *arguments: str) -> list[str]:
        """For a command that is given -z."""
        return [name for name in (await self.git(*arguments)).split("\0") if name]

    async def commit_of(self, name: str) -> str | None:
        return await self.ask(
            "rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}"
        )

    async def contains(self, commit: str, earlier: str) -> bool:
        return await self.ask("merge-base", "--is-ancestor", earlier, commit) is not None

    async def identity(self) -> list[str]:
        """The options that name a committer, where the user has not."""
        known = await self.ask("config", "user.email") and await self.ask("config", "user.name")
        return [] if known else ["-c", "user.name=Retinue", "-c", "user.email=retinue@localhost"]

    async def commit(self, message: str, hooks: str) -> str | None:
        """Commit the index, with the hooks. Gives what they said if they rejected its files."""
        options = [*await self.identity(), "-c", f"core.hooksPath={hooks}"]
        unsigned = ("--no-gpg-sign", "-m", message)  # nobody may be there to unlock a key
        drafted = await self._time_of_message(hooks)
        complaint = await self.complaint(git_command(*options, "commit", "-q", *unsigned))
        if complaint and await self._time_of_message(hooks) != drafted:
            subject = message.partition("\n")[0]
            raise MessageRejected(
                f'A git hook rejected the commit message "{subject}":\n{complaint}\n'
                "Merge with a message that it takes, as in: retinue merge ID -m MESSAGE"
            )
        return complaint

    async def _time_of_message(self, hooks: str) -> int | None:
        """Git writes the message out for its hooks only once `pre-commit` has passed."""
        if any(os.access(os.path.join(hooks, name), os.X_OK) for name in _MESSAGE_HOOKS):
            own = await self.git("rev-parse", "--absolute-git-dir")
            with suppress(OSError):
                return os.stat(os.path.join(own, "COMMIT_EDITMSG")).st_mtime_ns
        return None

    async def complaint(self, argv: Sequence[str]) -> str | None:
        """Run a command, and give the end of its output if it fails."""
        tail, env = b"", {"PATH": self.path, "GIT_TERMINAL_PROMPT": "0"}
        async with start_process(
            argv, self.boundary, stdin=DEVNULL, stderr=STDOUT, env=env
        ) as process:
            assert process.stdout
            try:
                async with asyncio.timeout(COMMAND_SECONDS):
                    while chunk := await process.stdout.read(2**16):
                        tail = (tail + chunk)[-OUTPUT_BYTES:]
                    code = await process.wait()
                ending = f"[Exit code {code}]" if code else ""
            except TimeoutError:
                ending = f"[Stopped after {COMMAND_SECONDS} s]"
        return (
            f"{tail.decode(errors='replace').rstrip()}\n{ending}".lstrip("\n") if ending else None
        )

    async def marked(self, before: str, after: str) -> list[str]:
        """The files that have gained conflict markers between two commits or trees."""
        diff = ("--literal-pathspecs", "diff", "--no-ext-diff", "--no-textconv", before, after)
        found = []
        for name in await self.names(*diff, "-z", "--name-only", "-G^(<{7}|>{7})( |\r?$)"):
            try:  # which minds the attribute conflict-marker-size, for a file that is about them
                await self.git(
                    "-c", f"core.whitespace={_NO_WHITESPACE_RULES}", *diff, "--check", "--", name
                )
            except SetupError as error:
                found += [name] if "leftover conflict marker" in str(error) else []
        return found


_NO_WHITESPACE_RULES = "-trailing-space,-space-before-tab"


def workspaces_folder() -> str:
    return resolved("workspaces", settings.home())


def require_this_homes(folder: str) -> None:
    """A copied or moved home's store still names the worktrees and clones of the original."""
    if found := re.match(r"(.*)/workspaces/([\w-]+)/(worktree|clone)(/|$)", folder):
        named, own = f"{found[1]}/workspaces/{found[2]}", f"{workspaces_folder()}/{found[2]}"
        if os.path.isdir(own) and resolved(named) != resolved(own):
            raise SetupError(
                f"its work belongs in {named}, and this home has a copy of that. "
                f"Move this home to {found[1]}, and try again."
            )


def short_hash(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


@asynccontextmanager
async def locked(name: str) -> AsyncIterator[int]:
    """One holder at a time, among all processes. Gives the descriptor that holds the lock."""
    os.makedirs(folder := os.path.join(settings.home(), "locks"), mode=0o700, exist_ok=True)
    with open(os.path.join(folder, name), "w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.02)
        yield file.fileno()


def listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
