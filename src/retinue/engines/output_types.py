"""Turning a turn's stored answer back into a value of the type that its target declared."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Protocol, get_type_hints

from pydantic import TypeAdapter
from typing_extensions import TypeVar

from retinue.core.results import RunResult
from retinue.definitions.bundle import Definitions, Target
from retinue.definitions.orchestrations import WorkflowDefinition
from retinue.definitions.program import Program

Output = TypeVar("Output", default=Any, covariant=True)
Load = Callable[[str, str | None], Any]
"""Gives the object at a path, which resolves from a folder."""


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
    return output if type in (None, str) else adapter(type).validate_json(output)
