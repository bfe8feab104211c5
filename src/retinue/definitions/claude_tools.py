"""What the tools that a Claude Code file names are here. A restriction never widens."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from retinue.definitions.agents import BUILT_IN_TOOLS, MCP_PREFIX
from retinue.definitions.mcp_files import usable_name

EQUIVALENTS = {
    **dict.fromkeys(("Read", "NotebookRead"), "read_file"),
    "Write": "write_file",
    **dict.fromkeys(("Edit", "MultiEdit"), "edit_file"),
    "Grep": "search_files",
    **dict.fromkeys(("Glob", "LS"), "list_files"),
    "Bash": "shell",
    "WebSearch": "web_search",
    "WebFetch": "web_fetch",
    **dict.fromkeys(("TodoWrite", "TodoRead"), "manage_tasks"),
    **dict.fromkeys(("TaskCreate", "TaskGet", "TaskList", "TaskUpdate"), "manage_tasks"),
    "AskUserQuestion": "show_structured_output",
}
UNLISTED = ("Read", "Write", "Edit", "Grep", "Bash", "WebSearch", "WebFetch")
"""What a file with no `tools` line has."""

_BY_LOWER_CASE = {name.lower(): ours for name, ours in EQUIVALENTS.items()}
_DELEGATION = ("Task", "Agent")
_NAME = re.compile(r"(?P<tool>[^\s,()\[\]\"']+)(?:\((?P<scope>(?:[^()]|\([^()]*\))*)\))?")


@dataclass
class Selection:
    tools: list[str] = field(default_factory=list)
    shell_commands: list[str] = field(default_factory=list)
    disallowed: list[str] = field(default_factory=list)
    delegates: list[str] = field(default_factory=list)
    """The agents that it may delegate to, where * stands for any."""
    left_out: list[str] = field(default_factory=list)
    narrowed: list[str] = field(default_factory=list)
    """Tools that are gone altogether, since only a part of each was disallowed."""


def names_in(value: Any) -> list[str]:
    """From a list, or from text with commas or spaces between the names."""
    if isinstance(value, bool | dict):
        raise ValueError("expected names, as in: Read, Grep, Bash(git diff:*)")
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    if text.strip() == "[":
        raise ValueError('a "[" is not closed.')
    if "(" in _NAME.sub("", text):
        raise ValueError('a "(" is not closed, or does not follow the name of a tool.')
    return [match[0] for match in _NAME.finditer(text) if match[0] != "-"]


def select(allowed: list[str], disallowed: list[str]) -> Selection:
    selection, whole_shell = Selection(), False
    everything = not {"*", "all"}.isdisjoint(name.lower() for name in allowed)
    for name in [*UNLISTED, *allowed] if everything else allowed:
        tool, scope = tool_and_scope(name)
        ours = our_name(tool)
        if tool in _DELEGATION:
            selection.delegates += names_in(scope) or ["*"]
        elif ours == "shell" and scope:
            patterns = command_patterns(scope)
            selection.shell_commands += patterns
            (selection.tools if patterns else selection.left_out).append(ours if patterns else name)
        elif ours and not scope:
            selection.tools.append(ours)
            whole_shell = whole_shell or ours == "shell"
        elif not (everything and name.lower() in ("*", "all", "tools")):
            selection.left_out.append(name)
    for name in disallowed:
        _take_away(name, selection)

    if "list_files" in selection.tools and {"read_file", "search_files"} & {*selection.tools}:
        # Whoever can list and read can search, and `search_files` also lists.
        wider = (
            "list_files" if "Grep" in (tool_and_scope(n)[0] for n in disallowed) else "search_files"
        )
        selection.tools = [wider if tool == "list_files" else tool for tool in selection.tools]
    selection.tools = list(dict.fromkeys(selection.tools))
    if whole_shell or "shell" not in selection.tools:
        selection.shell_commands = []
    return selection


def guarded_by(matcher: str, tools: list[str]) -> list[str]:
    """Those of `tools` that a hook with this matcher would be asked about."""
    if not re.fullmatch(r"[\w| ,]+", matcher) or MCP_PREFIX in matcher:
        return tools
    guarded = {our_name(name) for name in re.findall(r"\w+", matcher)}
    guarded |= {"search_files"} if "list_files" in guarded else set()
    return [tool for tool in tools if tool in guarded]


def _take_away(name: str, selection: Selection) -> None:
    tool, scope = tool_and_scope(name)
    ours = our_name(tool)
    if tool in _DELEGATION:
        selection.delegates = []
    if tool == "Skill":
        selection.disallowed.append("use_skill")
    if tool in ("mcp__*", "*"):
        selection.tools = [t for t in selection.tools if tool != "*" and not _is_served(t)]
        selection.disallowed.append("mcp__*")
    elif _is_served(tool):
        selection.disallowed.append(ours or _served_name("__".join(tool.split("__")[:2])))
        selection.narrowed += [] if ours else selection.disallowed[-1:]
    gone = {ours, "search_files"} if ours == "list_files" else {ours}
    if scope and ours == "read_file":  # a search would show what may not be read
        gone |= {"search_files", "list_files"}
    if scope:
        selection.narrowed += [tool for tool in selection.tools if tool in gone]
    selection.tools = [tool for tool in selection.tools if tool not in gone]


def tool_and_scope(name: str) -> tuple[str, str]:
    tool, _, scope = name.partition("(")
    scope = scope.removesuffix(")").strip()
    return tool, "" if scope in ("*", "**") else scope


def _is_served(tool: str) -> bool:
    return tool.startswith(MCP_PREFIX)


def our_name(tool: str) -> str | None:
    if _is_served(tool):
        whole = tool.removesuffix("__*")
        return None if "*" in whole or ":" in whole else _served_name(whole)
    return tool if tool in BUILT_IN_TOOLS else _BY_LOWER_CASE.get(tool.lower())


def _served_name(tool: str) -> str:
    server, joint, rest = tool.removeprefix(MCP_PREFIX).partition("__")
    return f"{MCP_PREFIX}{usable_name(server)}{joint}{rest}"


def command_patterns(scope: str) -> list[str]:
    """`git:*` is the older spelling of `git *`. Some files list several in one pair of brackets."""
    parts = re.split(r"(?<=\*)\s*,\s*", scope)
    patterns = [re.sub(r":\*$", " *", part) for part in parts]
    try:
        return [pattern for pattern in patterns if shlex.split(pattern)]
    except ValueError:
        return []
