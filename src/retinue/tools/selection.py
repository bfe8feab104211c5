"""Which tools an agent has. It can call these and no others."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from retinue.definitions.agents import CORE_TOOLS, AgentDefinition, Persona
from retinue.definitions.bundle import Target
from retinue.errors import DefinitionError, suggestion
from retinue.runtime.plan import Plan
from retinue.runtime.turn import Turn
from retinue.tools.children import manage_children
from retinue.tools.delegation import delegation_tools
from retinue.tools.forms import show_structured_output
from retinue.tools.functions import function_tool
from retinue.tools.returning import return_result
from retinue.tools.tasks import manage_tasks
from retinue.tools.tool import Tool, valid_name

_BUILT_IN: dict[str, Callable[[], Tool]] = {
    "manage_tasks": manage_tasks,
    "show_structured_output": show_structured_output,
    "return_result": return_result,
}
_RESERVED = ("read_result",)


async def select_tools(turn: Turn, *, images: bool = True) -> dict[str, Tool]:
    """By the names that the model uses. `images` says whether delegations may pass images."""
    plan, target = turn.plan, turn.target

    def select() -> dict[str, Tool]:
        assert target.agent
        tools = own_tools(plan, target.agent)
        if target.team and target.team.dedupe_tools:
            children = (child.agent for child in plan.definitions.delegates(target))
            theirs = {t.origin for agent in children if agent for t in own_tools(plan, agent)}
            tools = [tool for tool in tools if tool.origin not in theirs]
        return _named([*team_tools(plan, target, images=images), *tools], target.agent)

    return plan.once(("tools", turn.session.target, turn.session.team, images), select)


def team_tools(plan: Plan, target: Target, *, images: bool = True) -> list[Tool]:
    tools = delegation_tools(plan.definitions, target, images=images)
    return (
        [*tools, manage_children()] if tools and target.team and target.team.background else tools
    )


def own_tools(plan: Plan, agent: AgentDefinition) -> list[Tool]:
    """What an agent and its persona select."""

    def build() -> list[Tool]:
        persona = plan.definitions.find(Persona, agent.persona)
        tools = []
        owners: list[Persona | AgentDefinition] = [persona, agent] if persona else [agent]
        for owner in owners:
            for name in owner.tools:
                if ":" in name:
                    tools.append(function_tool(plan.object(name, owner.folder)))
                elif name == "all":
                    tools += [_BUILT_IN[each]() for each in CORE_TOOLS]
                elif name in _BUILT_IN:
                    tools.append(_BUILT_IN[name]())
                else:
                    raise DefinitionError(f'the tool "{name}" of "{agent.name}" is not available.')
        if agent.capabilities:
            from retinue.tools.capabilities import capability_tools

            tools += capability_tools(plan, agent)
        return list({tool.origin: tool for tool in tools}.values())

    return plan.once(("own tools", agent.name), build) if agent.engine == "loop" else []


def check_tools(plan: Plan, target: Target) -> None:
    """Load an agent's functions, and refuse a `confirm_before` that would gate nothing."""
    assert target.agent
    agent = target.agent
    tools = [*own_tools(plan, agent), *team_tools(plan, target)]
    known = {name for tool in tools for name in (tool.name, *tool.aliases)}
    targets = plan.definitions.names("agents", "teams", "orchestrations", "workflows")
    known |= {f"{prefix}_{name}" for prefix in ("spawn", "transfer_to") for name in targets}
    for name in agent.confirm_before:
        if name not in known:
            hint = suggestion(name, [tool.name for tool in tools])
            raise DefinitionError(f'"{agent.name}" has no tool "{name}" to confirm.{hint}')


def _named(tools: Iterable[Tool], agent: AgentDefinition) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        name = valid_name(tool.name, tool.origin, named.keys() | _RESERVED)
        gated = not {name, tool.name, *tool.aliases}.isdisjoint(agent.confirm_before)
        named[name] = replace(tool, name=name, confirm=tool.confirm or gated)
    return named
