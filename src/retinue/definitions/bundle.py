"""A set of definitions, and finding in it what a name stands for."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, TypeVar, cast, get_args

import msgspec

from retinue.definitions.agents import AgentDefinition, EngineName, Persona, Team
from retinue.definitions.base import VARIABLE, Definition, Fields
from retinue.definitions.limits import BudgetDefinition, Limits
from retinue.definitions.models import ModelDefinition, model_id
from retinue.definitions.orchestrations import OrchestrationDefinition, WorkflowDefinition
from retinue.definitions.resources import Environment, HttpTool, McpServer, Vault
from retinue.errors import DefinitionError, NotFound, Refused, suggestion

D = TypeVar("D", bound=Definition)

KINDS: dict[str, type[Definition]] = {
    "models": ModelDefinition,
    "mcp_servers": McpServer,
    "http_tools": HttpTool,
    "environments": Environment,
    "vaults": Vault,
    "budgets": BudgetDefinition,
    "personas": Persona,
    "agents": AgentDefinition,
    "teams": Team,
    "orchestrations": OrchestrationDefinition,
    "workflows": WorkflowDefinition,
}
KIND_OF = {cls: kind for kind, cls in KINDS.items()}
TARGET_KINDS = ("agents", "teams", "orchestrations", "workflows")
"""These share one namespace."""

SHELL_JOB = "(shell)"
"""The target of a shell job. Nothing can be saved under this name."""

TargetKind = Literal["agent", "team", "orchestration", "workflow"]


def namespace(kind: str) -> str:
    return "targets" if kind in TARGET_KINDS else kind


def key_of(definition: Definition) -> tuple[str, str]:
    """No two definitions of one set have the same."""
    return namespace(KIND_OF[type(definition)]), definition.name


def noun(kind: str) -> str:
    return {"mcp_servers": "MCP server", "http_tools": "HTTP tool"}.get(kind, kind[:-1])


class Target(msgspec.Struct, frozen=True):
    """What a turn is dispatched to. A team is run as its entry agent."""

    name: str
    kind: TargetKind
    definition: AgentDefinition | OrchestrationDefinition | WorkflowDefinition
    team: Team | None = None
    limits: Limits | None = None
    entry: AgentDefinition | None = None
    """After a handoff, the agent that the session began with."""

    @property
    def agent(self) -> AgentDefinition | None:
        return self.definition if isinstance(self.definition, AgentDefinition) else None

    @property
    def typed_by(self) -> AgentDefinition | None:
        """The agent whose `output_type` it answers in: itself, or else the session's first."""
        for each in (self.agent, self.entry):
            if each and each.output_type:
                return each
        return None

    @property
    def engine(self) -> str:
        return self.definition.engine if isinstance(self.definition, AgentDefinition) else self.kind


