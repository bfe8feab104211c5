"""Every operation by name, for the adapters that get their requests as JSON."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from retinue.errors import NotFound, Refused, suggestion
from retinue.service import (
    backups,
    browsing,
    changes,
    collecting,
    configuration,
    costs,
    dispatching,
    erasing,
    forking,
    jobs,
    knowledge,
    model_requests,
    people,
    reusing,
    rooms,
    runs,
    steering,
    tokens,
    transfer,
    verification,
    watching,
)
from retinue.service.callers import Caller
from retinue.service.operations import Operation, name_of

R = TypeVar("R")

_MODULES = (
    changes,
    costs,
    *(browsing, collecting, configuration, dispatching, jobs, knowledge, people, rooms, runs),
    *(backups, erasing, steering, tokens, transfer, verification, watching),
    *(forking, model_requests, reusing),
)


def _find_operations() -> dict[type[Operation[Any]], Callable[..., Awaitable[Any]]]:
    """An operation is a public function whose parameter `request` is of an `Operation` type."""
    found = {}
    for module in _MODULES:
        for name, function in inspect.getmembers(module, inspect.iscoroutinefunction):
            request = function.__annotations__.get("request")
            if isinstance(request, type) and issubclass(request, Operation) and name[0] != "_":
                found[request] = function
    return found


_FUNCTIONS = _find_operations()
OPERATIONS = {name_of(request): request for request in _FUNCTIONS}


async def perform(caller: Caller, request: Operation[R]) -> R:
    answer: R = await _FUNCTIONS[type(request)](caller, request)
    return answer


def parse_request(name: str, data: Any) -> Operation[Any]:
    """`data` is decoded JSON."""
    if name not in OPERATIONS:
        raise NotFound(f'no operation "{name[:80]}".{suggestion(name, OPERATIONS)}')
    try:
        request: Operation[Any] = msgspec.convert(data, OPERATIONS[name])
    except msgspec.ValidationError as error:
        raise Refused(f"{name}: {error}".replace("$.", ""), code="INVALID_REQUEST") from None
    return request
