"""The one way to start a child process: inside its boundary, and never outliving its caller."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import SIGTERM
from typing import IO, Any, TypedDict, Unpack

from retinue.threads import in_thread
from retinue.workspace import sandbox
from retinue.workspace.boundary import Boundary, SetupError, resolved

__all__ = ["Boundary", "Extras", "Launch", "SetupError", "start_process", "wrap_process"]

LINE_BYTES = 64 * 2**20

_WARDEN = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "warden.py"))
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TERM", "COLORTERM", "TZ"),
    *("LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

Stream = int | IO[Any] | None


class Extras(TypedDict, total=False):
    env: Mapping[str, str]
    """Added to the minimal environment."""
    keep: Sequence[str]
    """Variables that an SDK adds and the program needs. `NAME*` is a prefix."""
    cwd: str
    """By default, the workspace."""
    readable: Sequence[str]
    writable: Sequence[str]
    """Folders, files or Unix sockets that a sandbox shows at the same path."""
    ports: Sequence[int]
    """Ports of our 127.0.0.1 that stay reachable under any network policy."""
    terminal: bool
    """The program takes over our terminal, so it stays in our process group."""
    brief: bool
    """It starts nothing and soon ends by itself. Unless it is confined, it then gets no warden,
    which would cost several times what it does."""


@dataclass(frozen=True)
class Launch:
    """More arguments may be appended to `argv`. Variables that are not in `env` are removed."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str


@asynccontextmanager
async def wrap_process(
    argv: Sequence[str], boundary: Boundary, **extras: Unpack[Extras]
) -> AsyncIterator[Launch]:
    """For an SDK that starts the process itself, which it must end before the block does.

    Ending that process, by any signal, ends all that it started. So does our own death.
    """
    cwd, ports = extras.get("cwd") or boundary.workspace, list(extras.get("ports", ()))
    env = _minimal_environment(boundary)
    boundary.check_unmoved()
    async with AsyncExitStack() as stack:
        if boundary.network:
            ports.append(await stack.enter_async_context(_allowing(boundary.network)))
            env |= dict.fromkeys(_PROXIES, f"http://127.0.0.1:{ports[-1]}")
            if len(ports) > 1:
                env |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")
        env |= extras.get("env", {})
        if not os.path.isdir(cwd):
            raise SetupError(f"cannot run {argv[0]}: the folder {cwd} does not exist.")
        program = _find(argv[0], cwd, env)
        if extras.get("brief") and not boundary.confined:
            yield Launch([program, *argv[1:]], env, cwd)
            return
        bridged = ",".join(map(str, ports)) if boundary.network is not None else ""
        inner = [*_WARDEN, "listen", bridged] if bridged else []
        if boundary.confined:
            shown = replace(
                boundary,
                readable=(*boundary.readable, *extras.get("readable", ())),
                writable=(*boundary.writable, *extras.get("writable", ())),
            )
            inner = [*sandbox.command(shown, cwd), *inner]
        names = "=".join([*env, *extras.get("keep", ())])
        mode = "terminal" if extras.get("terminal") else "group"
        outer = [*_WARDEN, str(os.getpid()), names, bridged, mode]
        # A sandbox searches PATH itself, since it may not show the folder that we found.
        yield Launch(
            [*outer, *inner, argv[0] if boundary.sandbox else program, *argv[1:]], env, cwd
        )


