"""Capabilities: memory, knowledge and knowledge graphs, each of which brings its own tools."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from retinue.definitions.base import Fields, Name
from retinue.definitions.graphs import Graph, GraphConfig
from retinue.definitions.limits import Positive
from retinue.errors import DefinitionError


class MemoryConfig(Fields):
    max_entries: Positive | None = Field(
        default=None, description="For each user. Past it, the oldest are forgotten."
    )
    retention_days: Annotated[float, Field(gt=0)] | None = None


class KnowledgeConfig(Fields):
    collection: Name | None = Field(default=None, description="By default, the agent's name.")
    sources: list[str] = Field(
        default=[], description="Files and folders that are kept in the collection."
    )
    embedding_model: str | None = Field(
        default=None, description="By default, the default one, if any."
    )
    top_k: Annotated[int, Field(gt=0, le=50)] = 5


CONFIGS: dict[str, type[Fields]] = {
    "memory": MemoryConfig,
    "knowledge": KnowledgeConfig,
    "knowledge_graph": GraphConfig,
}


class Capability(Fields):
    type: Literal["memory", "knowledge", "knowledge_graph"]
    enabled: bool = True
    config: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _bare_type(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _valid_config(self) -> Self:
        try:
            config = CONFIGS[self.type].parse(self.config)
            if isinstance(config, GraphConfig) and (config.entity_types or config.entities):
                Graph(config).check()
        except DefinitionError as error:
            raise ValueError(f"in the config of {self.type}, {error}") from None
        return self