class Definitions(Fields):
    spellings = {"schemas": "teams"}

    models: list[ModelDefinition] = []
    mcp_servers: list[McpServer] = []
    http_tools: list[HttpTool] = []
    environments: list[Environment] = []
    vaults: list[Vault] = []
    budgets: list[BudgetDefinition] = []
    personas: list[Persona] = []
    agents: list[AgentDefinition] = []
    teams: list[Team] = []
    orchestrations: list[OrchestrationDefinition] = []
    workflows: list[WorkflowDefinition] = []

    @classmethod
    def of(cls, definitions: Iterable[Definition]) -> "Definitions":
        kinds: dict[str, Any] = {kind: [] for kind in KINDS}
        for definition in definitions:
            kinds[KIND_OF[type(definition)]].append(definition)
        return cls.model_construct(None, **kinds)

    def to_data(self) -> dict[str, Any]:
        """Kind by kind, so that no schema is built for a kind that is not in use."""
        return {
            kind: [d.to_data() for d in found] for kind in KINDS if (found := getattr(self, kind))
        }

    def each(self) -> Iterator[Definition]:
        for kind in KINDS:
            yield from getattr(self, kind)

    def over(self, other: "Definitions") -> "Definitions":
        """These definitions, and those of `other` whose names they do not take.

        A team of `other` whose entry agent is replaced is left out, so that it cannot hand its
        relations to an unrelated agent of the same name.
        """
        kept = [
            definition
            for key, definition in other.index.items()
            if key not in self.index
            and not (
                isinstance(definition, Team) and self.find(AgentDefinition, definition.entry_agent)
            )
        ]
        return Definitions.of([*self.each(), *kept]) if kept else self

    @cached_property
    def index(self) -> dict[tuple[str, str], Definition]:
        return {key_of(definition): definition for definition in self.each()}

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names in every `${VAR}`."""
        texts = _texts(self.to_data())
        return frozenset(match[1] for text in texts for match in VARIABLE.finditer(text))

    def names(self, *kinds: str) -> list[str]:
        return [definition.name for kind in kinds for definition in getattr(self, kind)]

    def find(self, cls: type[D], name: str | None) -> D | None:
        found = self.index.get((namespace(KIND_OF[cls]), name)) if name else None
        return found if found and isinstance(found, cls) else None

    def get(self, cls: type[D], name: str) -> D:
        if found := self.find(cls, name):
            return found
        kind = KIND_OF[cls]
        raise NotFound(f'no {noun(kind)} named "{name}".{suggestion(name, self.names(kind))}')

    def target(self, name: str, team: Team | None = None) -> Target:
        """Resolve a name. Within `team`, an agent delegates by that team's relations alone."""
        key = (name, team.name if team else None)
        if not (target := self._known_targets.get(key)):
            target = self._target(name, team)
            if ("targets", name) in self.index:  # anyone may make up any number of the others
                self._known_targets[key] = target
        return target

    def _target(self, name: str, team: Team | None) -> Target:
        found = self.index.get(("targets", name)) or self._unsaved_agent(name)
        if isinstance(found, OrchestrationDefinition):
            return Target(name, "orchestration", found, limits=found.limits)
        if isinstance(found, WorkflowDefinition):
            return Target(name, "workflow", found, limits=found.limits)
        if isinstance(found, Team):
            return _entry(name, "team", self.get(AgentDefinition, found.entry_agent), found)
        agent = cast(AgentDefinition, found)
        if team:
            return Target(agent.name, "agent", agent, team, agent.limits)
        teams = (
            self._teams_by_entry.get(agent.name, [])
            if self.find(AgentDefinition, agent.name)
            else []
        )
        if len(teams) > 1:
            names = ", ".join(team.name for team in teams)
            raise Refused(f'"{name}" is the entry agent of several teams. Name one: {names}.')
        return _entry(name, "agent", agent, teams[0] if teams else None)

    def delegates(self, target: Target) -> list[Target]:
        """What a target may hand work to."""
        return (
            list(self.delegates_by_name(target).values())
            if target.team
            else self._delegates(target)
        )

    def handoffs(self, holder: Target) -> list[Target]:
        """The agents that it may hand its session to."""
        if not holder.team:
            return []
        names = (
            relation.target
            for relation in holder.team.relations
            if relation.handoff and relation.source == holder.definition.name
        )
        found = (self.handed_to(holder, name) for name in dict.fromkeys(names))
        return [each for each in found if each.agent and each.agent.enabled]

    def handed_to(self, holder: Target, name: str) -> Target:
        agent = self.get(AgentDefinition, name)
        return Target(name, "agent", agent, holder.team, agent.limits, holder.entry or holder.agent)

    @cached_property
    def has_middleware(self) -> bool:
        return any(getattr(definition, "middleware", None) for definition in self.each())

    def delegates_by_name(self, member: Target) -> dict[str, Target]:
        """The same for a member of a team, which is worked out once."""
        assert member.team
        key = (member.team.name, member.definition.name)
        if key not in self._known_delegates:
            self._known_delegates[key] = {child.name: child for child in self._delegates(member)}
        return self._known_delegates[key]

    def _delegates(self, target: Target) -> list[Target]:
        if isinstance(target.definition, OrchestrationDefinition):
            return [self.target(name) for name in target.definition.members()]
        if not target.team or not target.team.delegation:
            return []
        names = self._relations.get((target.team.name, target.definition.name), {})
        children = (self.target(name, target.team) for name in names)
        return [child for child in children if not child.agent or child.agent.enabled]

    def default_target(self) -> str:
        """The only team, orchestration or workflow that no other uses, else the only agent."""
        used = {relation.target for team in self.teams for relation in team.relations}
        used |= {name for each in self.orchestrations for name in each.members()}
        names = [n for n in self.names("teams", "orchestrations", "workflows") if n not in used]
        names = names or self.names("agents")
        if len(names) == 1:
            return names[0]
        if not names:
            raise DefinitionError("nothing here can be run. Define an agent.")
        raise DefinitionError(
            f"there are several targets. Choose with --target: {', '.join(names)}."
        )

    def _unsaved_agent(self, name: str) -> AgentDefinition:
        """The agent meant by `provider:model`, `ENGINE` or `ENGINE/PROFILE`."""
        if name == SHELL_JOB:
            return AgentDefinition(name="shell").model_copy(update={"engine": "shell"})
        if ":" in name:
            try:
                return AgentDefinition(name="assistant", model=model_id(name))
            except ValueError as error:
                raise NotFound(str(error)) from None
        engine, _, profile = name.partition("/")
        if engine not in get_args(EngineName):
            hint = suggestion(name, self.names(*TARGET_KINDS))
            if name.endswith((".yaml", ".yml", ".md")):
                hint = " Only a person, on the machine that has the store, can run a file."
            raise NotFound(f'no agent, team or orchestration named "{name}".{hint}')
        if not profile:
            return AgentDefinition.parse({"name": engine, "engine": engine})
        agent = self.get(AgentDefinition, profile)
        if agent.engine != engine:
            raise Refused(f'"{profile}" runs on {agent.engine}. Use {agent.engine}/{profile}.')
        return agent

    @cached_property
    def _known_targets(self) -> dict[tuple[str, str | None], Target]:
        return {}

    @cached_property
    def _known_delegates(self) -> dict[tuple[str, str], dict[str, Target]]:
        return {}

    @cached_property
    def _teams_by_entry(self) -> dict[str, list[Team]]:
        teams: dict[str, list[Team]] = {}
        for team in self.teams:
            teams.setdefault(team.entry_agent, []).append(team)
        return teams

    @cached_property
    def _relations(self) -> dict[tuple[str, str], dict[str, None]]:
        edges: dict[tuple[str, str], dict[str, None]] = {}
        for team in self.teams:
            for relation in team.relations:
                if not relation.handoff:
                    edges.setdefault((team.name, relation.source), {})[relation.target] = None
        return edges


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)


def _entry(name: str, kind: TargetKind, agent: AgentDefinition, team: Team | None) -> Target:
    limits = agent.limits
    if team and team.limits:
        limits = team.limits.over(limits)
    return Target(name, kind, agent, team, limits)
