"""The thin client: it sends an operation to this session's socket, a server or the daemon.

Agents run these commands all the time, so it imports no more than an HTTP client and the requests.
"""

import http.client
import json
import os
import socket
import time
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlsplit

import msgspec

from retinue import settings
from retinue.errors import Refused, StoreError
from retinue.service.operations import Operation, answer_type, name_of
from retinue.sockets import address

R = TypeVar("R")

RECONNECT_SECONDS = 120
"""How long a server that has answered before may be out of reach."""
DAEMON_ATTEMPTS = 12
"""How many daemons in a row may end at once before the command gives up."""

_server_has_answered = False


def in_session() -> bool:
    return bool(os.environ.get("RETINUE_SESSION_ID"))


def is_local() -> bool:
    return not in_session() and not os.environ.get("RETINUE_URL")


def person() -> str:
    """Who is recorded as having acted at this terminal."""
    import pwd

    try:
        return os.environ.get("LOGNAME") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"user {os.getuid()}"


def folder() -> str:
    try:
        return os.getcwd()
    except OSError as error:
        raise Refused(f"cannot use the working folder: {error.strerror}.") from None


def call(request: Operation[R]) -> R:
    """Perform an operation. Each can be sent again, which is how a wait outlasts a crash."""
    send = _call_session if in_session() else _call_daemon if is_local() else _call_server
    operation = type(request)
    answer = send(name_of(operation), msgspec.to_builtins(request))
    return cast(R, msgspec.convert(answer, answer_type(operation)))


def call_directly(request: Operation[R]) -> R:
    """For an operation that runs nothing: with no daemon up, open the store and start none."""
    if not is_local() or os.path.exists(address.daemon_file("sock")):
        return call(request)
    return call_here(request)


def call_store(request: Operation[R]) -> R:
    """For an operation on what is saved: a server's store, or else this machine's, directly."""
    return call_here(request) if is_local() else call(request)


def call_here(request: Operation[R]) -> R:
    """Perform it in this process, on this machine's store."""
    from retinue.cli.local import perform_here

    return perform_here(request, person())


def wake_daemon() -> None:
    """Start it if it was stopped, so that it goes on with its trees."""
    _call_daemon("daemon-status", {})


def call_running_daemons(name: str) -> list[Any]:
    """The answers of those that are up: the daemon, and then its projects' processes."""
    import glob

    answers = []
    projects = glob.glob(glob.escape(address.daemon_file("")) + "*.sock")
    for path in (address.daemon_file("sock"), *projects):
        with suppress(OSError, http.client.HTTPException):
            answers.append(_send(_Unix(path), name, {}, {}))
    return answers


class _Unix(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            with address.ShortPath(path) as short:
                self.sock.connect(short)
        except OSError:
            self.close()
            raise


def _call_session(name: str, data: dict[str, Any]) -> Any:
    credential = os.environ.get("RETINUE_SESSION_CREDENTIAL")
    if not credential or not (path := os.environ.get("RETINUE_SESSION_SOCKET")):
        raise Refused(
            "RETINUE_SESSION_ID is set, but RETINUE_SESSION_SOCKET or RETINUE_SESSION_CREDENTIAL "
            "is not. A session's process must pass on all three."
        )
    try:
        return _send(_Unix(path), name, data, {"Authorization": f"Bearer {credential}"})
    except (OSError, http.client.HTTPException) as error:
        raise StoreError(f"cannot reach this session's runtime: {error}.") from None


def _call_daemon(name: str, data: dict[str, Any]) -> Any:
    path, failures = address.daemon_file("sock"), 0
    headers = {"Retinue-App": quote(settings.app()), "Retinue-Person": quote(person())}
    while True:
        began = time.monotonic()
        try:
            connection = _Unix(path)
        except OSError:
            from retinue.daemon.starting import start_daemon

            start_daemon()
            continue
        try:
            return _send(connection, name, data, headers | {address.BUILD_HEADER: address.build()})
        except (OSError, http.client.HTTPException):
            failures = failures + 1 if _spend(data, began) < 5 else 0
        if failures == DAEMON_ATTEMPTS:
            from retinue.daemon.starting import last_words

            raise StoreError(f"the daemon does not stay up: {last_words()}")
        time.sleep(0.05 * failures)


def _call_server(name: str, data: dict[str, Any]) -> Any:
    global _server_has_answered
    url, token = urlsplit(os.environ["RETINUE_URL"].strip()), os.environ.get("RETINUE_TOKEN", "")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise Refused("RETINUE_URL must start with http:// or https://.")
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise Refused(
            'RETINUE_URL needs RETINUE_TOKEN. On the server, "retinue token create" makes one.'
        )
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    host = url.netloc.rpartition("@")[2]
    prefix = url.path.rstrip("/").removesuffix("/v1").removesuffix("/api")
    heard = time.monotonic()
    while True:
        began, connected = time.monotonic(), False
        try:
            connection = kind(host, timeout=30)
            connection.connect()
            connection.sock.settimeout(None)
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connected = True
            answer = _send(connection, name, data, {"Authorization": f"Bearer {token}"}, prefix)
            _server_has_answered = True
            return answer
        except (OSError, http.client.HTTPException) as error:
            if connected and time.monotonic() - began > 1:  # it broke off a wait
                heard, _server_has_answered = time.monotonic(), True
            if not _server_has_answered or time.monotonic() - heard > RECONNECT_SECONDS:
                raise StoreError(f"cannot reach the server at {host}: {error}.") from None
        time.sleep(0.25)
        _spend(data, began)


def _spend(data: dict[str, Any], since: float) -> float:
    """Take the time that an attempt took from what the next may wait."""
    spent = time.monotonic() - since
    if data.get("timeout"):
        data["timeout"] = max(0, round(data["timeout"] - spent, 2))
    return spent


def _send(
    connection: http.client.HTTPConnection,
    name: str,
    data: dict[str, Any],
    headers: dict[str, str],
    prefix: str = "",
) -> Any:
    body = json.dumps(data, ensure_ascii=False).encode(errors="replace")
    try:
        connection.request("POST", prefix + address.PATH + name, body, headers)
        response = connection.getresponse()
        text = response.read()
    finally:
        connection.close()
    if "json" not in response.getheader("Content-Type", ""):
        raise http.client.HTTPException(f"it answered {response.status}, and not in JSON")
    answer = json.loads(text)
    if response.status == 200:
        return answer
    code, detail = answer.get("code"), answer.get("detail", response.reason)
    if code in address.RETRY_CODES:
        raise http.client.HTTPException(detail)
    failed = code in ("STORE_UNAVAILABLE", "INTERNAL_ERROR")
    raise StoreError(detail) if failed else Refused(detail, code=code)
