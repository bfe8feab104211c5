"""What a step depends on: its function, all that the function is bound to, and its arguments."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import ModuleType
from typing import Any

from retinue.definitions.captures import attributes_of, digest_of, is_importable, stable_path
from retinue.engines.workflow.values import Stored, dump_value, load_stored
from retinue.errors import RetinueError

DEPS_DEPTH = 3
DEPS_VALUES = 1000
MOST_CHANGED = 100_000
"""Characters of JSON for one thing that a step has changed."""


class Inputs:
    """Values count by what they hold, and objects by the global or the part of `deps` they are."""

    def __init__(self, call: "partial[Any]", context: Any, globals: Mapping[str, Any]) -> None:
        self._call, self._context, self._globals = call, context, globals
        self.name: str = getattr(call.func, "__qualname__", type(call.func).__qualname__)

    def digests(self) -> dict[str, str]:
        """By a name such as `self.email`. It raises if something cannot be told from its like."""
        found = {}
        for slot, value in self._slots():
            found[slot], opaque = digest_of(value, self._name_of)
            if opaque:
                raise RetinueError(
                    f'the step "{self.name}" depends on a {opaque} ({slot}), which a replay could '
                    "not tell from another. Name the step, as in ctx.step(..., key=order_id), or "
                    "take that object from ctx.deps or a global."
                )
        return found

    def changed_since(self, before: Mapping[str, str]) -> dict[str, str]:
        """The present digest of each slot that differs. It is empty for one that has gone."""
        now = {slot: self._digest(value) for slot, value in self._slots()}
        slots = before.keys() | now.keys()
        return {slot: now.get(slot, "") for slot in slots if now.get(slot) != before.get(slot)}

    def dump(self, changed: Mapping[str, str]) -> dict[str, tuple[str, str | None]]:
        """The values of those slots that come back from JSON as they are."""
        stored: dict[str, tuple[str, str | None]] = {}
        for slot, value in self._slots() if changed else ():
            if slot not in changed:
                continue
            with suppress(TypeError, ValueError):
                dumped = dump_value(value, slot)
                is_small = len(dumped.json) < MOST_CHANGED
                if is_small and self._digest(load_stored(dumped)) == changed[slot]:
                    stored[slot] = dumped
        return stored

    def restore(self, slot: str, stored: Stored) -> None:
        """Make a step's change again. A container changes in place, since others hold it too."""
        name, _, attribute = slot.partition(".")
        present, value = dict(self._slots()).get(slot), load_stored(stored)
        if isinstance(present, list) and isinstance(value, list):
            present[:] = value
        elif isinstance(present, dict | set) and isinstance(value, dict | set):
            present.clear()
            present.update(value)
        elif attribute:
            setattr(dict(self._whole_values())[name], attribute, value)
        elif name.startswith("variable "):
            function: Any = self._call.func
            place = function.__code__.co_freevars.index(name.removeprefix("variable "))
            function.__closure__[place].cell_contents = value

    def _digest(self, value: object) -> str:
        return digest_of(value, self._name_of)[0]

    def _slots(self) -> Iterator[tuple[str, Any]]:
        """An object's attributes are slots of their own, since a step often changes a few."""
        for slot, value in self._whole_values():
            attributes = attributes_of(value)
            if attributes is None or self._name_of(value):
                yield slot, value
            else:
                yield slot, type(value)
                yield from ((f"{slot}.{name}", part) for name, part in attributes.items())

    def _whole_values(self) -> Iterator[tuple[str, Any]]:
        function: Any = self._call.func
        owner = getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, ModuleType):
            yield "self", owner
            function = getattr(function, "__func__", function.__name__)
        if inspect.isfunction(function) and not is_importable(function):
            yield from _bound_values(function)
        else:
            yield "function", function
        yield from ((f"argument {place}", value) for place, value in enumerate(self._call.args, 1))
        yield from ((f"argument {name}", value) for name, value in self._call.keywords.items())

    def _name_of(self, value: object) -> str | None:
        return "ctx" if value is self._context else self._names.get(id(value))

    @cached_property
    def _names(self) -> dict[int, str]:
        own_module = sys.modules.get(getattr(self._call.func, "__module__", None) or "")
        names: dict[int, str] = {}
        for known in (vars(own_module) if own_module else {}, self._globals):
            names |= {id(value): f"global {name}" for name, value in list(known.items())[::-1]}
        return names | dict(list(_parts_of_deps(self._context.deps))[::-1])


def _bound_values(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield "function", stable_path(function)
    if function.__name__ == "<lambda>":
        yield "code", code
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"variable {name}", cell.cell_contents
        except ValueError:  # it is assigned later
            continue
    defaults = dict(enumerate(function.__defaults__ or (), 1)) | (function.__kwdefaults__ or {})
    yield from ((f"default {name}", value) for name, value in defaults.items())


def _parts_of_deps(deps: Any) -> Iterator[tuple[int, str]]:
    """By attribute and by key. A place in a list is no name, since the list may change."""
    level = [("deps", deps)]
    for _ in range(DEPS_DEPTH):
        yield from ((id(value), name) for name, value in level)
        level = [
            (f"{name}.{key}", part)
            for name, value in level
            for key, part in (
                value if isinstance(value, dict) else attributes_of(value) or {}
            ).items()
            if isinstance(key, str)
        ][:DEPS_VALUES]
