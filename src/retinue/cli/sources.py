"""What FILE or MODULE:OBJECT stands for."""

import os
import re
from dataclasses import dataclass
from typing import cast

from retinue.definitions.program import Program, import_target
from retinue.errors import DefinitionError
from retinue.library.declaration import Declaration, Target
from retinue.library.runnable import Runnable
from retinue.library.runtime import Runtime


@dataclass
class _Imported:
    """An agent, orchestration or workflow, with where it can be imported from again."""

    target: Runnable
    source: tuple[str, str]

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def program(self) -> Program:
        return Program(self.target.program.definitions, self.target.program.code, self.source)

    def declare(self, declaration: Declaration) -> None:
        self.target.declare(declaration)


async def load_target(runtime: Runtime, source: str, name: str | None) -> Target | str:
    if source.endswith(".py"):
        raise DefinitionError(f"name the agent in that file, as in {source}:lead.")
    if not os.path.exists(source) and re.fullmatch(r"[\w-]+", source):
        raise DefinitionError(
            f'no file "{source}". For a saved agent or team, use: retinue request {source} "TASK"'
        )
    if os.path.exists(source) or ":" not in source:
        definitions = await runtime.load(source)
        return name or definitions.default_target()
    return cast(Target, _Imported(import_target(source, os.getcwd()), (source, os.getcwd())))
