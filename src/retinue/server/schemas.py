"""JSON Schemas of definitions, as they may be written."""

from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.base import Fields
from retinue.definitions.engine_options import ENGINE_OPTIONS


class AsWritten(GenerateJsonSchema):
    """Adds the other spellings of fields."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        target = self.resolve_ref_schema(described)
        for spelling, field in getattr(schema["cls"], "spellings", {}).items():
            same = {"title": spelling, "description": f'Another spelling of "{field}".'}
            target["properties"][spelling] = target["properties"][field] | same
        return described


@cache
def agent_schema() -> dict[str, Any]:
    classes: list[type[Fields]] = [AgentDefinition, *ENGINE_OPTIONS.values()]
    _, described = models_json_schema(
        [(cls, "validation") for cls in classes], schema_generator=AsWritten
    )
    shared = described["$defs"]
    options = {name: {"$ref": f"#/$defs/{cls.__name__}"} for name, cls in ENGINE_OPTIONS.items()}
    conditions = [
        {
            "if": {"properties": {"engine": {"const": engine}}, "required": ["engine"]},
            "then": {"properties": {"options": reference}},
        }
        for engine, reference in options.items()
    ]
    agent = shared.pop(AgentDefinition.__name__)
    return {"$schema": AsWritten.schema_dialect, **agent, "allOf": conditions, "$defs": shared}
