"""What stands for a model in a replay, where every reply comes from the recording."""

from collections.abc import Mapping, Sequence

from retinue.core.events import Reply
from retinue.core.prompts import ModelSpec
from retinue.definitions.bundle import Definitions
from retinue.definitions.models import ModelSettings
from retinue.models.pool import model_definition
from retinue.models.protocol import ModelError, Request


class RecordedModel:
    priced = True

    def __init__(self, spec: ModelSpec) -> None:
        self.name, self.context_tokens = spec.name, spec.context_tokens
        self.settings = ModelSettings.parse(spec.definition.get("settings", {}))

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return 0

    async def reply(self, request: Request) -> Reply:
        raise ModelError("this is a replay, which sends nothing to a model.")


def recorded_spec(
    name: str | None,
    definitions: Definitions,
    environ: Mapping[str, str],
    recorded: Sequence[ModelSpec],
) -> ModelSpec:
    """A test that chooses no model has the default of the run that was recorded."""
    has_default = any(each.default and each.kind == "chat" for each in definitions.models)
    if recorded and not (name or has_default or environ.get("RETINUE_MODEL")):
        return recorded[0]
    definition = model_definition(name, definitions, environ)
    windows = (each.context_tokens for each in recorded if each.name == definition.model)
    window = definition.context_tokens or next(windows, None)
    return ModelSpec(definition.model, definition.request_fields(), window)
