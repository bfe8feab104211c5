"""Writing a user's value as JSON that reads back as that value.

A type may write what it does not read: a secret as stars, or a field under a name that only its
serializer knows. Reading that back gives a default in the value's place, and no error.
"""

import dataclasses
import math
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_COMPARED = (str, int, float, Decimal, Enum, date, time, timedelta, set, frozenset)
_ABSENT = object()


def typed_json(value: Any, type: "TypeAdapter[Any]", *, round_trip: bool = False) -> str:
    valid = type.validate_python(value)

    def dump(by_alias: bool) -> str:
        return type.dump_json(valid, by_alias=by_alias, round_trip=round_trip).decode()

    return faithful_json(valid, dump, type.validate_json)


def faithful_json(value: Any, dump: Callable[[bool], str], load: Callable[[str], Any]) -> str:
    """`dump` takes whether to use aliases. Raises `ValueError` with what would come back changed.

    A value that `load` rejects is left to fail where it is read.
    """
    texts, changed = [], None
    for by_alias in (True, False):
        texts.append(dump(by_alias))
        try:
            path = _first_change(value, load(texts[-1]))
        except ValueError:
            continue
        if path is None:
            return texts[-1]
        changed = changed or ".".join(map(str, path)) or "it"
    if changed:
        raise ValueError(
            f"{changed} would come back as another value. Use a type that reads what it writes."
        )
    return texts[0]


def _first_change(given: Any, back: Any) -> tuple[Any, ...] | None:
    """A change of type is none, since JSON makes a tuple a list and an untyped date text."""
    if hasattr(given, "get_secret_value"):
        return None if given == back else ()
    kind, parts = _parts(given)
    if kind is None:
        if back is _ABSENT or (isinstance(given, float | Decimal) and math.isnan(given)):
            return None
        is_compared = isinstance(given, _COMPARED) and type(given) is type(back)
        is_lost = (given is None) != (back is None)
        return () if is_lost or (is_compared and given != back) else None
    other_kind, others = _parts(back)
    if back is None or (kind == other_kind != "object" and len(parts) != len(others)):
        return ()
    for name, part in parts.items():
        other = others.get(name, _ABSENT) if kind == other_kind else _ABSENT
        if (path := _first_change(part, other)) is not None:
            return (name, *path)
    return None


def _parts(value: Any) -> tuple[str | None, dict[Any, Any]]:
    if isinstance(value, dict):
        return "mapping", value
    if isinstance(value, list | tuple):
        return "sequence", dict(enumerate(value))
    if fields := getattr(type(value), "__pydantic_fields__", None):
        names = [name for name, field in fields.items() if not field.exclude]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return None, {}
    return "object", {name: getattr(value, name, None) for name in names}
