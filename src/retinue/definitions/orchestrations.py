"""Orchestrations and workflows: targets that are run by code, not by a model."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from retinue.definitions.agents import Folder, MiddlewarePaths
from retinue.definitions.base import Definition, Fields, Name
from retinue.definitions.limits import Limits, Positive

Strategy = Literal["sequential", "parallel", "router", "hierarchical", "debate"]
COORDINATING_ROLES = {
    "parallel": "aggregator",
    "router": "router",
    "hierarchical": "manager",
    "debate": "judge",
}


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
    model: str | None = Field(default=None, description="The model of the coordinating role.")


class OrchestrationDefinition(Definition):
    strategy: Strategy
    participants: Annotated[list[Participant], Field(min_length=1)]
    settings: StrategySettings = Field(default_factory=StrategySettings)
    middleware: MiddlewarePaths = []
    limits: Limits | None = None
    folder: Folder = None

    def coordinator(self) -> str | None:
        """The aggregator, router, manager or judge: from the settings, else by role."""
        if not (role := COORDINATING_ROLES.get(self.strategy)):
            return None
        named: str | None = getattr(self.settings, "router_agent" if role == "router" else role)
        by_role = (p.agent_name for p in self.participants if p.role.lower() == role)
        return named or next(by_role, None)

    def workers(self) -> list[Participant]:
        """The participants that do not coordinate. To do both, an agent is listed twice."""
        role = COORDINATING_ROLES.get(self.strategy)
        listed = {each.agent_name for each in self.participants if each.role.lower() == role}
        named = {self.coordinator()} - listed
        return [
            p for p in self.participants if p.role.lower() != role and p.agent_name not in named
        ]

    def default_route(self) -> str | None:
        """Who takes what a router has no rule for: from the settings, else by role or name."""
        marked = (p.agent_name for p in self.workers() if "default" in (p.role, p.agent_name))
        return self.settings.default or next(marked, None)

    def roles(self) -> dict[str, str]:
        roles = {each.agent_name: each.role for each in self.participants}
        if coordinator := self.coordinator():
            roles[coordinator] = COORDINATING_ROLES[self.strategy]
        return roles

    def members(self) -> list[str]:
        """Every target that a run may dispatch to."""
        names = [*(participant.agent_name for participant in self.participants), self.coordinator()]
        if self.strategy == "router":
            names += [self.settings.default, *self.settings.router_rules.values()]
        return [name for name in dict.fromkeys(names) if name]


class WorkflowDefinition(Definition):
    function: str = Field(description="module:function")
    middleware: MiddlewarePaths = []
    limits: Limits | None = None
    folder: Folder = None
