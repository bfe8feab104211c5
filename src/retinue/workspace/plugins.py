"""Plugins, read from folders in Claude Code's layout. A part that is wrong spares the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retinue.definitions.agent_files import AgentFile, markdown_files, read_agent_file
from retinue.definitions.agents import MCP_PREFIX, AgentDefinition
from retinue.definitions.mcp_files import listed_servers, mcp_servers, read_json, usable_name
from retinue.definitions.resources import McpServer
from retinue.errors import DefinitionError
from retinue.workspace.skills import Skill, content_within, filled, refusal, skills_in

MANIFEST = Path(".claude-plugin", "plugin.json")

_CLAUDE_ONLY = {
    "commands": "commands",
    "hooks": "hooks",
    "lspServers": ".lsp.json",
    "outputStyles": "output-styles",
}
"""Each key of a manifest, and where that part usually is."""
_PARTS = (".claude-plugin", "skills", "agents", ".mcp.json", *_CLAUDE_ONLY.values())


@dataclass
class Plugin:
    name: str
    folder: str
    skills: list[Skill] = field(default_factory=list)
    agents: list[AgentDefinition] = field(default_factory=list)
    mcp_servers: list[McpServer] = field(default_factory=list)
    delegates: dict[str, list[str]] = field(default_factory=dict)
    """For each of its agents, the others that it may delegate to."""
    warnings: list[str] = field(default_factory=list)
    """What was left out."""

    def owns(self, agent: AgentDefinition) -> bool:
        return agent.folder == self.folder and agent.name in self.delegates


def is_plugin(folder: Path) -> bool:
    """Whether it says that it is one. A folder that an agent lists as a plugin need not."""
    return folder.is_dir() and ((folder / MANIFEST).exists() or bool(_marketplace_entry(folder)))


def read_plugin(root: Path) -> Plugin:
    entry = _marketplace_entry(root)
    if not entry and not any((root / part).exists() for part in _PARTS):
        raise refusal(f"not a plugin, which holds one of: {', '.join(_PARTS[:4])}.", root)
    manifest = read_json(root / MANIFEST) if (root / MANIFEST).exists() else {}
    if not isinstance(manifest, dict):
        raise refusal('expected {"name": ...}.', root / MANIFEST)
    return _Reader(root, entry | manifest).read()


def _marketplace_entry(root: Path) -> dict[str, Any]:
    """A plugin with no manifest may be described by the marketplace that it lies in."""
    for above in () if (root / MANIFEST).exists() else root.parents[:3]:
        if (file := above / ".claude-plugin" / "marketplace.json").is_file():
            data = read_json(file)
            entries = data.get("plugins") if isinstance(data, dict) else None
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict) and above / str(entry.get("source")) == root:
                    return entry
    return {}


class _Reader:
    def __init__(self, root: Path, manifest: dict[str, Any]) -> None:
        self._root, self._manifest = root, manifest
        self._plugin = Plugin(str(manifest.get("name") or root.name), str(root))
        self._warnings = self._plugin.warnings

    def read(self) -> Plugin:
        root, plugin = self._root, self._plugin
        for key, usual in _CLAUDE_ONLY.items():
            if key in self._manifest or (root / usual).exists():
                self._warnings.append(f"{root}: its {key} are used only by the claude engine.")
        folders = list(self._paths("skills", "skills"))
        plugin.skills = skills_in(folders or [root], root, self._warnings)
        plugin.mcp_servers = list({server.name: server for server in self._servers()}.values())
        files: dict[str, AgentFile] = {}
        for file in self._agent_files():
            if files.setdefault(file.agent.name, file) is not file:
                self._warnings.append(f"{file.document.source}: its name is taken. It is left out.")
        for name, file in files.items():
            plugin.agents.append(self._agent(file))
            plugin.delegates[name] = self._delegates(file, [each for each in files if each != name])
        return plugin

    def _named(self, key: str) -> list[Any]:
        listed = self._manifest.get(key) or []
        return listed if isinstance(listed, list) else [listed]

    def _paths(self, key: str, usual: str) -> Iterator[Path]:
        root = self._root
        texts = [filled(t, CLAUDE_PLUGIN_ROOT=root) for t in self._named(key) if isinstance(t, str)]
        for path in dict.fromkeys((root / text).resolve() for text in (usual, *texts)):
            if path.is_relative_to(root) and path.exists():
                yield path
            elif path != root / usual:
                message = f'"{key}" names {path}, which is not in the plugin. It is left out.'
                self._warnings.append(f"{root / MANIFEST}: {message}")

    def _servers(self) -> Iterator[McpServer]:
        variables = {"CLAUDE_PLUGIN_ROOT": str(self._root)}
        inline = [each for each in self._named("mcpServers") if isinstance(each, dict)]
        parts: list[Any] = [*self._paths("mcpServers", ".mcp.json"), *inline]
        for part in parts:
            try:
                data = part if isinstance(part, dict) else read_json(part)
                source = str(self._root / MANIFEST if isinstance(part, dict) else part)
                yield from mcp_servers(
                    listed_servers(data), source, None, self._warnings, variables
                )
            except DefinitionError as error:
                self._warnings.append(f"{error} Its servers are left out.")

    def _agent_files(self) -> Iterator[AgentFile]:
        paths = self._paths("agents", "agents")
        files = (
            file for path in paths for file in (markdown_files(path) if path.is_dir() else [path])
        )
        for file in dict.fromkeys(files):
            try:
                read = read_agent_file(content_within(file, self._root), str(file), optional=True)
            except DefinitionError as error:
                self._warnings.append(f"{error} The agent is left out.")
                continue
            if read:
                yield read

    def _agent(self, file: AgentFile) -> AgentDefinition:
        """It has the plugin's skills, and its servers unless it lists its tools."""
        agent = file.agent
        self._warnings += file.warnings
        if file.servers:
            self._warnings.append(f"{file.document.source}: a plugin's agent declares no servers.")
        servers = [] if file.lists_tools else [s.name for s in self._plugin.mcp_servers]
        own = f"{MCP_PREFIX}plugin_{usable_name(self._plugin.name)}_"

        def short(names: list[str]) -> list[str]:
            """Claude Code puts the plugin's name before that of its server."""
            return [MCP_PREFIX + n.removeprefix(own) if n.startswith(own) else n for n in names]

        changes = {
            "folder": str(self._root),
            "system_prompt": filled(agent.system_prompt, CLAUDE_PLUGIN_ROOT=self._root),
            "tools": [*short(agent.tools), *(MCP_PREFIX + name for name in servers)],
            "disallowed_tools": short(agent.disallowed_tools),
            "confirm_before": short(agent.confirm_before),
            "skills": [s for s in agent.skills if not Path(s).is_relative_to(self._root)],
            "mcp_servers": [] if file.servers else agent.mcp_servers,
        }
        return agent.model_copy(update=changes)

    def _delegates(self, file: AgentFile, others: list[str]) -> list[str]:
        if "*" in file.delegates:
            return others
        own = f"{self._plugin.name}:"
        names = [usable_name(name.removeprefix(own), "agent") for name in file.delegates]
        if missing := ", ".join(name for name in names if name not in others):
            message = f"it cannot delegate to {missing}: no other agent here has that name."
            self._warnings.append(f"{file.document.source}: {message}")
        return [name for name in names if name in others]
