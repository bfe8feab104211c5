"""Skills and plugins, read from folders in Claude Code's layout."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retinue.definitions.agent_files import read_agent_file, split_front_matter
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.mcp_files import mcp_servers, read_json
from retinue.definitions.resources import McpServer
from retinue.definitions.yaml_text import MAX_BYTES
from retinue.errors import DefinitionError, Problem

_COLLECTIONS = (".", "skills", ".claude/skills", ".agents/skills")
_PLUGIN_PARTS = (".claude-plugin", "skills", "agents", ".mcp.json")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: str
    instructions: str = field(repr=False)


@dataclass
class Plugin:
    name: str
    folder: str
    skills: list[Skill]
    agents: list[AgentDefinition]
    mcp_servers: list[McpServer]
    warnings: list[str]
    """What was left out, which only Claude Code itself can use."""


def read_skills(path: Path) -> list[Skill]:
    """One skill's folder or SKILL.md, or a folder of skills."""
    folder = path.parent if path.name == "SKILL.md" else path
    if not (skills := list(_skills(folder, [folder / each for each in _COLLECTIONS]))):
        cause = (
            "no SKILL.md here, or in the folders just below" if path.exists() else "no such skill"
        )
        raise _refusal(f"{cause}.", path)
    return skills


def read_plugin(root: Path) -> Plugin:
    if not any((root / part).exists() for part in _PLUGIN_PARTS):
        raise _refusal(f"not a plugin, which holds one of: {', '.join(_PLUGIN_PARTS)}.", root)
    file = root / ".claude-plugin" / "plugin.json"
    manifest = read_json(file) if file.exists() else {}
    if not isinstance(manifest, dict):
        raise _refusal('expected {"name": ...}.', file)
    warnings = [
        f"{root}: its {part} are used only by the claude engine."
        for part in ("commands", "hooks")
        if part in manifest or (root / part).exists()
    ]

    def parts(key: str, usual: str) -> Iterator[Any]:
        listed = manifest.get(key) or []
        named = listed if isinstance(listed, list) else [listed]
        paths = [(root / each).resolve() for each in (usual, *named) if isinstance(each, str)]
        for path in dict.fromkeys(paths):
            if not path.is_relative_to(root) or not (path.exists() or path == root / usual):
                raise _refusal(f'"{key}" names {path}, which is not in the plugin.', file)
            if path.exists():
                yield path
        yield from (each for each in named if isinstance(each, dict) and key == "mcpServers")

    skills = [skill for path in parts("skills", "skills") for skill in _skills(path, [path])]
    agents = []
    for path in parts("agents", "agents"):
        for each in sorted(path.glob("*.md")) if path.is_dir() else [path]:
            if read := read_agent_file(_content(each), str(each), optional=True):
                agents.append(read[0].model_copy(update={"folder": str(root)}))
                warnings += read[2]
    servers = []
    for part in parts("mcpServers", ".mcp.json"):
        data, source = (part, file) if isinstance(part, dict) else (read_json(part), part)
        listed = data.get("mcpServers", data) if isinstance(data, dict) else None
        variables = {"CLAUDE_PLUGIN_ROOT": str(root)}
        servers += mcp_servers(listed, str(source), None, warnings, variables)
    return Plugin(
        str(manifest.get("name") or root.name), str(root), skills, agents, servers, warnings
    )


def _skills(folder: Path, collections: Iterable[Path]) -> Iterator[Skill]:
    own = folder / "SKILL.md"
    found = (file for each in collections for file in sorted(each.glob("*/SKILL.md")))
    for file in [own] if own.is_file() else found:
        parts = split_front_matter(_content(file), str(file))
        head = parts[0].data if parts else None
        if not parts or not isinstance(head, dict) or not head.get("description"):
            raise _refusal('a skill starts with "description: ..." between two "---" lines.', file)
        name, description = head.get("name") or file.parent.name, str(head["description"])
        yield Skill(str(name), " ".join(description.split()), str(file.parent.resolve()), parts[1])


def _content(file: Path) -> bytes:
    if not file.resolve().is_relative_to(file.parent.resolve()):
        raise _refusal("it is a link that leaves its folder.", file)
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise _refusal(f"{error.strerror}.", file) from None


def _refusal(message: str, path: Path) -> DefinitionError:
    return DefinitionError([Problem((), message, str(path))])
