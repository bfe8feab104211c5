"""What carries out turns. Each engine is a module that follows `runtime.turn.Engine`."""

from functools import cache
from importlib import import_module
from typing import cast

from retinue.errors import DefinitionError
from retinue.runtime.turn import Engine


@cache
def engine(name: str) -> Engine:
    """Import the module of that name on first use, so that a run pays only for its own."""
    module = f"{__name__}.{name}"
    try:
        return cast(Engine, import_module(module))
    except ModuleNotFoundError as error:
        if error.name == module:
            raise DefinitionError(f"this version of Retinue has no {name} engine.") from None
        raise
