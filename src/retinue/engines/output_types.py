"""Turning a turn's stored answer back into a value of the type that its target declared."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Protocol, get_type_hints

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from retinue.core.results import RunResult
from retinue.core.round_trips import by_key, paired
from retinue.definitions.bundle import Definitions, Target
from retinue.definitions.orchestrations import WorkflowDefinition
from retinue.definitions.program import Program
from retinue.errors import Refused

Output = TypeVar("Output", default=Any, covariant=True)
Load = Callable[[str, str | None], Any]
"""Gives the object at a path, which resolves from a folder."""
_UNREAD = ("extra_forbidden", "unexpected_keyword_argument")


class Declared(Protocol[Output]):
    """An agent, orchestration or workflow object."""

    @property
    def name(self) -> str: ...

    @cached_property
    def program(self) -> Program: ...

    async def run(self, task: str) -> RunResult[Output]: ...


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


def output_type(definitions: Definitions, target: Target, agent: str | None, load: Load) -> Any:
    """`agent` is who answered, if there was a handoff."""
    if isinstance(found := target.definition, WorkflowDefinition):
        return returned_by(inspect.unwrap(load(found.function, found.folder)))
    typed = (definitions.handed_to(target, agent) if agent else target).typed_by
    return load(typed.output_type, typed.folder) if typed and typed.output_type else None


def typed(output: str, type: Any) -> Any:
    """The type may have changed since the answer was stored, as for a run that is asked again."""
    if type in (None, str):
        return output
    reader = adapter(type)
    try:
        value = reader.validate_json(output)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
    else:
        if not (key := _unread_key(reader, output, value)):
            return value
        cause = f'it has "{key}", which the type would replace with a default'
    raise Refused(
        f"the stored answer does not fit the output type as it is now ({cause}). "
        "Run it under another id, or read it with the type that it was given in."
    )


def _unread_key(reader: TypeAdapter[Any], output: str, value: Any) -> str | None:
    """A key that was dropped from an object that was also given a default, as after a renaming."""
    if not (suspects := set(_in_place_of_others(json.loads(output), value))):
        return None
    try:
        reader.validate_json(output, extra="forbid")  # a type may read names that it does not write
    except ValidationError as error:
        unread = (each["loc"][-1] for each in error.errors() if each["type"] in _UNREAD)
        return next((str(key) for key in unread if key in suspects), None)
    return None


def _in_place_of_others(data: Any, value: Any) -> Iterator[str]:
    for given, kept in paired(data, value):
        if isinstance(given, dict) and (fields := by_key(given, kept).keys()) - given.keys():
            yield from given.keys() - fields
