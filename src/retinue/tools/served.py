"""The tools that are known only once a turn runs: those of MCP servers, skills and plugins."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from retinue.core.events import Log
from retinue.definitions.resources import McpServer
from retinue.errors import RetinueError
from retinue.host.turn import Turn
from retinue.tools.extensions import ServerSettings, extensions_of, server_settings
from retinue.tools.skills import plugin_agent_tools, skill_tools
from retinue.tools.tool import Tool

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
    for plugin in extensions.plugins:
        for warning in plugin.warnings:
            warn(turn, warning)
    assigned = [*extensions.mcp_servers, *extensions.plugin_servers]
    listed = await asyncio.gather(*(_list(turn, each) for each in assigned))
    tools = [tool for each in listed for tool in each]
    served = Served(complete=len(extensions.mcp_servers) == len(agent.mcp_servers))

    async def offered(name: str) -> list[Tool]:
        server = plan.definitions.get(McpServer, name)
        try:
            if server.enabled:
                return await _list(turn, server_settings(plan, turn.scope, server))
        except RetinueError as error:
            warn(turn, f"{error} Its tools are left out.")
        served.complete = False
        return []

    if wanted := {name for name in selected if not any(name in tool.aliases for tool in tools)}:
        others = [n for n in plan.definitions.names("mcp_servers") if n not in agent.mcp_servers]
        owners = {name: [n for n in others if _names_server(name, n)] for name in wanted}
        if "all" not in wanted and all(owners.values()):
            others = [n for n in others if any(n in each for each in owners.values())]
        found = [tool for each in await asyncio.gather(*map(offered, others)) for tool in each]
        tools += [tool for tool in found if tool.is_served_as(wanted)]
        for name in sorted(wanted - {"all"} - {alias for tool in found for alias in tool.aliases}):
            warn(turn, f'"{agent.name}" selects the tool "{name}", which no enabled server offers.')

    local = [*skill_tools(extensions), *plugin_agent_tools(turn, extensions.plugins)]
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
    return name == server or name.startswith((f"{server}.", f"{server}__", f"mcp__{server}__"))


async def _list(turn: Turn, server: ServerSettings) -> list[Tool]:
    from retinue.tools.mcp import server_tools

    return await server_tools(turn, server)
