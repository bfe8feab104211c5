"""What a workflow's functions take, return and raise, as the JSON that a journal holds."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from retinue.core.events import Raised, StepEnded
from retinue.core.values import storable
from retinue.definitions.code import import_object, path_of
from retinue.errors import MissingCode, RetinueError

_PLAIN = (type(None), bool, int, float, str, list, dict)


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def returned_by(function: Callable[..., Any]) -> Any:
    """The declared return type, if there is one that pydantic can validate."""
    with suppress(Exception):
        kind = get_type_hints(function)["return"] if inspect.isroutine(function) else None
        if kind not in (None, type(None), Any) and adapter(kind):
            return kind
    return None


def fingerprint(arguments: Any) -> str:
    """The same in every process. An argument with no JSON form counts by its type alone."""

    def stable(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, Iterator):
            return path_of(type(value))
        return to_jsonable_python(value, bytes_mode="hex", fallback=lambda v: path_of(type(v)))

    return json.dumps(arguments, default=stable, skipkeys=True)


class Stored(NamedTuple):
    """A step's value as JSON, and the import path of its class unless that is a plain one."""

    json: str
    type: str | None


def dump_value(value: Any, name: str) -> Stored:
    try:
        text = json.dumps(value, default=to_jsonable_python)
    except (TypeError, ValueError) as error:
        raise TypeError(f'the step "{name}" returned what JSON cannot hold: {error}') from None
    return Stored(text, None if type(value) in _PLAIN else path_of(type(value)))


def load_value(step: StepEnded, declared: Any) -> Any:
    """The first run reads its value back too, so that it sees just what a replay will."""
    if declared:
        return adapter(declared).validate_python(json.loads(step.value))
    if step.value_type:
        with suppress(MissingCode, TypeError):
            return adapter(import_object(step.value_type)).validate_json(step.value)
    return json.loads(step.value)


def dump_error(error: Exception) -> Raised:
    return Raised(path_of(type(error)), storable(str(error)))


def load_error(raised: Raised) -> Exception:
    """An exception of the same class and with the same message, but no other attributes."""
    with suppress(MissingCode, TypeError):
        if issubclass(kind := import_object(raised.type), Exception):
            error: Exception = kind.__new__(kind)
            error.args = (raised.message,)
            return error
    return RetinueError(raised.message)
