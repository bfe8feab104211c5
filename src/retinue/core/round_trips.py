"""Writing a user's value as JSON that reads back as that value.

A type may write what it does not read: a secret as stars, or a field under a name that only its
serializer knows. Reading that back gives a default in the value's place, and no error.
Nor is there one when JSON or a type makes two keys, or two members of a set, into one.
"""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_COMPARED = (str, int, float, Decimal, Enum, date, time, timedelta, set, frozenset)
_COLLECTIONS = (list, tuple, set, frozenset)
ABSENT = object()


def typed_json(value: Any, type: "TypeAdapter[Any]", *, round_trip: bool = False) -> str:
    valid = type.validate_python(value)
    require_distinct(value, valid, partial(type.validate_python, value))

    def dump(by_alias: bool) -> str:
        return type.dump_json(valid, by_alias=by_alias, round_trip=round_trip).decode()

    return faithful_json(valid, dump, type.validate_json)


def faithful_json(value: Any, dump: Callable[[bool], str], load: Callable[..., Any]) -> str:
    """`dump` takes whether to use aliases. Raises `ValueError` with what would come back changed.

    A value that `load` rejects is left to fail where it is read.
    """
    texts, changed = [], None
    for by_alias in (True, False):
        texts.append(dump(by_alias))
        require_whole(texts[-1], load)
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


def require_whole(text: str, load: Callable[..., Any]) -> None:
    """Raises `ValueError` if reading this JSON would make one key or member of two."""
    if not text.startswith(("{", "[")):
        return
    data = json.loads(text, object_pairs_hook=without_repeats)
    try:
        value = load(text)
    except ValueError:
        return
    require_distinct(data, value, partial(load, text))


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `object_pairs_hook`."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f'it gives the key "{key[:80]}" twice.')
        values[key] = value
    return values


def require_distinct(given: Any, validated: Any, validate: Callable[..., Any]) -> None:
    """Raises `ValueError` if validation has left a mapping or a set with fewer entries.

    `validate` does it again, since a TypedDict that only leaves out unknown keys merges none.
    """
    if _merged(given, validated) and (merged := _merged(given, validate(extra="allow"))):
        raise ValueError(f"its type would merge or drop some of the {merged}. Give each once.")


def _merged(given: Any, validated: Any) -> str | None:
    for part, kept in paired(given, validated):
        if isinstance(part, Mapping) and isinstance(kept, Mapping):
            what, is_whole = "keys", len(kept) >= len(part)
        elif isinstance(part, _COLLECTIONS) and isinstance(kept, set | frozenset):
            is_nested = all(isinstance(each, _COLLECTIONS) for each in kept)
            count = _leaves if is_nested else len
            what, is_whole = "members", len(kept) >= len(part) and count(kept) >= count(part)
        else:
            continue
        if not is_whole:
            return f"{what} {str([*part])[:200]}"
    return None


def paired(given: Any, validated: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of some data, with what validation made of it, or `ABSENT` if that is not found."""
    pending = [(given, validated)]
    while pending:
        part, kept = pending.pop()
        if part is kept and not isinstance(part, Mapping | list):
            continue
        while getattr(kept, "__pydantic_root_model__", False):
            kept = kept.root
        yield part, kept
        if kept is ABSENT:
            continue
        if isinstance(part, Mapping):
            found = by_key(part, kept)
            pending += [(value, found.get(key, ABSENT)) for key, value in part.items()]
        elif isinstance(part, list | tuple):
            is_parallel = isinstance(kept, list | tuple | deque) and len(kept) == len(part)
            pending += zip(part, kept if is_parallel else [ABSENT] * len(part), strict=True)


def by_key(given: Mapping[Any, Any], kept: Any) -> Mapping[Any, Any]:
    """The parts of a validated value, under the keys that they were given with."""
    if isinstance(kept, Mapping):
        # Validation keeps the order of a mapping's keys, but not that of a TypedDict's.
        is_in_order = len(kept) == len(given) and all(
            key == old or key not in given for old, key in zip(given, kept, strict=True)
        )
        return dict(zip(given, kept.values(), strict=True)) if is_in_order else kept
    if hasattr(kept, "_asdict"):
        return dict(kept._asdict())
    found = {**_parts(kept)[1], **(getattr(kept, "__pydantic_extra__", None) or {})}
    for name, field in getattr(type(kept), "__pydantic_fields__", {}).items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        if alias := next((a for a in aliases if isinstance(a, str) and a in given), None):
            found.pop(name, None)
            found[alias] = getattr(kept, name, None)
    return found


def _leaves(value: Any) -> int:
    return sum(map(_leaves, value)) if isinstance(value, _COLLECTIONS) else 1


def _first_change(given: Any, back: Any) -> tuple[Any, ...] | None:
    """A change of type is none, since JSON makes a tuple a list and an untyped date text."""
    if hasattr(given, "get_secret_value"):
        return None if given == back else ()
    kind, parts = _parts(given)
    if kind is None:
        if back is ABSENT or (isinstance(given, float | Decimal) and math.isnan(given)):
            return None
        is_compared = isinstance(given, _COMPARED) and type(given) is type(back)
        is_lost = (given is None) != (back is None)
        return () if is_lost or (is_compared and given != back) else None
    other_kind, others = _parts(back)
    if back is None or (kind == other_kind != "object" and len(parts) != len(others)):
        return ()
    for name, part in parts.items():
        other = others.get(name, ABSENT) if kind == other_kind else ABSENT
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
