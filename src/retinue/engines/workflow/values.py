"""What a workflow's functions take, return and raise, as the JSON that a journal holds."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from retinue.definitions.code import import_object, path_of
from retinue.errors import MissingCode, RetinueError
from retinue.journal.events import storable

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


def dump_value(value: Any, name: str) -> dict[str, Any]:
    try:
        text = json.dumps(value, default=to_jsonable_python)
    except (TypeError, ValueError) as error:
        raise TypeError(f'the step "{name}" returned what JSON cannot hold: {error}') from None
    return {"value": text} | ({} if type(value) in _PLAIN else {"type": path_of(type(value))})


def load_value(data: dict[str, Any], declared: Any) -> Any:
    """The first run reads its value back too, so that it sees just what a replay will."""
    if declared:
        return adapter(declared).validate_python(json.loads(data["value"]))
    if "type" in data:
        with suppress(MissingCode, TypeError):
            return adapter(import_object(data["type"])).validate_json(data["value"])
    return json.loads(data["value"])


def dump_error(error: Exception) -> dict[str, Any]:
    return {"error": storable(str(error)), "type": path_of(type(error))}


def load_error(data: dict[str, Any]) -> Exception:
    """An exception of the same class and with the same message, but no other attributes."""
    with suppress(MissingCode, TypeError):
        if issubclass(kind := import_object(data["type"]), Exception):
            error: Exception = kind.__new__(kind)
            error.args = (data["error"],)
            return error
    return RetinueError(data["error"])
