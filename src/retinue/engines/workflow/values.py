"""What a workflow's functions take, return and raise, as the JSON that a journal holds."""

import copy
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from retinue.core.events import Raised, StepEnded
from retinue.core.failures import without_credentials
from retinue.core.round_trips import faithful_json, require_whole
from retinue.core.values import storable, to_json
from retinue.definitions.code import import_object, path_of
from retinue.engines.output_types import adapter
from retinue.errors import MissingCode, RetinueError
from retinue.journal.secrets import seal, unseal

_PLAIN = (type(None), bool, int, float, str, list, dict)
_OF_OS_ERRORS = ("errno", "strerror", "filename", "filename2")
_ATTRIBUTE_BYTES = 100_000


def key_digest(*parts: str) -> str:
    return hashlib.blake2b(storable("\0".join(parts)).encode(), digest_size=10).hexdigest()


def arguments_as_json(arguments: Any) -> tuple[str, bool]:
    """As in a key of format 1, and whether that left nothing out."""
    left_out: list[str] = []

    def by_type(value: Any) -> str:
        left_out.append(path_of(type(value)))
        return left_out[-1]

    def stable(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(dump, value))
        if isinstance(value, Iterator):
            return by_type(value)
        return to_jsonable_python(value, bytes_mode="hex", fallback=by_type)

    def dump(value: Any) -> str:
        return json.dumps(value, default=stable, skipkeys=True)

    return dump(arguments), not left_out


class Stored(NamedTuple):
    """A step's value as JSON, and the import path of its class unless that is a plain one."""

    json: str
    type: str | None


def dump_value(value: Any, name: str, declared: Any = None) -> Stored:
    kind = None if type(value) in _PLAIN else path_of(type(value))

    def dump(by_alias: bool) -> str:
        return json.dumps(value, default=partial(to_jsonable_python, by_alias=by_alias))

    def load(text: str, **options: Any) -> Any:
        return load_stored(Stored(text, kind), declared, **options)

    try:
        try:
            text = json.dumps(value)
        except TypeError:
            text = faithful_json(value, dump, load)
        else:
            require_whole(text, load)
    except (TypeError, ValueError) as error:
        raise TypeError(f'the step "{name}" returned what JSON cannot hold: {error}') from None
    return Stored(text, kind)


def load_value(step: StepEnded, declared: Any) -> Any:
    """The first run reads its value back too, so that it sees just what a replay will."""
    return load_stored(Stored(step.value, step.value_type), declared)


def load_stored(stored: Stored, declared: Any = None, **options: Any) -> Any:
    if declared:
        return adapter(declared).validate_python(json.loads(stored.json), **options)
    if stored.type:
        with suppress(MissingCode, TypeError):
            return adapter(import_object(stored.type)).validate_json(stored.json, **options)
    return json.loads(stored.json)


def dump_error(error: Exception) -> Raised:
    names = ("args", *vars(error), *(_OF_OS_ERRORS if isinstance(error, OSError) else ()))
    attributes: dict[str, Any] = {}
    for name in names:
        value = [*error.args] if name == "args" else getattr(error, name)
        with suppress(TypeError, ValueError, RecursionError):
            text = json.dumps(value, ensure_ascii=False, allow_nan=False)
            is_unset = value is None and name in _OF_OS_ERRORS
            if not is_unset and len(text.encode()) <= _ATTRIBUTE_BYTES:
                attributes |= {name: json.loads(text)} if json.loads(text) == value else {}
    return Raised(path_of(type(error)), storable(str(error)), attributes)


def load_error(raised: Raised) -> Exception:
    """Of the same class and with the same message, since a function may branch on either."""
    with suppress(MissingCode, TypeError):
        if issubclass(kind := import_object(raised.type), Exception):
            error: Exception = kind.__new__(kind)
            for name, value in raised.attributes.items():
                with suppress(AttributeError):
                    setattr(error, name, copy.deepcopy(value))
            with suppress(Exception):  # its `__str__` may need what was not kept
                if str(error) == raised.message:
                    return error
            error.args = (raised.message,)
            return error
    return RetinueError(raised.message)


def concealed(step: StepEnded, redact: Callable[[str], str]) -> StepEnded:
    """The step as it is stored. A replay needs any secret in it, so that is kept encrypted."""
    harmless = {slot: kept for slot, kept in step.restores.items() if redact(kept[0]) == kept[0]}
    step = replace(step, restores=harmless)
    if step.error:
        text, shown = step.error.message, without_credentials(redact(step.error.message))
        attributes = {
            name: value
            for name, value in step.error.attributes.items()
            if without_credentials(redact(kept := to_json({name: value}))) == kept
        }
        error = replace(step.error, attributes=attributes)
        step, clear = replace(step, error=error), replace(step, error=replace(error, message=shown))
    else:
        text, shown = step.value, redact(step.value)
        clear = replace(step, value=shown)
    return step if shown == text else replace(clear, sealed=seal(text))


def revealed(step: StepEnded) -> StepEnded:
    if not step.sealed:
        return step
    text = unseal(step.sealed)
    return replace(step, value=text, error=step.error and replace(step.error, message=text))


def place_of(error: BaseException) -> str:
    """Where in the user's code an exception arose."""
    trace, place = error.__traceback__, ""
    while trace:
        if not trace.tb_frame.f_globals.get("__name__", "").startswith(("retinue.", "asyncio.")):
            place = f" ({trace.tb_frame.f_code.co_qualname}, line {trace.tb_lineno})"
        trace = trace.tb_next
    return place