@asynccontextmanager
async def start_process(
    argv: Sequence[str],
    boundary: Boundary,
    *,
    stdin: Stream = PIPE,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    **extras: Unpack[Extras],
) -> AsyncIterator[Process]:
    """Run a program. When it exits or the block is left, all that it started ends too.

    Leaving the block sends SIGTERM, then SIGKILL after two seconds. Raises `SetupError` if the
    program is missing or the boundary cannot be enforced.
    """
    async with wrap_process(argv, boundary, **extras) as launch:
        try:
            process = await asyncio.create_subprocess_exec(
                *launch.argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=launch.env,
                cwd=launch.cwd,
                limit=LINE_BYTES,
                start_new_session=not extras.get("terminal"),
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise SetupError(f"cannot run {argv[0]}: {cause}.") from None
        try:
            yield process
        finally:
            await _end(process)


async def run_regardless(
    argv: Sequence[str], boundary: Boundary, env: Mapping[str, str], holding: int
) -> tuple[int, str]:
    """Run a short program that must not be cut off, even by our own death.

    It keeps the descriptor `holding` open while it runs. Gives its exit code and its output.
    """
    boundary.check_unmoved()
    confining = sandbox.command(boundary, boundary.workspace) if boundary.confined else []
    with tempfile.TemporaryFile() as output:  # a write to a pipe would end it when we have gone
        process = subprocess.Popen(
            [*(word for word in confining if word != "--die-with-parent"), *argv],
            stdin=DEVNULL,
            stdout=output,
            stderr=STDOUT,
            env=_minimal_environment(boundary) | dict(env),
            cwd=boundary.workspace,
            pass_fds=[holding],
            start_new_session=True,
        )
        code = await in_thread(process.wait)
        output.seek(0)
        return code, output.read().decode(errors="replace")


async def _end(process: Process) -> None:
    """It is seen through even if we are cancelled meanwhile."""
    transport = process._transport  # type: ignore[attr-defined]
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, SIGTERM)  # `terminate` could reap it before asyncio's watcher does
    for stream in (0, 1, 2):  # an unread pipe would keep `wait` from returning
        if pipe := transport.get_pipe_transport(stream):
            pipe.abort() if stream == 0 and pipe.get_write_buffer_size() else pipe.close()
    ended, cancelled = asyncio.ensure_future(process.wait()), None
    while not ended.done():
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError as error:
            cancelled = error
    transport.close()
    if cancelled:
        raise cancelled


def _minimal_environment(boundary: Boundary) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env = {"PATH": os.defpath} | inherited
    if boundary.network is None:  # a proxy's address that holds a password is one of our keys
        proxies = (*_PROXIES, "no_proxy", "NO_PROXY")
        env |= {name: value for name in proxies if "@" not in (value := os.environ.get(name, "@"))}
    if boundary.sandbox:
        env |= {"HOME": sandbox.HOME, "TMPDIR": "/tmp"}
    return env


def _find(program: str, cwd: str, env: Mapping[str, str]) -> str:
    wanted = os.path.join(cwd, program) if os.sep in program else program
    if found := shutil.which(wanted, path=env["PATH"]):
        return found
    cause = "it is not executable" if os.path.isfile(resolved(program, cwd)) else "it was not found"
    has_arguments = " " in program and shutil.which(program.split(" ")[0], path=env["PATH"])
    hint = " Name the program alone, and list its arguments apart." if has_arguments else ""
    raise SetupError(f"cannot run {program}: {cause}.{hint}")


@asynccontextmanager
async def _allowing(hosts: Sequence[str]) -> AsyncIterator[int]:
    """Run a tinyproxy that reaches only these hosts, and give its port."""
    patterns = (host.replace(".", r"\.").replace("*", ".*") for host in hosts)
    with tempfile.TemporaryDirectory(prefix="retinue-proxy-") as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        Path(folder, "hosts").write_text("".join(f"^{pattern}$\n" for pattern in patterns))
        Path(folder, "settings").write_text(
            f"Listen 127.0.0.1\nPort {port}\nTimeout 3600\nMaxClients 256\nLogLevel Info\n"
            'DisableViaHeader Yes\nFilter "hosts"\nFilterDefaultDeny Yes\n'
        )
        argv = [sandbox.proxy_program(), "-d", "-c", "settings"]
        async with start_process(argv, Boundary(folder), stdin=DEVNULL, stderr=STDOUT) as proxy:
            assert proxy.stdout
            said = b""
            while b"Accepting connections" not in said:
                if not (line := await proxy.stdout.readline()):
                    raise SetupError(f"tinyproxy did not start: {said[-500:].decode()}")
                said += line
            draining = asyncio.create_task(_drain(proxy.stdout))
            try:
                yield port
            finally:
                draining.cancel()


async def _drain(stream: asyncio.StreamReader) -> None:
    while await stream.read(2**16):
        pass
