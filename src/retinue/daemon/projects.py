"""Projects' processes. The daemon hands them each dispatch that runs users' Python code.

Modules, variables and the working folder belong to a process. So such a tree runs in one that was
started as the command was, and which takes no more dispatches once a module of it has changed.
"""

import asyncio
import hashlib
import json
import os
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import aiohttp

from retinue import settings
from retinue.assembly import serve_sessions
from retinue.core.records import SessionRow
from retinue.daemon.starting import Project, file_of, last_words, start_daemon
from retinue.engines import engine
from retinue.errors import DefinitionError, RetinueError, StoreError
from retinue.host.caller_values import PROJECT_VARIABLE
from retinue.host.host import Host
from retinue.journal.secrets import unseal
from retinue.journal.transaction import Transaction
from retinue.service.projects import import_source
from retinue.sockets import address

ATTEMPTS = 8
_OF_THE_SHELL = ("_", "OLDPWD", "SHLVL", "COLUMNS", "LINES")
"""These differ from one command to the next, and mean nothing to a tool."""


def project_for(environ: Mapping[str, str], folder: str, code_folders: Sequence[str]) -> Project:
    own = {name: value for name, value in environ.items() if name not in _OF_THE_SHELL}
    own["RETINUE_HOME"] = settings.home()
    elsewhere = [each for each in code_folders if each not in ("", folder)]
    identity = json.dumps([sys.executable, folder, own, elsewhere], sort_keys=True)
    return Project(hashlib.sha256(identity.encode()).hexdigest()[:16], sys.executable, folder, own)


class LoadedCode:
    """This process's modules, and the files that they read as they loaded, such as a prompt."""

    def __init__(self, *, watches_reads: bool) -> None:
        self._since = time.time()
        self._read: dict[str, int | None] = {}
        if watches_reads:
            sys.addaudithook(self._audited)

    def has_changed(self) -> bool:
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (_changed_at(file) or 0) >= self._since * 1e9:
                return True
        return any(_changed_at(file) != then for file, then in list(self._read.items()))

    def _audited(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_ACCMODE:
            return
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if any(each.f_code.co_name == "<module>" and _is_imported(each) for each in callers):
            with suppress(OSError):  # the working folder may be gone
                file = os.path.abspath(os.fsdecode(arguments[0]))
                if not file.endswith(".pyc") and not file.startswith(("/proc/", "/sys/", "/dev/")):
                    self._read.setdefault(file, _changed_at(file))


def _is_imported(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") != "__main__"


def _changed_at(file: str) -> int | None:
    try:
        return os.stat(file).st_ctime_ns
    except (OSError, ValueError):
        return None


async def forward(project: Project, name: str, data: Any, headers: Mapping[str, str]) -> Any:
    """Have the project's process, which is started if need be, answer a request."""
    for attempt in range(ATTEMPTS):
        try:
            status, answer = await _post(project, name, data, headers)
        except (aiohttp.ClientError, OSError):
            if not (os.path.isdir(project.folder) and os.path.exists(project.python)):
                raise DefinitionError(f"{project.folder} or {project.python} is gone.") from None
            await asyncio.sleep(0.05 * attempt)
            start_daemon(project)
            continue
        if status == 200:
            return answer
        if answer["code"] not in address.RETRY_CODES:
            raise RetinueError(answer["detail"], code=answer["code"])
    raise StoreError(f"the process for {project.folder} does not stay up: {last_words()}")


async def _post(
    project: Project, name: str, data: Any, headers: Mapping[str, str]
) -> tuple[int, Any]:
    ours = {key: value for key, value in headers.items() if key.startswith("Retinue-")}
    with address.ShortPath(file_of("sock", project.key)) as path:
        connector, forever = aiohttp.UnixConnector(path), aiohttp.ClientTimeout()
        async with (
            aiohttp.ClientSession(connector=connector, timeout=forever) as http,
            http.post(f"http://localhost{address.PATH}{name}", json=data, headers=ours) as response,
        ):
            return response.status, await response.json()


class DaemonHost(Host):
    """It resumes a suspended tree in the process that the tree's code belongs in."""

    def __init__(self, key: str) -> None:
        """`key` is its project's, or empty for the daemon itself."""
        super().__init__(settings.database_url(), engine, serve_sessions, served=True)
        self._key, self.sets_jobs_apart = key, bool(key)

    async def resume_unasked(self, top: SessionRow) -> bool:
        project = _project_in(await self.journal.read(lambda tx: _sealed_for(tx, top)))
        if (project.key if project else "") == self._key:
            import_source(self, top)
            return await self.resume(top.id)
        if self._key or not project:
            return False
        try:
            ids = {"id": top.id, "root": top.root}
            return bool(await forward(project, "daemon-take-up", ids, {}))
        except RetinueError as error:
            raise DefinitionError(str(error), code=error.code) from None


def _sealed_for(tx: Transaction, top: SessionRow) -> list[str]:
    """What its callers brought. The jobs that a group's own owner runs need no project."""
    if top.apart:
        return list(filter(None, [tx.keys.sealed(top.root, tx.last_turn(top).origin)]))
    return [] if top.is_group else tx.keys.of_tree(top.root)


def _project_in(sealed: Sequence[str]) -> Project | None:
    variables = (json.loads(unseal(each)) for each in sealed)
    named = (each[PROJECT_VARIABLE] for each in variables if PROJECT_VARIABLE in each)
    return next((Project(*json.loads(text)) for text in named), None)
