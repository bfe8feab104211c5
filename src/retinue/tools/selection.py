"""Which tools an agent has. It can call these and no others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from retinue.core.records import Scope
from retinue.definitions.agents import (
    BUILT_IN_TOOLS,
    CHANGE_TOOLS,
    CORE_TOOLS,
    MCP_PREFIX,
    WEB_TOOLS,
    WORKSPACE_TOOLS,
    AgentDefinition,
    Persona,
)
from retinue.definitions.bundle import Target
from retinue.definitions.resources import HttpTool
from retinue.errors import DefinitionError, suggestion
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.tools.children import manage_children
from retinue.tools.delegation import delegation_tools
from retinue.tools.functions import function_tool
from retinue.tools.handoffs import handoff_tools
from retinue.tools.tool import Tool, valid_name

_TEAM_PREFIXES = ("spawn", "transfer_to", "hand_off_to")
_RESERVED = ("read_result",)


async def select_tools(turn: Turn) -> dict[str, Tool]:
    """By the names that the model uses."""
    plan, target, agent = turn.plan, turn.target, turn.target.agent
    assert agent

    select = partial(_final_tools, plan, target)
    if not is_served(plan, agent):
        session = turn.session
        return plan.lasting(("tools", session.target, session.team, agent.name), select)
    from retinue.tools.served import served_tools, warn

    fixed = [*team_tools(plan, target), *own_tools(plan, agent)]
    served = await served_tools(turn, _server_names(plan, agent), [tool.name for tool in fixed])
    known, chosen = [*fixed, *served.tools], select(served.tools)
    for name in _ungated(plan, agent, [*known, *chosen.values()]):
        error = _nothing_to_confirm(agent, name, known)
        if served.complete or get_close_matches(name, [tool.name for tool in known]):
            raise error
        warn(turn, f"{error} It may be that of a server which is off.")
    return chosen


def _final_tools(plan: Plan, target: Target, served: Sequence[Tool] = ()) -> dict[str, Tool]:
    assert target.agent
    tools = [*own_tools(plan, target.agent), *served]
    if target.team and target.team.dedupe_tools:
        children = [child.agent for child in plan.definitions.delegates(target) if child.agent]
        theirs = {tool.origin for child in children for tool in own_tools(plan, child)}
        names = {n for c in children for n in (*_server_names(plan, c), *c.mcp_servers)}
        tools = [t for t in tools if t.origin not in theirs and not t.is_served_as(names)]
    tools = [*team_tools(plan, target), *tools]
    return named_tools(
        (t for t in tools if not t.is_named(target.agent.disallowed_tools)), target.agent
    )


def outline_tools(plan: Plan, target: Target) -> list[Tool]:
    """The tools that an agent would have, found without importing code or starting a server.

    A function is known by its path alone, and one entry stands for all the tools of an MCP server.
    """
    assert target.agent
    definitions = plan.definitions
    paths = {
        name for each in definitions.agents for name, _ in _selected(plan, each) if ":" in name
    }
    plan = replace(plan, code={path: _stand_in(path) for path in paths}, shared={}, _built={})
    names = [*target.agent.mcp_servers, *_server_names(plan, target.agent)]
    if "all" in names:
        names = [*definitions.names("mcp_servers"), *names]
    off = {"all", *(server.name for server in definitions.mcp_servers if not server.enabled)}
    served = [
        replace(function_tool(_stand_in(f"mcp:{name}")), origin=f"mcp {name}", aliases=(name,))
        for name in dict.fromkeys(names)
        if name not in off
    ]
    return list(_final_tools(plan, target, served).values())


def _stand_in(path: str) -> Callable[[], None]:
    def function() -> None: ...

    function.__module__, _, function.__qualname__ = path.partition(":")
    function.__name__ = function.__qualname__.rpartition(".")[2]
    return function


def team_tools(plan: Plan, target: Target) -> list[Tool]:
    def reads_files() -> bool:
        agent = target.agent
        if not agent or agent.engine != "loop":
            return True
        has_tool = any(name == "read_file" for name, _ in _selected(plan, agent))
        return has_tool and "read_file" not in agent.disallowed_tools

    tools = delegation_tools(plan.definitions, target, reads_files)
    if tools and target.team and target.team.background:
        tools = [*tools, manage_children()]
    return [*tools, *handoff_tools(plan.definitions, target)]


def tools_for_programs(plan: Plan, target: Target) -> list[Tool]:
    """What Retinue serves to a coding agent."""
    chosen = [name for name in CHANGE_TOOLS if target.agent and name in target.agent.tools]
    return [*team_tools(plan, target), *map(_built_in, chosen)]


def own_tools(plan: Plan, agent: AgentDefinition) -> list[Tool]:
    """What an agent and its persona select, apart from the tools of MCP servers."""

    def build() -> list[Tool]:
        tools = []
        for name, folder in _selected(plan, agent):
            if ":" in name:
                tools.append(function_tool(plan.object(name, folder)))
            elif name == "all":
                tools += [_built_in(each) for each in CORE_TOOLS]
            elif name == "shell" and agent.shell_commands:
                from retinue.tools.shell import scoped_shell

                tools.append(scoped_shell(agent.shell_commands))
            elif name in BUILT_IN_TOOLS:
                tools.append(_built_in(name))
            elif name.startswith(MCP_PREFIX):
                continue
            elif not plan.definitions.find(HttpTool, name) and not plan.definitions.mcp_servers:
                raise DefinitionError(f'the tool "{name}" of "{agent.name}" is not available.')
        if defined := _http_tools(plan, agent):
            from retinue.tools.http import http_tool

            tools += map(http_tool, defined)
        if agent.capabilities:
            from retinue.tools.capabilities import capability_tools

            tools += capability_tools(plan, agent)
        return list({tool.origin: tool for tool in tools}.values())

    return plan.lasting(("own tools", agent.name), build) if agent.engine == "loop" else []


def check_tools(plan: Plan, target: Target) -> None:
    """Load an agent's functions, and refuse a `confirm_before` that would gate nothing.

    With MCP servers or plugins, `select_tools` does the second, before the first model call.
    """
    assert target.agent
    agent = target.agent

    def check() -> None:
        tools = [*own_tools(plan, agent), *team_tools(plan, target)]
        for name in () if is_served(plan, agent) else _ungated(plan, agent, tools):
            raise _nothing_to_confirm(agent, name, tools)

    plan.lasting(("checked tools", agent.name, target.team and target.team.name), check)


def check_access(plan: Plan, agent: AgentDefinition, scope: Scope) -> None:
    """Refuse tools that lack a folder, a variable, a vault or a provider."""

    def find_needs() -> tuple[bool, list[HttpTool]]:
        names = {name for name, _ in _selected(plan, agent)}
        needed = names - {*agent.disallowed_tools, *agent.optional_tools}
        return "web_search" in needed, _http_tools(plan, agent)

    searches, http_tools = plan.lasting(("needs", agent.name), find_needs)
    if searches:
        from retinue.tools.web import check_search

        check_search(plan, agent, scope)
    if agent.skills or agent.plugins or agent.mcp_servers:
        from retinue.tools.extensions import check_extensions

        check_extensions(plan, agent, scope)
    for definition in http_tools:
        from retinue.tools.http import access

        access(plan, scope, definition)


def _selected(plan: Plan, agent: AgentDefinition) -> list[tuple[str, str | None]]:
    """Each name, and the folder that it resolves from."""
    persona = plan.definitions.find(Persona, agent.persona)
    owners: list[Persona | AgentDefinition] = [persona, agent] if persona else [agent]
    return [(name, owner.folder) for owner in owners for name in owner.tools]


def _built_in(name: str) -> Tool:
    if name == "shell":
        from retinue.tools.shell import shell

        return shell()
    if name in WORKSPACE_TOOLS:
        from retinue.tools.files import file_tools

        return file_tools()[name]
    if name in CHANGE_TOOLS:
        from retinue.tools.changes import change_tools

        return change_tools()[name]
    if name in WEB_TOOLS:
        from retinue.tools.web import web_tools

        return web_tools()[name]
    if name == "manage_tasks":
        from retinue.tools.tasks import manage_tasks

        return manage_tasks()
    if name == "show_structured_output":
        from retinue.tools.forms import show_structured_output

        return show_structured_output()
    from retinue.tools.returning import return_result

    assert name == "return_result"
    return return_result()


def _http_tools(plan: Plan, agent: AgentDefinition) -> list[HttpTool]:
    names = {name for name, _ in _selected(plan, agent) if name not in BUILT_IN_TOOLS}
    return [t for t in plan.definitions.http_tools if t.enabled and names & {"all", t.name}]


def _server_names(plan: Plan, agent: AgentDefinition) -> list[str]:
    """The selected names that may stand for tools of MCP servers."""
    if not plan.definitions.mcp_servers:
        return [name for name, _ in _selected(plan, agent) if name.startswith(MCP_PREFIX)]
    known = {*BUILT_IN_TOOLS, *plan.definitions.names("http_tools")}
    return [name for name, _ in _selected(plan, agent) if ":" not in name and name not in known]


def is_served(plan: Plan, agent: AgentDefinition) -> bool:
    def find() -> bool:
        return bool(
            agent.mcp_servers or agent.skills or agent.plugins or _server_names(plan, agent)
        )

    return plan.lasting(("is served", agent.name), find)


def _ungated(plan: Plan, agent: AgentDefinition, tools: list[Tool]) -> list[str]:
    """The names in `confirm_before` that are no tool's. One that is switched off still counts."""
    if not agent.confirm_before:
        return []
    known = {name for tool in tools for name in (tool.name, *tool.aliases)}
    known |= {each.name for each in plan.definitions.http_tools if not each.enabled}
    known |= set(agent.mcp_servers)
    targets = plan.definitions.names("agents", "teams", "orchestrations", "workflows")
    known |= {f"{prefix}_{name}" for prefix in _TEAM_PREFIXES for name in targets}
    return [name for name in agent.confirm_before if name not in known]


def _nothing_to_confirm(agent: AgentDefinition, name: str, tools: list[Tool]) -> DefinitionError:
    hint = suggestion(name, [tool.name for tool in tools])
    return DefinitionError(f'"{agent.name}" has no tool "{name}" to confirm.{hint}')


def named_tools(tools: Iterable[Tool], agent: AgentDefinition) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        name = valid_name(tool.name, tool.origin, named.keys() | _RESERVED)
        gated = not {name, tool.name, *tool.aliases}.isdisjoint(agent.confirm_before)
        named[name] = replace(tool, name=name, confirm=gated or tool.confirm)
    return named
