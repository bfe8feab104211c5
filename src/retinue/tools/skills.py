"""`use_skill`, and the agents of plugins as delegation tools."""

import os
from functools import partial
from itertools import islice

from pydantic import Field

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Definitions
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.errors import DefinitionError, suggestion
from retinue.host import delegating
from retinue.host.turn import Turn
from retinue.threads import in_thread
from retinue.tools.delegation import collected
from retinue.tools.extensions import Extensions
from retinue.tools.files import shown
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.tree.requests import Start
from retinue.workspace.folders import Folder
from retinue.workspace.plugins import Plugin
from retinue.workspace.skills import Skill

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
    tool = built_in(
        "use_skill", _Use, partial(_use, skills), idempotent=True, read_only=True, internal=True
    )
    lines = [f"- {name}: {s.description}" for name, s in skills.items() if not s.only_on_request]
    if lines:
        lines.insert(0, "When one of these skills fits the task, first call use_skill:")
    if any(skill.only_on_request for skill in skills.values()):
        lines.append("When a message starts with /NAME, first call use_skill with that name.")
    tool.instructions = "\n".join(lines)
    return [tool]


async def _use(skills: dict[str, Skill], ctx: ToolContext, arguments: _Use) -> Output:
    name, task = arguments.name.removeprefix("/"), ctx.turn.task
    command, *words = task.split(maxsplit=1) or [""]
    is_requested = command == f"/{name}" and not ctx.turn.session.parent
    skills = {
        key: skill
        for key, skill in skills.items()
        if not skill.only_on_request or (is_requested and key == name)
    }
    if not (skill := skills.get(name)):
        raise ToolError(f'You have no skill "{name}".{suggestion(name, skills)}')
    if arguments.file:
        root = Folder(skill.root, "the skill's folder")
        path = os.path.join(os.path.relpath(skill.folder, skill.root), arguments.file)
        return await in_thread(lambda: shown(root, path.removeprefix("./")))
    folder, instructions = Folder(skill.folder), skill.instructions
    instructions = instructions.replace("$ARGUMENTS", "".join(words) if is_requested else task)
    files = [path for path in islice(folder.files(), LISTED_FILES) if path != "SKILL.md"]
    more = f"\n\nIts files, in {skill.folder}: {', '.join(files)}" if files else ""
    return Output(instructions + more)


def plugin_agent_tools(turn: Turn, plugins: list[Plugin]) -> list[Tool]:
    """A plugin's own agent gets only those of the others that its file names."""
    assert turn.target.agent
    team, tools = turn.target.team, []
    for plugin in plugins if not team or team.delegation else ():
        for agent in _offered(plugin, turn.target.agent):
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


def _offered(plugin: Plugin, parent: AgentDefinition) -> list[AgentDefinition]:
    names = plugin.delegates[parent.name] if plugin.owns(parent) else plugin.delegates
    return [agent for agent in plugin.agents if agent.enabled and agent.name in names]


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
    return await collected(ctx.turn, await delegating.dispatch(ctx.turn, request))
