"""Refusing what a coding agent's engine could not honour."""

from collections.abc import Iterator

from retinue.core.records import Scope
from retinue.definitions.agents import CHANGE_TOOLS, AgentDefinition, Persona
from retinue.definitions.bundle import Target
from retinue.definitions.engine_options import ENGINE_OPTIONS
from retinue.engines.coding import accounts
from retinue.engines.coding.team import SERVER
from retinue.engines.coding.vendors import VENDORS
from retinue.engines.loop.answers import answers_of
from retinue.engines.prompts import check_functions
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.journal.secrets import reveal
from retinue.tools.extensions import Extensions, check_extensions
from retinue.tools.selection import tools_for_programs


def check(plan: Plan, target: Target, scope: Scope) -> None:
    agent = target.agent
    assert agent
    who, vendor = f'"{agent.name}"', VENDORS.get(agent.engine)
    if not agent.command and not vendor:
        raise DefinitionError('the acp engine needs an agent with a "command". Save one.')
    if not agent.command and vendor:
        vendor.executable()
    if field := next(_unsupported(plan, target, agent), None):
        raise DefinitionError(
            f"the {agent.engine} engine cannot honour {field}. Remove it from {who}."
        )
    try:
        ENGINE_OPTIONS[agent.engine].parse(agent.options)
    except DefinitionError as error:
        raise DefinitionError(f"the options of {who}: {error}") from None
    if vendor and scope.account not in (None, accounts.AUTO):
        accounts.find(agent.engine, scope.account or "")
    for text in agent.env.values():
        reveal(text, plan.environ, who)
    check_extensions(plan, agent, scope)
    answers_of(plan, target)
    check_functions(plan, agent)


def check_plugins(extensions: Extensions, engine: str) -> None:
    """For a program that takes only a plugin's skills and MCP servers."""
    for plugin in extensions.plugins:
        if plugin.agents or plugin.warnings:
            cause = plugin.warnings[0] if plugin.warnings else "it has agents."
            raise DefinitionError(
                f'the {engine} engine cannot load plugin "{plugin.name}": {cause}'
            )


def _unsupported(plan: Plan, target: Target, agent: AgentDefinition) -> Iterator[str]:
    claude, persona = agent.engine == "claude", plan.definitions.find(Persona, agent.persona)
    if agent.capabilities:
        yield "capabilities"
    if agent.tool_execution != "sequential":
        yield "tool_execution"
    if agent.fallback_models and not claude:
        yield "fallback_models"
    if SERVER in agent.mcp_servers:
        yield f'an MCP server named "{SERVER}"'
    if persona and (persona.preset_dialogue or persona.tools not in ([], ["all"])):
        yield f'the preset dialogue or tools of the persona "{persona.name}"'
    for name in agent.model_settings.to_data():
        if name != "reasoning_effort" or agent.engine == "acp":
            yield f"model_settings.{name}"
    for name in agent.limits.given() if agent.limits else ():
        if name in ("step_seconds", "context_tokens") or (name, agent.engine) == ("steps", "acp"):
            yield f"limits.{name}"

    def is_claudes(name: str) -> bool:
        return claude and (name[:1].isupper() or name.startswith("mcp__")) and name.isidentifier()

    yield from (
        f'the tool "{t}"'
        for t in agent.tools
        if t not in ("all", *CHANGE_TOOLS) and not is_claudes(t)
    )
    ours = {
        name for tool in tools_for_programs(plan, target) for name in (tool.name, *tool.aliases)
    }
    for name in agent.confirm_before:
        if name not in ours and not is_claudes(name.replace("-", "_")):
            yield f'confirm_before "{name}"'
