"""Catching a run's allow or deny rule that names a tool which its tree does not have."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from retinue.definitions.agents import BUILT_IN_TOOLS, MCP_PREFIX, Persona
from retinue.definitions.bundle import Target
from retinue.definitions.checks import code_paths
from retinue.definitions.rules import CLAUDE_NAMES, read_rule
from retinue.errors import DefinitionError, Refused, near_miss
from retinue.host.plan import Plan
from retinue.tools.selection import is_served, own_tools, team_tools
from retinue.tools.tool import valid_name

_ALWAYS_KNOWN = (*BUILT_IN_TOOLS, "read_result", "use_skill", "outside_workspace")


def review(rules: Sequence[str], plan: Plan, root: Target) -> list[str]:
    """Raises `Refused` for a rule that is useless or misspelt, and warns of one that may be."""
    names = [read_rule(text).tool for text in rules]
    if not (unknown := [name for name in dict.fromkeys(names) if name not in _ALWAYS_KNOWN]):
        return []
    known, may_have_others = set(_ALWAYS_KNOWN), False
    for target in _reachable(plan, root):
        try:
            own = own_tools(plan, target.agent) if target.agent else []
        except DefinitionError:  # a worker elsewhere may have the code
            own, may_have_others = [], True
        for tool in (*own, *team_tools(plan, target)):
            known |= {tool.name, valid_name(tool.name, tool.origin), *tool.aliases}
            may_have_others |= tool.name == "shell"
        may_have_others |= _gains_tools(plan, target)
    servers = plan.definitions.names("mcp_servers")
    known |= {*servers, *plan.definitions.names("http_tools")}
    of_a_server = (MCP_PREFIX, *(f"{server}{joint}" for server in servers for joint in "._"))
    return [
        _verdict(name, known, may_have_others)
        for name in unknown
        if name not in known and not (may_have_others and name.startswith(of_a_server))
    ]


def _verdict(name: str, known: set[str], may_have_others: bool) -> str:
    if not may_have_others:
        cause = f'no agent of this run can have a tool "{name}", so that rule would do nothing.'
        raise Refused(cause + near_miss(name, known), code="INVALID_REQUEST")
    close = get_close_matches(name.lower(), sorted(known), n=1, cutoff=0.85)
    if meant := CLAUDE_NAMES.get(name.capitalize()) or next(iter(close), None):
        raise Refused(
            f'no agent of this run declares a tool "{name}". Did you mean "{meant}"? If not, put '
            "that rule in the agent's definition, or name an MCP server's tool as SERVER.TOOL.",
            code="INVALID_REQUEST",
        )
    return (
        f'No agent of this run declares a tool "{name}". That rule does nothing unless a server, '
        "a coding agent or an agent that is started later has one."
    )


def _gains_tools(plan: Plan, target: Target) -> bool:
    """Code and programs can start any agent, and a server's tools are not known before it runs."""
    if target.engine not in ("loop", "orchestration"):
        return True
    agent = target.agent
    persona = plan.definitions.find(Persona, agent.persona) if agent else None
    has_code = any(any(code_paths(each)) for each in (target.definition, agent, persona) if each)
    return has_code or bool(agent and is_served(plan, agent))


def _reachable(plan: Plan, root: Target) -> Iterator[Target]:
    pending, seen = [root], set()
    while pending:
        target = pending.pop()
        if (key := (target.name, target.team and target.team.name)) not in seen:
            seen.add(key)
            yield target
            pending += [*plan.definitions.handoffs(target), *plan.definitions.delegates(target)]
