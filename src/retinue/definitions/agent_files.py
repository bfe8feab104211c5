"""Markdown agent files with front matter, as Claude Code keeps in `.claude/agents/`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from retinue.definitions import claude_settings, claude_tools
from retinue.definitions.agents import MCP_PREFIX, AgentDefinition
from retinue.definitions.base import NAME_PATTERN
from retinue.definitions.front_matter import split_front_matter
from retinue.definitions.mcp_files import mcp_servers, usable_name
from retinue.definitions.resources import McpServer
from retinue.definitions.rules import FAMILIES
from retinue.definitions.yaml_text import Document
from retinue.errors import DefinitionError, Problem, suggestion

_MODES = {
    **dict.fromkeys(("default", "manual", "auto"), "ask"),
    **dict.fromkeys(("plan", "dontAsk"), "read-only"),
    "acceptEdits": "accept-edits",
    "bypassPermissions": "unrestricted",
}
_MODEL_ALIAS = re.compile(r"(sonnet|opus|haiku|fable|opusplan|best)(\[1m\])?", re.IGNORECASE)
_SPELLINGS = {
    **dict.fromkeys(("tools", "tool", "allowedtools"), "tools"),
    "disallowedtools": "disallowedTools",
    **{key.lower(): key for key in ("name", "model", "maxTurns")},
}
"""A restriction counts however it is spelt, since to ignore it would give every tool."""
_RESTRICTIONS = ("tools", "disallowedTools", "permissionMode")
_NOT_AGENTS = ("node_modules", "skills", "commands")


@dataclass
class AgentFile:
    agent: AgentDefinition
    document: Document
    servers: list[McpServer]
    """Those that it declares itself."""
    delegates: list[str]
    """The agents that its `tools` name, where * stands for any."""
    lists_tools: bool
    warnings: list[str]
    """One for each thing that cannot be honoured."""


def markdown_files(folder: Path) -> Iterator[Path]:
    """Those that may be agents, in the folder and below it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name not in _NOT_AGENTS and (name == ".claude" or not name.startswith("."))
        )
        for name in sorted(files):
            if name.lower().endswith(".md") and name != "SKILL.md":
                yield Path(parent, name)


def read_agent_file(content: bytes, source: str, *, optional: bool) -> AgentFile | None:
    """An `optional` file that does not look like an agent's is passed over."""
    if optional and not content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"---"):
        return None
    document, prompt = split_front_matter(content, source)
    is_mapping = document and isinstance(document.data, dict)
    if optional and not (document and is_mapping and _is_agent(document.data)):
        return None
    if not document or not is_mapping:
        message = 'an agent file starts with "key: value" lines between two "---" lines.'
        raise DefinitionError([Problem((), message, source)])
    return _Translation(document, prompt).agent_file()


def _is_agent(head: dict[str, Any]) -> bool:
    """Other pages have front matter too, mostly with a title."""
    keys = {_key(key) for key in head}
    if "title" in keys:
        return {"name", "description"} <= keys
    return not keys.isdisjoint({*AgentDefinition.model_fields, *_SPELLINGS.values()})


def _key(written: object) -> str:
    return _SPELLINGS.get(re.sub(r"[-_]", "", str(written).lower()), str(written))


