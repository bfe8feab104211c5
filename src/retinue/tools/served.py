"""The tools that are known only once a turn runs: those of MCP servers, skills and plugins."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain

from retinue.core.events import Log
from retinue.core.prompts import ToolSpec
from retinue.definitions.agents import MCP_PREFIX
from retinue.definitions.resources import McpServer
from retinue.errors import RetinueError
from retinue.host.turn import Turn
from retinue.tools.extensions import ServerSettings, extensions_of, server_settings
from retinue.tools.skills import plugin_agent_tools, skill_tools
from retinue.tools.tool import Output, Tool, ToolError, served_aliases

logger = logging.getLogger("retinue")


@dataclass
class Served:
    tools: list[Tool] = field(default_factory=list)
    complete: bool = True
    """Whether every server that might have given a tool was enabled and reached."""


async def served_tools(turn: Turn, selected: Collection[str], taken: Collection[str]) -> Served:
    """`selected` holds "all" and the names in `tools` that only a server can stand behind.

    A server that the agent lists must be reached. Any other that is down is left out, and logged.
    """
    agent, plan = turn.target.agent, turn.plan
    assert agent
    extensions = await extensions_of(turn)
    for warning in chain(extensions.warnings, *(each.warnings for each in extensions.plugins)):
        warn(turn, warning)
    served = Served(complete=len(extensions.mcp_servers) == len(agent.mcp_servers))

    async def if_reached(server: McpServer | ServerSettings) -> list[Tool]:
        try:
            if isinstance(server, ServerSettings):
                return await _list(turn, server)
            if server.enabled:
                return await _list(turn, server_settings(plan, turn.scope, server))
        except RetinueError as error:
            warn(turn, f"{error} Its tools are left out.")
        served.complete = False
        return []

    async def from_plugin(server: ServerSettings) -> list[Tool]:
        """A plugin's own agent has only the tools that it selects."""
        if not any(plugin.owns(agent) for plugin in extensions.plugins):
            return await if_reached(server)
        if not any(_names_server(name, server.name) for name in selected):
            return []
        return [tool for tool in await if_reached(server) if tool.is_served_as(selected)]

    listed = await asyncio.gather(
        *(_list(turn, server) for server in extensions.mcp_servers),
        *map(from_plugin, extensions.plugin_servers),
    )
    tools = [tool for each in listed for tool in each]
    if wanted := {name for name in selected if not any(name in tool.aliases for tool in tools)}:
        others = [n for n in plan.definitions.names("mcp_servers") if n not in agent.mcp_servers]
        owners = {name: [n for n in others if _names_server(name, n)] for name in wanted}
        if all(owners[name] or name.startswith(MCP_PREFIX) for name in wanted):
            others = [n for n in others if any(n in each for each in owners.values())]
        servers = (plan.definitions.get(McpServer, name) for name in others)
        found = [tool for each in await asyncio.gather(*map(if_reached, servers)) for tool in each]
        tools += [tool for tool in found if tool.is_served_as(wanted)]
        for name in sorted(wanted - {"all"} - {alias for tool in found for alias in tool.aliases}):
            served.complete = served.complete and not name.startswith(MCP_PREFIX)
            warn(turn, f'"{agent.name}" selects the tool "{name}", which no enabled server offers.')

    tools = _instructed_once([tool for tool in tools if not tool.is_named(agent.disallowed_tools)])
    local = [*skill_tools(extensions), *plugin_agent_tools(turn, extensions.plugins)]
    if plan.is_replay:  # a skill's result names its folder, which is elsewhere on another machine
        local = [replace(tool, internal=False) for tool in local]
    counts = Counter([*taken, *(tool.name for tool in (*local, *tools))])
    served.tools = local + [
        replace(t, name=t.aliases[0]) if counts[t.name] > 1 else t for t in tools
    ]
    return served


def warn(turn: Turn, text: str) -> None:
    """Once for the sessions that share a plan."""

    def say() -> None:
        logger.warning("%s", text)
        turn.log(Log("warning", text))

    turn.plan.once(("warning", text), say)


def _names_server(name: str, server: str) -> bool:
    name = name.removeprefix(MCP_PREFIX)
    return name == server or name.startswith((f"{server}.", f"{server}__"))


def _instructed_once(tools: list[Tool]) -> list[Tool]:
    """Every tool of a server carries its instructions, and the prompt needs them once."""
    first = {tool.instructions: tool for tool in reversed(tools)}
    return [t if first[t.instructions] is t else replace(t, instructions="") for t in tools]


async def _list(turn: Turn, server: ServerSettings) -> list[Tool]:
    if turn.reuse and turn.plan.is_replay:
        return [_recorded(each) for each in turn.reuse.served_tools(server.name)]
    from retinue.tools.mcp import server_tools

    return await server_tools(turn, server)


def _recorded(spec: ToolSpec) -> Tool:
    async def call(*_: object) -> Output:
        raise ToolError("this is a replay, which starts no MCP server.")

    return Tool(
        *(spec.name, spec.description, spec.parameters, json.loads, call),
        origin=f"mcp {spec.server} {spec.name}",
        aliases=served_aliases(spec.server, spec.name),
        instructions=spec.instructions,
    )
