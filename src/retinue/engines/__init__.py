"""What carries out turns. Each engine is a module that follows `host.turn.Engine`."""

from functools import cache
from importlib import import_module
from typing import cast

from retinue.errors import DefinitionError
from retinue.host.turn import Engine

_CODING_AGENTS = ("claude", "codex", "acp")


@cache
def engine(name: str) -> Engine:
    """Import the module of that name on first use, so that a run pays only for its own."""
    package = f"{__name__}.coding" if name in _CODING_AGENTS else __name__
    module = f"{package}.{name}"
    try:
        return cast(Engine, import_module(module))
    except ModuleNotFoundError as error:
        if error.name == module:
            raise DefinitionError(f"this version of Retinue has no {name} engine.") from None
        raise
