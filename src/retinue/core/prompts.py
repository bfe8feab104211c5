"""All of a model request but its history. A tree stores each one once, by hash."""

from typing import Any

from retinue.core.events import Message, Reply
from retinue.core.values import Value


class ModelSpec(Value):
    """A model, by the name that its replies carry."""

    name: str
    definition: dict[str, Any] = {}
    """The fields of its definition that shape a request. Empty for a Python object."""
    context_tokens: int | None = None


class ToolSpec(Value):
    name: str
    description: str
    parameters: dict[str, Any]
    server: str = ""
    """The MCP server that offered it, which a replay does not start."""
    instructions: str = ""
    """What that server added to the system prompt."""


class StoredPrompt(Value):
    models: tuple[ModelSpec, ...]
    """The agent's model, and then its fallbacks."""
    system: str = ""
    preset: tuple[Message | Reply, ...] = ()
    """The dialogue that comes before the history."""
    tools: tuple[ToolSpec, ...] = ()
    settings: dict[str, Any] = {}
    output_schema: dict[str, Any] | None = None
    may_call: bool = True
    forces_call: bool = False
    """Whether `tool_choice` binds this request, as it does the first of a turn."""
    window: int | None = None
    """The size of the context, by which long results were cut."""
    varying: str = ""
    """The end of `system` that came from the run."""
