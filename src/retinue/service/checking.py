"""Checking a file, a folder, a plugin or a skill of this machine, without saving or running it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from retinue.definitions.bundle import Definitions
from retinue.definitions.checks import check, check_imports, check_routes, unknown_tool_warnings
from retinue.definitions.files import read_path
from retinue.definitions.narrowing import narrowing_warnings
from retinue.host.plan import Plan
from retinue.service.callers import Caller
from retinue.tools.inventory import Inventory, inventory, plugin_inventory
from retinue.workspace.plugins import is_plugin, read_plugin
from retinue.workspace.skills import read_skills


@dataclass
class Checked:
    definitions: Definitions = field(default_factory=Definitions)
    inventories: list[Inventory] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: int = 0
    """How many files of a folder could not be loaded."""
    skills: int = 0
    """How many it holds, if it is a plugin or a skill."""


async def check_path(caller: Caller, path: Path) -> Checked:
    """Raises `DefinitionError` if it cannot be used at all."""
    caller.require_local("check its files")
    saved = await caller.saved_definitions()
    if path.name == "SKILL.md" or (path / "SKILL.md").is_file():
        checked = Checked(skills=1)
        read_skills(path, checked.warnings)
        return checked
    if is_plugin(path.resolve()):
        plugin = read_plugin(path.resolve())
        own = Definitions.of([*plugin.agents, *plugin.mcp_servers])
        checked = Checked(own, plugin_inventory(outline_plan(caller, own.over(saved)), plugin))
        checked.skills = len(plugin.skills)
    else:
        loaded = read_path(path).usable(saved)
        own, known = loaded.definitions, loaded.definitions.over(saved)
        with loaded.located():
            check(own, known)
            check_routes(own)
            check_imports(own)
        plan = outline_plan(caller, known)
        inventories = [inventory(plan, agent) for agent in own.agents]
        checked = Checked(own, inventories, loaded.warnings, len(loaded.left_out))
        checked.warnings += narrowing_warnings(own, known)
        checked.warnings += [w for each in own.each() for w in unknown_tool_warnings(each, known)]
    checked.warnings += dict.fromkeys(w for each in checked.inventories for w in each.warnings)
    return checked


def outline_plan(caller: Caller, definitions: Definitions) -> Plan:
    """Enough of a plan to tell which tools an agent would have."""
    return Plan("", "", definitions, {}, os.environ, caller.host.shared.pools.of(caller.app))
