"""An agent's definition as Claude Code's arguments and variables."""

import os
import shutil
from typing import Any

from retinue.definitions.agents import CHANGE_TOOLS
from retinue.definitions.engine_options import ClaudeOptions
from retinue.engines.coding.claude.permissions import in_its_notation
from retinue.engines.coding.claude.settings import inherited
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.team import SERVER
from retinue.tools.extensions import ServerSettings

HEADLESS = (
    *("--output-format=stream-json", "--input-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--permission-prompt-tool=stdio"),
)
VARIABLES = {
    "DISABLE_AUTOUPDATER": "1",
    # With --add-dir, this loads a repository's CLAUDE.md without its settings, hooks and rules.
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    # A delegation takes as long as its child does.
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
}

# Its own bypass is refused to root and would skip `confirm_before`, so we answer yes instead.
_MODES = {"read-only": "default", "ask": "default"}
_NEEDS_NO_APPROVAL_BUT_WRITES = ("EnterWorktree", "ExitWorktree", "CronCreate")


def arguments(setup: Setup, *, terminal: bool) -> list[str]:
    agent, mode = setup.agent, setup.turn.scope.permission_mode
    options = ClaudeOptions.parse(agent.options)
    denied = list(options.disallowed_tools)
    own_mode = _MODES.get(mode, "acceptEdits")
    if mode == "read-only":
        denied += _NEEDS_NO_APPROVAL_BUT_WRITES
        own_mode = "dontAsk" if terminal else own_mode
    servers = {server.name: _server(server) for server in setup.servers}
    own_tools = [name for name in agent.tools if name not in CHANGE_TOOLS]
    flags = {
        "permission-mode": own_mode,
        "name": setup.turn.session.title,  # or it pays a model to write one
        "model": setup.model,
        "fallback-model": ",".join(agent.fallback_models),
        "effort": agent.model_settings.reasoning_effort,
        "tools": "" if "all" in agent.tools else ",".join(own_tools),
        "disallowedTools": ",".join(denied),
        "settings": setup.file("settings.json", _settings(setup, options, terminal)),
        "mcp-config": servers and setup.file("mcp.json", {"mcpServers": servers}),
        "append-system-prompt-file": (text := setup.instructions) and setup.file("prompt", text),
        "system-prompt-snapshot": "off",  # so that a changed definition applies to the next turn
    }
    found = [f"--{name}={value}" for name, value in flags.items() if value]
    found += [f"--plugin-dir={folder}" for folder in _plugins(setup)]
    if not terminal:  # a person at the terminal has their usual settings, and is asked for trust
        found.append(f"--setting-sources={','.join(options.setting_sources)}")
        if "project" not in options.setting_sources:
            found.append(f"--add-dir={setup.boundary.workspace}")
    return found


def _settings(setup: Setup, options: ClaudeOptions, terminal: bool) -> dict[str, Any]:
    usual = {} if terminal else inherited(setup)  # the terminal interface loads them itself
    settings: dict[str, Any] = usual | options.settings
    own: Any = options.settings.get("permissions") or {}
    rules = settings["permissions"] = dict(own)
    for kind, restrictions in usual.get("permissions", {}).items():
        rules[kind] = [*restrictions, *own.get(kind, ())]
    rules["deny"] = [*rules.get("deny", ()), *in_its_notation(setup.turn.scope.deny)]
    allowed = [f"mcp__{SERVER}", *["Bash(retinue session return *)"] * terminal]
    if terminal and setup.turn.scope.permission_mode == "unrestricted":
        allowed += ["Bash", "WebFetch", "WebSearch"]
    asked = [name for name in setup.agent.confirm_before if name not in setup.team]
    rules["allow"] = [*rules.get("allow", ()), *allowed]
    rules["ask"] = [*rules.get("ask", ()), *asked]
    return settings


def _server(server: ServerSettings) -> dict[str, Any]:
    if server.url:
        type = "sse" if server.sse else "http"
        return {"type": type, "url": server.url, "headers": server.headers}
    return {"command": server.argv[0], "args": server.argv[1:], "env": server.env}


def _plugins(setup: Setup) -> list[str]:
    """Claude Code takes loose skills only as a plugin."""
    folders = [plugin.folder for plugin in setup.extensions.plugins]
    if skills := setup.extensions.skills:
        setup.file("skills/.claude-plugin/plugin.json", {"name": setup.agent.name})
        folders.append(os.path.join(setup.folder, "skills"))
        for skill in skills:
            copy = os.path.join(folders[-1], "skills", os.path.basename(skill.name))
            shutil.copytree(skill.folder, copy, symlinks=True, ignore=lambda *_: [".git"])
    return folders
