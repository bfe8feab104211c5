"""Orchestrations and workflows: targets that are run by code, not by a model."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from retinue.definitions.agents import Folder
from retinue.definitions.base import Definition, Fields, Name
from retinue.definitions.limits import Limits, Positive

Strategy = Literal["sequential", "parallel", "router", "hierarchical", "debate"]


class Participant(Fields):
    spellings = {"agent": "agent_name", "name": "agent_name"}

    agent_name: Name
    role: str = ""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, data: Any) -> Any:
        return {"agent_name": data} if isinstance(data, str) else data


class StrategySettings(Fields):
    max_concurrency: Positive = 4
    rounds: Annotated[int, Field(gt=0, le=1000)] = 1
    manager: Name | None = None
    judge: Name | None = None
    aggregator: Name | None = None
    router_agent: Name | None = None
    router_rules: dict[str, Name] = {}
    default: Name | None = None
    model: str | None = Field(None, description="The model of the coordinating role.")


class OrchestrationDefinition(Definition):
    strategy: Strategy
    participants: Annotated[list[Participant], Field(min_length=1)]
    settings: StrategySettings = Field(default_factory=StrategySettings)
    limits: Limits | None = None

    def coordinator(self) -> str | None:
        """The aggregator, router, manager or judge: from the settings, else by role."""
        role, named = {
            "sequential": (None, None),
            "parallel": ("aggregator", self.settings.aggregator),
            "router": ("router", self.settings.router_agent),
            "hierarchical": ("manager", self.settings.manager),
            "debate": ("judge", self.settings.judge),
        }[self.strategy]
        return named or next((p.agent_name for p in self.participants if p.role == role), None)

    def members(self) -> list[str]:
        """Every target that a run may dispatch to."""
        names = [*(participant.agent_name for participant in self.participants), self.coordinator()]
        if self.strategy == "router":
            names += [self.settings.default, *self.settings.router_rules.values()]
        return [name for name in dict.fromkeys(names) if name]


class WorkflowDefinition(Definition):
    function: str = Field(description="module:function")
    limits: Limits | None = None
    folder: Folder = None
