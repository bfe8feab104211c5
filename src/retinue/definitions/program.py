"""Definitions together with the Python objects that they name."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from retinue.definitions.bundle import Definitions
from retinue.definitions.captures import Fingerprint, fingerprints
from retinue.definitions.code import Code, import_object
from retinue.errors import DefinitionError


@dataclass(eq=False)
class Program:
    """What a file or a Python object brings to a dispatch. Only its definitions are stored."""

    definitions: Definitions
    code: Code = field(default_factory=dict)
    source: tuple[str, str] | None = None
    """The MODULE:OBJECT that a command imported it as, and the folder that this was named in."""

    def is_like(self, other: "Program") -> bool:
        """Whether both declare the same, with functions that were made around the same values."""
        captured = [[each.by_type for each in p.fingerprints.values()] for p in (self, other)]
        return (
            self.definitions.to_data() == other.definitions.to_data() and captured[0] == captured[1]
        )

    def over(self, other: "Program") -> "Program":
        """This, and whatever `other` has under other names."""
        definitions = self.definitions.over(other.definitions)
        return Program(definitions, other.code | self.code, self.source)

    @cached_property
    def fingerprints(self) -> dict[str, Fingerprint]:
        return fingerprints(self.code)


def import_target(reference: str, folder: str) -> Any:
    """The agent, orchestration or workflow that MODULE:OBJECT or FILE.py:OBJECT stands for."""
    module, _, attribute = reference.rpartition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.normpath(os.path.join(folder, module[:-3])))
    target = import_object(f"{module}:{attribute}", folder)
    if isinstance(target, type) or not hasattr(target, "declare"):
        raise DefinitionError(f"{reference} is not an agent, orchestration or workflow.")
    return target
