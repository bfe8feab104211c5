"""Telling apart functions that share a name but have closed over different values.

A factory such as `make(tenant)` gives functions with one import path and different behaviour. Code
is never stored, so a turn keeps a digest of those values, and is not resumed with other ones.
"""

import dataclasses
import enum
import hashlib
import inspect
import itertools
import logging
import os
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from numbers import Number
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, get_origin

from msgspec import Struct, structs
from pydantic import BaseModel

from retinue.definitions.code import Code, path_of
from retinue.errors import MissingCode

MAX_DEPTH = 8
MAX_VALUES = 10_000
"""What lies beyond these is treated like an object that cannot be looked into."""

_PLAIN_MODULES = ("datetime", "decimal", "fractions", "pathlib", "re", "uuid")
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_THIS_PROCESS = os.urandom(8).hex()


class Fingerprint(NamedTuple):
    """The two differ if it holds an object that cannot be looked into, such as a connection."""

    by_type: str
    """Such an object counts by its class."""
    by_identity: str
    """Such an object equals only itself, and so nothing in another process."""


_known: dict[int, Fingerprint] = {}


def fingerprint(function: object) -> Fingerprint:
    """Of the values as they were when this was first asked, since a function may change them."""
    if known := _known.get(id(function)):
        return known
    walk = _Walk()
    walk.add(function, 0)
    found = Fingerprint(_digest(walk.words), _digest(walk.words + walk.identities))
    with suppress(TypeError):  # it takes no weak reference
        weakref.finalize(function, _known.pop, id(function), None)
        _known[id(function)] = found
    return found


def fingerprints(code: Code) -> dict[str, Fingerprint]:
    """Of the functions that their paths do not import."""
    return {
        path: fingerprint(thing)
        for path, thing in code.items()
        if "<" in path and _is_function(thing)
    }


def digest_of(value: object, name_of: Callable[[object], str | None]) -> tuple[str, str | None]:
    """Of all that a value holds now, and the class of any part that cannot be looked into.

    An object for which `name_of` gives a name counts by that name.
    """
    walk = _Walk(name_of, depth=100, values=sys.maxsize)
    walk.add(value, 0)
    return _digest(walk.words), next(iter(walk.opaque), None)


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Of a record, or of an instance of one of the application's classes."""
    kind = type(value)
    if _word(value) is not None or isinstance(value, _CONTAINERS) or hasattr(kind, "declare"):
        return None
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Struct):
        return structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if not (isinstance(value, SimpleNamespace | BaseException) or _is_applications(kind)):
        return None
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    found |= {"args": value.args} if isinstance(value, BaseException) else {}
    return found | getattr(value, "__dict__", {})


def is_importable(function: Any) -> bool:
    """Whether its name leads to it, so that the name is all there is to know."""
    found: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in getattr(function, "__qualname__", "<").split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is function


def require_same_captures(stored: Mapping[str, str], code: Code) -> None:
    for path, digest in stored.items():
        if path in code and digest not in fingerprint(code[path]):
            raise MissingCode(
                f'"{path}" was made around other values than the function that this run began '
                "with, so it could act for someone else. Pass such values as deps, or go on with "
                "the run's own agent and the same id."
            )


def _is_function(thing: object) -> bool:
    """Code also holds output types and model objects."""
    is_type = isinstance(thing, type) or get_origin(thing) is not None
    acts = callable(thing) or hasattr(thing, "around_tool")  # the second is middleware
    return acts and not is_type and not hasattr(thing, "reply")


def _digest(words: list[str]) -> str:
    return hashlib.blake2b(repr(words).encode(errors="replace"), digest_size=8).hexdigest()


class _Walk:
    def __init__(
        self,
        name_of: Callable[[object], str | None] = lambda _: None,
        depth: int = MAX_DEPTH,
        values: int = MAX_VALUES,
    ) -> None:
        self._name_of, self._most_depth, self._most_values = name_of, depth, values
        self.words: list[str] = []
        self.opaque: list[str] = []
        self.identities: list[str] = []
        self._inside: set[int] = set()

    def add(self, value: object, depth: int) -> None:
        if (word := _word(value)) is not None:
            self.words.append(word)
            return
        if not isinstance(value, _CONTAINERS) and (name := self._name_of(value)):
            self.words.append(name)
            return
        self.words.append(stable_path(value if inspect.isfunction(value) else type(value)))
        if id(value) in self._inside:
            return
        within_bounds = depth < self._most_depth and len(self.words) < self._most_values
        parts = _parts(value) if within_bounds else None
        if parts is None or len(parts) > self._most_values:
            self.opaque.append(type(value).__name__)
            self.identities.append(f"{_THIS_PROCESS} {id(value)}")
            return
        self._inside.add(id(value))
        self.words.append(str(len(parts)))
        for part in parts:
            self.add(part, depth + 1)
        self._inside.remove(id(value))


def stable_path(thing: Any) -> str:
    """The same whether its file was run as a script or imported."""
    module, _, name = path_of(thing).partition(":")
    if module == "__main__":
        main = sys.modules[module]
        spec, file = getattr(main, "__spec__", None), getattr(main, "__file__", module)
        module = spec.name if spec else Path(file).stem
    return f"{module}:{name}"


def _word(value: object) -> str | None:
    """Text that stands for a value that has no parts, the same in every process."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type) or (callable(value) and is_importable(value)):
        return stable_path(value)
    if isinstance(value, MethodDescriptorType):
        return value.__qualname__
    if isinstance(value, logging.Logger):
        return value.name
    if value is None or isinstance(value, str | bytes | bytearray | Number | range | enum.Enum):
        return repr(value)
    return repr(value) if type(value).__module__.partition(".")[0] in _PLAIN_MODULES else None


def _parts(value: Any) -> Sequence[object] | None:
    """None for an object of another library, whose insides differ from one process to the next."""
    if inspect.isfunction(value):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        code = [value.__code__] if value.__name__ == "<lambda>" else []
        return [*map(_content, value.__closure__ or ()), *defaults, *code]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, BuiltinFunctionType):
        return [value.__name__, value.__self__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict):
        return list(itertools.chain.from_iterable(value.items()))
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda member: digest_of(member, lambda _: None)[0])
    if hasattr(type(value), "declare"):  # an agent, orchestration or workflow
        return [value.name, *(each.by_type for each in value.program.fingerprints.values())]
    attributes = attributes_of(value)
    return None if attributes is None else [attributes]


def _content(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is assigned later
        return None


@cache
def _installed() -> tuple[str, ...]:
    return tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _is_applications(cls: type) -> bool:
    """Whether a class is the application's own, and not of Python or an installed package."""
    if cls.__module__ == "__main__":
        return True
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return bool(
        file and not file.startswith(_installed()) and not cls.__module__.startswith("retinue.")
    )
