"""The wrapper around every child process. It runs as a script, on the standard library alone.

    warden.py RUNTIME_PID VARIABLES PORTS MODE PROGRAM...

It forks into a front, which is the process that the caller sees, and a warden in a session of its
own. The warden starts the program with only the named variables, and adopts whatever the program
orphans. When the program, the front or the runtime ends, the warden ends everything below it.
"""

import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    import socket
    from typing import NoReturn
else:
    import _signal as signal  # `signal` imports `enum`, which would slow each start by a third

GRACE_SECONDS = 2
NOTICE_SECONDS = 0.2
POLL_SECONDS = 0.2
PR_SET_CHILD_SUBREAPER = 36
CHANNEL = "RETINUE_PORT_CHANNEL"
PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def main(runtime: str, variables: str, ports: str, mode: str, *argv: str) -> "NoReturn":
    names = set(variables.split("="))
    prefixes = tuple(name[:-1] for name in names if name.endswith("*"))
    environ = {n: v for n, v in os.environ.items() if n in names or n.startswith(prefixes)}
    terminal = mode == "terminal"
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    front_gone, front_alive = os.pipe()
    if warden := os.fork():
        release_streams()
        for number in PASSED_ON:
            signal.signal(number, lambda number, _: os.kill(warden, number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        end_like(os.waitpid(warden, 0)[1])
    os.close(front_alive)
    if not terminal:
        os.setsid()
    adopt_orphans()
    channel = open_channel(environ) if ports else None
    if not (program := os.fork()):
        if not terminal:
            os.setpgid(0, 0)
        become(argv, environ)
    release_streams()
    if channel:
        channel[1].close()
        in_background(serve_ports, channel[0])
    status = watch(program, int(runtime), front_gone, terminal)
    end_everything(program, terminal)
    end_like(status)


def become(argv: "tuple[str, ...]", environ: "dict[str, str]") -> "NoReturn":
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error.strerror}.\n"))
        os._exit(127)


def release_streams() -> None:
    """So that only the program holds its pipes open."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def watch(program: int, runtime: int, front_gone: int, terminal: bool) -> int:
    """Return the program's wait status, or that of a kill if it is not to be waited for."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (*PASSED_ON, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    try:
        lifelines = [front_gone, os.pidfd_open(runtime)]
    except (AttributeError, OSError):
        lifelines = [front_gone]
    deadline = float("inf")
    while time.monotonic() < deadline and (len(lifelines) > 1 or send(runtime, 0)):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == program:
                return ended[1]
        patient = len(lifelines) > 1 and deadline == float("inf")
        ready = select.select([signals, *lifelines], [], [], None if patient else POLL_SECONDS)[0]
        if set(ready) - {signals}:
            return wind_up(program, terminal)
        for received in os.read(signals, 64) if ready else b"":
            if received in (signal.SIGTERM, signal.SIGHUP):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            elif received == signal.SIGCHLD or terminal:  # a terminal sends Ctrl-C to all
                continue
            pass_on(program, received, terminal)
    return signal.SIGKILL if time.monotonic() >= deadline else wind_up(program, terminal)


def pass_on(program: int, number: int, terminal: bool) -> None:
    if terminal or not send(-program, number):
        send(program, number)


def wind_up(program: int, terminal: bool) -> int:
    """Its caller is gone. A moment's notice lets git remove its lock files."""
    pass_on(program, signal.SIGTERM, terminal)
    deadline = time.monotonic() + NOTICE_SECONDS
    while time.monotonic() < deadline and not os.waitpid(program, os.WNOHANG)[0]:
        time.sleep(0.002)
    return signal.SIGKILL


def end_everything(program: int, terminal: bool) -> None:
    """Kill the group, then each orphan as it is adopted, until no child is left."""
    if not terminal:
        send(-program, signal.SIGKILL)
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for child in children() if sys.platform == "linux" else [program]:
            send(child, signal.SIGKILL)
        time.sleep(0.002)


def children() -> "list[int]":
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def send(process: int, number: int) -> bool:
    try:
        os.kill(process, number)
    except OSError:
        return False
    return True


def end_like(status: int) -> "NoReturn":
    if os.WIFSIGNALED(status):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if (number := os.WTERMSIG(status)) != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


# A sandbox has its own loopback. To let it reach a port of ours, `listen` opens that port inside
# and hands the socket out to the warden, which joins each connection to the same port outside.


def open_channel(environ: "dict[str, str]") -> "tuple[socket.socket, socket.socket]":
    import socket

    outside, inside = socket.socketpair()
    inside.set_inheritable(True)
    environ[CHANNEL] = str(inside.fileno())
    return outside, inside


def listen(ports: str, *argv: str) -> "NoReturn":
    import socket

    environ = dict(os.environ)
    servers = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
    with socket.socket(fileno=int(environ.pop(CHANNEL))) as channel:
        socket.send_fds(channel, [b"."], [server.fileno() for server in servers])
    become(argv, environ)


def serve_ports(channel: "socket.socket") -> None:
    import socket

    with channel:
        for descriptor in socket.recv_fds(channel, 1, 64)[1]:
            in_background(accept, socket.socket(fileno=descriptor))


def accept(server: "socket.socket") -> None:
    while True:
        in_background(join, server.accept()[0], server.getsockname()[1])


def join(inside: "socket.socket", port: int) -> None:
    import socket

    with inside, socket.create_connection(("127.0.0.1", port)) as outside:
        for each in (inside, outside):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_background(copy, inside, outside)
        copy(outside, inside)


def copy(source: "socket.socket", target: "socket.socket") -> None:
    import socket

    try:
        while data := source.recv(65536):
            target.sendall(data)
    finally:
        target.shutdown(socket.SHUT_WR)


def in_background(function: object, *arguments: object) -> None:
    import _thread

    assert callable(function)
    _thread.start_new_thread(function, arguments)


if __name__ == "__main__":
    listen(*sys.argv[2:]) if sys.argv[1] == "listen" else main(*sys.argv[1:])
