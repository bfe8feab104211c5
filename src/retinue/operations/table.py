"""Every operation by name, with the scopes of which its caller needs one."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from retinue.errors import NotFound, Refused, suggestion
from retinue.operations import collecting, dispatching, history, jobs, people, rooms, sessions
from retinue.operations.caller import Caller

_READ, _WRITE = ("sessions:read",), ("sessions:write",)
_OWN_READ, _OWN_WRITE = (*_READ, "chat"), (*_WRITE, "chat")

OPERATIONS: dict[str, tuple[Callable[[Caller, Any], Awaitable[Any]], tuple[str, ...]]] = {
    "dispatch": (dispatching.dispatch, _OWN_WRITE),
    "return": (dispatching.give_return, _WRITE),
    "locate": (collecting.locate, _OWN_READ),
    "wait": (collecting.wait, _OWN_READ),
    "result": (collecting.result, _OWN_READ),
    "job-run": (jobs.run, _WRITE),
    "job-list": (jobs.listing, _READ),
    "job-result": (jobs.result, _READ),
    "job-wait": (jobs.wait, _READ),
    "job-stop": (jobs.stop, _WRITE),
    "room-join": (rooms.join, _WRITE),
    "room-post": (rooms.post, _WRITE),
    "room-read": (rooms.read, _READ),
    "list": (sessions.listing, _READ),
    "tree": (sessions.tree, _OWN_READ),
    "inspect": (sessions.inspect, _OWN_READ),
    "stop": (sessions.stop, _OWN_WRITE),
    "close": (sessions.close, _OWN_WRITE),
    "discard": (sessions.discard, _OWN_WRITE),
    "adopt": (people.adopt, _WRITE),
    "pending": (people.pending, (*_READ, "approve")),
    "respond": (people.respond, (*_OWN_WRITE, "approve")),
    "events": (history.events, _OWN_READ),
    "logs": (history.logs, _READ),
    "prune": (history.prune, ("admin",)),
}


async def perform(caller: Caller, name: str, data: Any) -> Any:
    if name not in OPERATIONS:
        raise NotFound(f'no operation "{name[:80]}".{suggestion(name, OPERATIONS)}')
    function, scopes = OPERATIONS[name]
    caller.require(*scopes)
    try:
        arguments = msgspec.convert(data, function.__annotations__["arguments"])
    except msgspec.ValidationError as error:
        raise Refused(f"{name}: {error}".replace("$.", ""), code="INVALID_REQUEST") from None
    return await function(caller, arguments)
