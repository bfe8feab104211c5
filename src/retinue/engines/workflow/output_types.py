"""Turning a turn's stored answer back into a value of the type that its target declared."""

import inspect
from collections.abc import Callable
from typing import Any

from retinue.definitions.bundle import Definitions, Target
from retinue.definitions.orchestrations import WorkflowDefinition
from retinue.engines.workflow.values import adapter, returned_by

Load = Callable[[str, str | None], Any]
"""Gives the object at a path, which resolves from a folder."""


def output_type(definitions: Definitions, target: Target, agent: str | None, load: Load) -> Any:
    """`agent` is who answered, if there was a handoff."""
    if isinstance(found := target.definition, WorkflowDefinition):
        return returned_by(inspect.unwrap(load(found.function, found.folder)))
    typed = (definitions.handed_to(target, agent) if agent else target).typed_by
    return load(typed.output_type, typed.folder) if typed and typed.output_type else None


def typed(output: str, type: Any) -> Any:
    return output if type in (None, str) else adapter(type).validate_json(output)
