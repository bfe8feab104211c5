"""What each agent of some definitions ends up with, found without starting anything."""

from dataclasses import dataclass, field
from pathlib import Path

from retinue.definitions.agents import MCP_PREFIX, AgentDefinition
from retinue.definitions.bundle import Definitions, Target
from retinue.host.plan import Plan
from retinue.tools.selection import outline_tools
from retinue.workspace.boundary import resolved
from retinue.workspace.plugins import Plugin, read_plugin
from retinue.workspace.repositories import is_remote
from retinue.workspace.skills import read_skills


@dataclass
class Inventory:
    name: str
    model: str | None
    permission_mode: str | None
    tools: list[str] = field(default_factory=list)
    mcp_servers: list[str] = field(default_factory=list)
    """Those whose tools, or some of them, it has."""
    skills: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def inventory(plan: Plan, agent: AgentDefinition) -> Inventory:
    """Raises `DefinitionError` for a local skill or plugin that cannot be read."""
    found = Inventory(agent.name, agent.model, agent.permission_mode)
    if agent.engine == "loop":
        _add_tools(found, plan, agent)
    else:
        found.tools = [*agent.tools] or [f"those of the {agent.engine} engine"]
        found.mcp_servers = [*agent.mcp_servers]
    for text in agent.skills:
        if is_remote(text):
            found.skills.append(f"those at {text}")
        else:
            skills = read_skills(Path(resolved(text, agent.folder)), found.warnings)
            found.skills += [skill.name for skill in skills]
    for text in agent.plugins:
        if is_remote(text):
            found.skills.append(f"those at {text}")
        else:
            _add_plugin(found, read_plugin(Path(resolved(text, agent.folder))))
    return found


def plugin_inventory(plan: Plan, plugin: Plugin) -> list[Inventory]:
    """What a plugin gives the agent that lists it, and then what each of its own agents has."""
    given = Inventory(f"plugin {plugin.name}", None, None)
    _add_plugin(given, plugin)
    agents = [inventory(plan, agent) for agent in plugin.agents]
    for each in agents:
        each.tools += [f"spawn_{name}" for name in plugin.delegates[each.name]]
        each.skills += given.skills
    return [given, *agents]


def _add_tools(found: Inventory, plan: Plan, agent: AgentDefinition) -> None:
    for tool in outline_tools(plan, _target(plan.definitions, agent)):
        if tool.origin.startswith("mcp "):
            found.mcp_servers.append(tool.aliases[0].removeprefix(MCP_PREFIX).replace("__", "."))
        elif tool.name == "shell" and agent.shell_commands:
            found.tools.append(f"shell({', '.join(agent.shell_commands)})")
        else:
            found.tools.append(tool.name)


def _target(definitions: Definitions, agent: AgentDefinition) -> Target:
    """As a member of the first team in which it delegates."""
    teams = (t for t in definitions.teams if any(r.source == agent.name for r in t.relations))
    return Target(agent.name, "agent", agent, next(teams, None))


def _add_plugin(found: Inventory, plugin: Plugin) -> None:
    found.tools += [f"spawn_{agent.name}" for agent in plugin.agents if agent.enabled]
    found.mcp_servers += [server.name for server in plugin.mcp_servers if server.enabled]
    found.skills += [skill.name for skill in plugin.skills]
    found.warnings += plugin.warnings
