"""The tools that an agent's capabilities bring. Imported only for an agent that has some."""

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.capabilities import KnowledgeConfig, MemoryConfig
from retinue.definitions.graphs import GraphConfig
from retinue.host.plan import Plan
from retinue.tools.capabilities.graph import graph_tools
from retinue.tools.capabilities.knowledge import knowledge_tools
from retinue.tools.capabilities.memory import memory_tools
from retinue.tools.tool import Tool


def capability_tools(plan: Plan, agent: AgentDefinition) -> list[Tool]:
    tools: list[Tool] = []
    for capability in agent.capabilities:
        match capability.type if capability.enabled else None:
            case "memory":
                tools += memory_tools(agent, MemoryConfig.parse(capability.config))
            case "knowledge":
                tools += knowledge_tools(plan, agent, KnowledgeConfig.parse(capability.config))
            case "knowledge_graph":
                tools += graph_tools(agent, GraphConfig.parse(capability.config))
    return tools
