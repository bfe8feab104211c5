"""Checks across definitions: every name leads somewhere, and nothing leads back to itself."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from retinue.definitions.agents import (
    BUILT_IN_TOOLS,
    MCP_PREFIX,
    AgentDefinition,
    Persona,
    Relation,
    Team,
)
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KINDS, TARGET_KINDS, Definitions, namespace, noun
from retinue.definitions.code import import_object
from retinue.definitions.models import OBJECT_PREFIX, ModelDefinition, model_id
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.definitions.resources import HttpTool
from retinue.definitions.rules import CLAUDE_NAMES
from retinue.errors import DefinitionError, MissingCode, Problem, near_miss, suggestion

Path = tuple[str | int, ...]
Fault = tuple[Path, str]


def check(own: Definitions, saved: Definitions | None = None) -> None:
    """Refuse `own` if it is wrong. It may refer to `saved`, which is taken to be right."""
    known = Definitions.of([*(saved.each() if saved else ()), *own.each()])
    problems: list[Problem] = []
    seen: set[tuple[str, str]] = set()
    for kind in KINDS:
        for position, definition in enumerate(getattr(own, kind)):
            faults = list(_faults(definition, known))
            key = (namespace(kind), definition.name)
            if key in seen:
                faults.append((("name",), f'"{definition.name}" is defined twice. Rename one.'))
            seen.add(key)
            problems += [Problem((kind, position, *path), text) for path, text in faults]
    for kind in ("chat", "embedding"):
        defaults = [i for i, m in enumerate(own.models) if m.default and m.kind == kind]
        message = f"another {kind} model is already the default. Keep one."
        problems += [Problem(("models", i, "default"), message) for i in defaults[1:]]
    if problems := problems or list(_nesting_cycles(own, known)):
        raise DefinitionError(problems)


def check_routes(definitions: Definitions) -> None:
    """Refuse a router that can choose nobody.

    It is no part of `check`, which a store that already holds one must still pass.
    """
    message = "this router can never choose. Give it a rule, a router agent or a default."
    problems = [
        Problem(("orchestrations", position, "strategy"), message)
        for position, each in enumerate(definitions.orchestrations)
        if each.strategy == "router"
        and not (each.settings.router_rules or each.coordinator() or each.default_route())
    ]
    if problems:
        raise DefinitionError(problems)


def check_imports(definitions: Definitions) -> None:
    """Import all the code that definitions name. That runs it, so it is for trusted files only."""
    problems = []
    for kind in ("personas", "agents", "orchestrations", "workflows"):
        for position, each in enumerate(getattr(definitions, kind)):
            for path, name in code_paths(each):
                try:
                    import_object(name, getattr(each, "folder", None))
                except MissingCode as error:
                    problems.append(Problem((kind, position, *path), str(error)))
    if problems:
        raise DefinitionError(problems)


def code_paths(definition: Definition) -> Iterator[tuple[Path, str]]:
    for field in ("middleware", "prompt_functions"):
        yield from (((field, i), name) for i, name in enumerate(getattr(definition, field, ())))
    if getattr(definition, "engine", "loop") != "loop":
        return
    tools = enumerate(getattr(definition, "tools", ()))
    yield from ((("tools", i), name) for i, name in tools if ":" in name)
    for field in ("output_type", "output_validator", "function"):
        if name := getattr(definition, field, None):
            yield (field,), name


def unknown_tools(definition: Definition, known: Definitions) -> list[str]:
    """The names that it selects which only a tool of an MCP server could stand behind."""
    has_our_tools = isinstance(definition, Persona) or getattr(definition, "engine", "") == "loop"
    names = _tool_names(known)
    selected = getattr(definition, "tools", ()) if has_our_tools else ()
    return [name for name in selected if ":" not in name and name not in names]


def unknown_tool_warnings(definition: Definition, known: Definitions) -> list[str]:
    return [
        f'"{definition.name}" selects the unknown tool "{name}". Unless an MCP server offers it, '
        f"it is left out.{near_miss(name, _tool_names(known))}"
        for name in unknown_tools(definition, known)
    ] + [
        f'"{definition.name}" denies "{rule}", which stops nothing unless a tool has that name. '
        f'Did you mean "{meant}"?'
        for rule, meant in _misspelt_denials(definition, known)
    ]


def _misspelt_denials(definition: Definition, known: Definitions) -> Iterator[tuple[str, str]]:
    """A rule may name any tool further down, so only a likeness to a built-in one gives it away."""
    if not isinstance(definition, AgentDefinition):
        return
    real = _tool_names(known) | {tool.rpartition(":")[2] for tool in definition.tools}
    for rule in definition.deny:
        if "(" in rule or rule in real:
            continue
        close = get_close_matches(rule.lower(), BUILT_IN_TOOLS, n=1, cutoff=0.85)
        if meant := CLAUDE_NAMES.get(rule.capitalize()) or next(iter(close), None):
            yield rule, meant


def _tool_names(known: Definitions) -> set[str]:
    return {"all", *BUILT_IN_TOOLS, *known.names("http_tools", "mcp_servers")}


def _faults(definition: Definition, known: Definitions) -> Iterator[Fault]:
    match definition:
        case AgentDefinition():
            yield from _agent_faults(definition, known)
        case Persona():
            yield from _tool_faults(definition.tools, known)
        case Team():
            yield from _team_faults(definition, known)
        case OrchestrationDefinition():
            yield from _orchestration_faults(definition, known)
        case HttpTool():
            yield from _missing(known, ("vault",), definition.vault, "vaults")


def _missing(known: Definitions, path: Path, name: str | None, *kinds: str) -> Iterator[Fault]:
    found = known.index.get((namespace(kinds[0]), name or ""))
    if name and not isinstance(found, tuple(KINDS[kind] for kind in kinds)):
        yield path, f'no {noun(kinds[0])} named "{name}".{suggestion(name, known.names(*kinds))}'


def _model_faults(known: Definitions, path: Path, name: str | None) -> Iterator[Fault]:
    if not name or name.startswith(OBJECT_PREFIX):
        return
    if ":" in name:
        try:
            model_id(name)
        except ValueError as error:
            yield path, str(error)
    elif not (model := known.find(ModelDefinition, name)):
        hint = suggestion(name, known.names("models")) or " Define it, or write provider:model."
        yield path, f'no model named "{name}".{hint}'
    elif model.kind != "chat":
        yield path, f'"{name}" is an embedding model. Choose a chat model.'


def _agent_faults(agent: AgentDefinition, known: Definitions) -> Iterator[Fault]:
    if agent.engine == "loop":  # other engines have their own model and tool names
        yield from _model_faults(known, ("model",), agent.model)
        for position, name in enumerate(agent.fallback_models):
            yield from _model_faults(known, ("fallback_models", position), name)
        yield from _tool_faults(agent.tools, known)
    if agent.engine in ("command", "acp") and not agent.command:
        yield ("engine",), f'engine {agent.engine} needs "command", as in [python, child.py].'
    for field in ("shell_commands", "disallowed_tools"):
        if agent.engine != "loop" and getattr(agent, field):
            yield (field,), f'only the built-in engine can enforce "{field}".'
    if agent.engine != "loop" and agent.output_validator:
        yield ("output_validator",), "only the built-in engine can run an output validator."
    if agent.engine == "command" and agent.prompt_functions:
        yield ("prompt_functions",), "a command has no prompt."
    if agent.engine == "loop" and agent.command:
        yield ("command",), '"command" needs "engine: command" or "engine: acp".'
    yield from _missing(known, ("persona",), agent.persona, "personas")
    yield from _missing(known, ("environment",), agent.environment, "environments")
    for field in ("mcp_servers", "vaults"):
        for position, name in enumerate(getattr(agent, field)):
            yield from _missing(known, (field, position), name, field)


def _tool_faults(tools: list[str], known: Definitions) -> Iterator[Fault]:
    if known.mcp_servers:  # their tools are known only once they are connected
        return
    names = _tool_names(known)
    for position, name in enumerate(tools):
        if ":" not in name and name not in names and not name.startswith(MCP_PREFIX):
            hint = f"{suggestion(name, names)} A function is written module:function."
            yield ("tools", position), f'no tool named "{name}".{hint}'


def _team_faults(team: Team, known: Definitions) -> Iterator[Fault]:
    yield from _missing(known, ("entry_agent",), team.entry_agent, "agents")
    for position, relation in enumerate(team.relations):
        yield from _missing(known, ("relations", position, "source"), relation.source, "agents")
        path = ("relations", position, "target")
        kinds = ("agents",) if relation.handoff else TARGET_KINDS
        yield from _missing(known, path, relation.target, *kinds)
        if relation.handoff:
            yield from ((path, fault) for fault in _handoff_faults(relation, known))
    edges = {(r.source, r.target): place for place, r in enumerate(team.relations) if not r.handoff}
    if cycle := _cycle(edges):
        last = max(edges[edge] for edge in pairwise(cycle))
        yield ("relations", last), f"relations form a cycle: {' -> '.join(cycle)}. Remove one."


def _handoff_faults(relation: Relation, known: Definitions) -> Iterator[str]:
    source, target = (known.find(AgentDefinition, n) for n in (relation.source, relation.target))
    if not source or not target:
        return
    for agent in (source, target):
        if agent.engine != "loop":
            yield (
                f'"{agent.name}" runs on {agent.engine}, which keeps its own conversation, so it '
                "cannot be part of a handoff. Delegate instead."
            )
    for field in ("environment", "repository", "isolation", "queue"):
        if getattr(target, field) not in (None, getattr(source, field)):
            yield (
                f'a session cannot move, and "{target.name}" has another {field} than '
                f'"{source.name}". Give both the same, or delegate instead.'
            )


def _orchestration_faults(each: OrchestrationDefinition, known: Definitions) -> Iterator[Fault]:
    listed = [participant.agent_name for participant in each.participants]
    for position, name in enumerate(listed):
        yield from _missing(known, ("participants", position), name, *TARGET_KINDS)
    for name in each.members():
        if name not in listed:
            yield from _missing(known, ("settings",), name, *TARGET_KINDS)
    if each.strategy == "hierarchical" and not each.coordinator():
        yield ("strategy",), 'it has no manager. Set "manager", or give a participant that role.'
    if not each.workers():
        yield ("participants",), f'"{each.coordinator()}" has nobody to work with. Add someone.'
    if each.strategy != "sequential":
        yield from _model_faults(known, ("settings", "model"), each.settings.model)


def _nesting_cycles(own: Definitions, known: Definitions) -> Iterator[Problem]:
    """Teams and orchestrations can contain each other, but never themselves."""
    edges: list[tuple[str, str]] = []
    for each in known.index.values():
        if isinstance(each, OrchestrationDefinition):
            edges += [(each.name, member) for member in each.members()]
        elif isinstance(each, Team):
            edges.append((each.entry_agent, each.name))
            targets = (relation.target for relation in each.relations)
            edges += [(each.name, t) for t in targets if not known.find(AgentDefinition, t)]
    if cycle := _cycle(edges):
        places = [
            (kind, position)
            for kind in ("orchestrations", "teams")
            for position, name in enumerate(own.names(kind))
            if name in cycle
        ]
        message = f"these contain each other in a cycle: {' -> '.join(cycle)}. Remove one link."
        yield Problem(places[0] if places else (), message)


def _cycle(edges: Iterable[tuple[str, str]]) -> list[str]:
    graph: TopologicalSorter[str] = TopologicalSorter()
    for source, target in edges:
        graph.add(target, source)
    try:
        graph.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
