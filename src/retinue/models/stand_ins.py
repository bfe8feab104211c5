"""What tests put in place of real models, for the whole process."""

import os
from collections.abc import Collection
from typing import Any

import msgspec

from retinue.definitions.agents import AgentDefinition
from retinue.errors import RetinueError

FORBIDDING = "RETINUE_NO_REAL_MODELS"


class StandIn(msgspec.Struct, eq=False):
    name: str
    """Of a model, or the one that `objects` has it under."""
    agents: Collection[str] | None
    """None stands for all."""


active: list[StandIn] = []
"""The innermost last."""
objects: dict[str, Any] = {}


def models_of(agent: AgentDefinition, model: str | None) -> tuple[str | None, ...]:
    """The names of the model that it uses, and then of its fallbacks."""
    for each in reversed(active):
        if each.agents is None or agent.name in each.agents:
            return (each.name,)
    return (model, *agent.fallback_models)


def require_allowed(name: str) -> None:
    """Not a `ModelError`, which would be retried or fall back."""
    if os.environ.get(FORBIDDING, "0") not in ("", "0"):
        raise RetinueError(
            f"a request to {name} was refused, because real models are forbidden in this test. "
            "Replace the model with retinue.testing.override(model=...).",
            code="REAL_MODEL_FORBIDDEN",
        )