class _Translation:
    """Works out what each field means for Retinue."""

    def __init__(self, document: Document, prompt: str) -> None:
        self._document, self._file = document, Path(document.source)
        self._fields: dict[str, Any] = {"system_prompt": prompt}
        self._servers: list[McpServer] = []
        self._named_servers: list[str] = []
        self._warnings: list[str] = []
        self._written: dict[str, str] = {}
        for written in document.data:
            if self._written.setdefault(_key(written), written) != written:
                raise self._refusal(_key(written), f'it is also given as "{written}". Keep one.')

    def agent_file(self) -> AgentFile:
        self._name(str(self._value("name") or self._file.stem))
        for key in self._written:
            if self._value(key) is not None:
                self._translate(key, self._value(key))
        delegates = self._tools()
        try:
            agent = AgentDefinition.parse(self._fields)
        except DefinitionError as error:
            problems = [replace(p, place=self._document.place(p.path)) for p in error.problems]
            raise DefinitionError(problems) from None
        if denied := claude_settings.denied_beside(self._file, self._warnings):
            agent = AgentDefinition.parse(self._fields | {"deny": [*agent.deny, *denied]})
        lists_tools = "tools" in self._written and self._value("tools") != "*"
        return AgentFile(
            agent, self._document, self._servers, delegates, lists_tools, self._warnings
        )

    def _translate(self, key: str, value: Any) -> None:
        fields = self._fields
        match key:
            case "name" | "tools" | "disallowedTools" | "hooks":
                pass
            case "model":
                self._model(str(value))
            case "permissionMode" if str(value) in _MODES:
                fields["permission_mode"] = _MODES[value]
            case "permissionMode":
                raise self._refusal(key, f'no mode "{value}".{suggestion(str(value), _MODES)}')
            case "maxTurns":
                fields["limits"] = {"steps": value}
            case "effort" if isinstance(value, str):
                fields["model_settings"] = {"reasoning_effort": value}
            case "memory":
                fields["capabilities"] = ["memory"]
            case "skills":
                self._skills(self._names(key))
            case "mcpServers":
                self._mcp_servers(value if isinstance(value, list) else [value])
            case _ if key in AgentDefinition.model_fields:
                fields[key] = value
            case "readonly":  # Cursor's
                fields |= {"permission_mode": "read-only"} if value else {}
            case _ if meant := get_close_matches(key, _RESTRICTIONS, 1, 0.8):
                raise self._refusal(key, f'unknown key. Did you mean "{meant[0]}"?')
            case _:
                self._warn(key, f'"{key}" is not supported and was ignored.')

    def _name(self, written: str) -> None:
        is_usable = re.fullmatch(NAME_PATTERN, written)
        self._fields["name"] = written if is_usable else usable_name(written, "agent")
        if not is_usable:
            self._warn("name", f'"{written}" is called "{self._fields["name"]}" here.')

    def _model(self, model: str) -> None:
        if model.lower() in ("inherit", "default"):
            return
        if self._value("engine") == "claude":
            self._fields["model"] = model
        elif _MODEL_ALIAS.fullmatch(model):
            advice = "so the model is inherited. Write provider:model."
            self._warn("model", f'model "{model}" is an alias, {advice}')
        elif model.startswith("claude-"):
            self._fields["model"] = f"anthropic:{model.removesuffix('[1m]')}"
        else:
            self._fields["model"] = model

    def _skills(self, names: list[str]) -> None:
        """They are kept in `skills/`, beside the folder of agents."""
        found = []
        for name in names:
            near = self._file.resolve().parents[:4]
            folders = (above / "skills" / name.rpartition(":")[2] for above in near)
            if folder := next((f for f in folders if (f / "SKILL.md").is_file()), None):
                found.append(str(folder))
            else:
                self._warn("skills", f'left out the skill "{name}", which is not in ../skills.')
        self._fields["skills"] = found

    def _mcp_servers(self, entries: list[Any]) -> None:
        place, folder = self._place("mcpServers"), self._file.resolve().parent
        project = next((above.parent for above in folder.parents if above.name == ".claude"), None)
        for entry in entries:
            if isinstance(entry, dict):
                self._servers += mcp_servers(entry, place, project or folder, self._warnings)
            else:
                self._named_servers += [MCP_PREFIX + name for name in claude_tools.names_in(entry)]
        self._fields["mcp_servers"] = [server.name for server in self._servers]

    def _tools(self) -> list[str]:
        """Set the tools, and return the agents that it may delegate to."""
        allowed, disallowed = self._names("tools"), self._names("disallowedTools")
        fields = self._fields
        if fields.get("engine", "loop") != "loop":  # a coding agent has tools of its own
            fields |= {"tools": allowed, "disallowed_tools": disallowed}
            return []
        if "tools" not in self._written:
            allowed = ["*"]
        elif self._value("tools") in (None, ""):
            self._warn("tools", '"tools" is empty, so it has none. For all, remove the line.')
        if fields.get("skills"):
            allowed = [name for name in allowed if name != "Skill"]
        selection = claude_tools.select([*allowed, *self._named_servers], disallowed)
        fields |= {"tools": selection.tools, "disallowed_tools": selection.disallowed}
        if "web_search" in selection.tools:  # such a file is written for Claude, which has one
            fields.setdefault("optional_tools", ["web_search"])
        if selection.shell_commands:
            fields["shell_commands"] = selection.shell_commands
        if names := ", ".join(selection.left_out):
            self._warn("tools", f"left out tools that have no equivalent: {names}.")
        if names := ", ".join(selection.narrowed):
            self._warn("disallowedTools", f"left out {names}: a part cannot be disallowed.")
        servers = fields.get("mcp_servers", [])
        self._hooks(self._value("hooks"), [*selection.tools, *servers])
        self._ask_rules(selection.tools, servers)
        return selection.delegates

    def _ask_rules(self, tools: list[str], servers: list[str]) -> None:
        """Retinue has no rule that asks about some calls of a tool, so it asks about all."""
        asked: list[str] = []
        for theirs in claude_settings.asked_beside(self._file):
            if theirs.startswith(MCP_PREFIX):
                asked += [*servers, *(tool for tool in tools if tool.startswith(MCP_PREFIX))]
            elif ours := claude_tools.our_name(theirs):
                family = FAMILIES.get(ours, ours)
                asked += [tool for tool in tools if FAMILIES.get(tool, tool) == family]
        if asked := list(dict.fromkeys(asked)):
            given = self._fields.get("confirm_before") or self._names("confirm_before")
            self._fields["confirm_before"] = [*given, *asked]
            self._warnings.append(
                f"{self._file}: its project's settings have ask rules, so a person must approve "
                f"each call of {', '.join(asked)}."
            )

    def _hooks(self, hooks: Any, tools: list[str]) -> None:
        """A hook that could refuse a call is a restriction, so a person takes its place."""
        if not hooks:
            return
        before = hooks.get("PreToolUse", []) if isinstance(hooks, dict) else [{}]
        guarded: list[str] = []
        for hook in before if isinstance(before, list) else [before]:
            matcher = hook.get("matcher") if isinstance(hook, dict) else None
            guarded += claude_tools.guarded_by(str(matcher or "*"), tools)
        guarded = list(dict.fromkeys(guarded))
        self._fields["confirm_before"] = [*self._names("confirm_before"), *guarded]
        instead = f" A person must approve each call of {', '.join(guarded)}." if guarded else ""
        self._warn("hooks", f"its hooks are not run.{instead}")

    def _value(self, key: str) -> Any:
        return self._document.data.get(self._written.get(key, key))

    def _names(self, key: str) -> list[str]:
        try:
            return claude_tools.names_in(self._value(key))
        except ValueError as error:
            raise self._refusal(key, str(error)) from None

    def _place(self, key: str) -> str:
        return self._document.place((self._written.get(key, key),))

    def _warn(self, key: str, text: str) -> None:
        self._warnings.append(f"{self._place(key)}: {text}")

    def _refusal(self, key: str, text: str) -> DefinitionError:
        return DefinitionError([Problem((), f"{key}: {text}", self._place(key))])
