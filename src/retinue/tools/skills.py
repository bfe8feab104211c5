"""`use_skill`, and the agents of plugins as delegation tools."""

from functools import partial
from itertools import islice

from pydantic import Field

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Definitions
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.errors import DefinitionError, suggestion
from retinue.host.turn import Turn
from retinue.threads import in_thread
from retinue.tools.delegation import collected
from retinue.tools.extensions import Extensions
from retinue.tools.files import shown
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.tree.requests import Start
from retinue.workspace.folders import Folder
from retinue.workspace.skills import Plugin, Skill

LISTED_FILES = 100


class _Use(Arguments):
    """Read a skill's instructions, or one of its files."""

    name: str
    file: str = ""


class _Task(Arguments):
    """Delegate a task."""

    task: str = Field(description="The whole task. It sees nothing else.")


def skill_tools(extensions: Extensions) -> list[Tool]:
    skills: dict[str, Skill] = {}
    for skill in extensions.skills:
        if (other := skills.setdefault(skill.name, skill)) is not skill:
            raise DefinitionError(
                f'two skills are named "{skill.name}": {other.folder} and {skill.folder}. Keep one.'
            )
    for plugin in extensions.plugins:
        for skill in plugin.skills:
            skills[f"{plugin.name}:{skill.name}" if skill.name in skills else skill.name] = skill
    if not skills:
        return []
    tool = built_in("use_skill", _Use, partial(_use, skills), idempotent=True, read_only=True)
    listing = "\n".join(f"- {name}: {skill.description}" for name, skill in skills.items())
    tool.instructions = f"When one of these skills fits the task, first call use_skill:\n{listing}"
    return [tool]


async def _use(skills: dict[str, Skill], ctx: ToolContext, arguments: _Use) -> Output:
    if not (skill := skills.get(arguments.name)):
        raise ToolError(
            f'You have no skill "{arguments.name}".{suggestion(arguments.name, skills)}'
        )
    folder = Folder(skill.folder, "the skill's folder")
    if arguments.file:
        return await in_thread(lambda: shown(folder, arguments.file))
    files = [path for path in islice(folder.files(), LISTED_FILES) if path != "SKILL.md"]
    more = f"\n\nIts files, in {skill.folder}: {', '.join(files)}" if files else ""
    return Output(skill.instructions + more)


def plugin_agent_tools(turn: Turn, plugins: list[Plugin]) -> list[Tool]:
    """A plugin's own agents do not get each other."""
    assert turn.target.agent
    team, tools = turn.target.team, []
    others = [plugin for plugin in plugins if not _is_from(plugin, turn.target.agent)]
    for plugin in others if not team or team.delegation else ():
        for agent in (agent for agent in plugin.agents if agent.enabled):
            tool = built_in(
                f"{team.tool_prefix if team else 'spawn'}_{agent.name}",
                _Task,
                partial(_delegate, plugin, agent),
                aliases=(f"spawn_{agent.name}", f"transfer_to_{agent.name}"),
                idempotent=True,
                read_only=True,
                delegates=True,
                waits=True,
            )
            tool.description = f"Delegate a task to {agent.name}. {agent.description}".strip()
            tool.origin = f"plugin {plugin.folder} {agent.name}"
            tools.append(tool)
    return tools


def _is_from(plugin: Plugin, agent: AgentDefinition) -> bool:
    return agent.folder == plugin.folder and any(agent.name == own.name for own in plugin.agents)


async def _delegate(
    plugin: Plugin, agent: AgentDefinition, ctx: ToolContext, arguments: _Task
) -> Output:
    """The child gets the plugin's skills and servers, over its parent's definitions."""
    plan = ctx.turn.plan
    own = await ctx.turn.own_program()

    def build() -> Program:
        brought = Definitions.of([agent.model_copy(update={"plugins": [plugin.folder]})])
        check(brought, plan.definitions)
        return Program(brought).over(own)

    program = plan.once(("plugin agent", plugin.folder, agent.name), build)
    request = Start(
        task=arguments.task,
        target=agent.name,
        program=program,
        key=ctx.call_id,
        blocking=True,
        approved=True,
    )
    return await collected(ctx.turn, await ctx.turn.dispatch(request))
