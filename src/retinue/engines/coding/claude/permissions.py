"""Claude Code's calls as actions, and Retinue's deny rules in its own notation."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from retinue.core.interactions import Action
from retinue.core.records import Scope
from retinue.definitions.claude_tools import command_patterns
from retinue.definitions.engine_options import ClaudeOptions
from retinue.definitions.rules import CLAUDE_NAMES, EXACTLY, FAMILIES, read_rule
from retinue.engines.coding.approvals import Wanted, edits, is_return
from retinue.engines.coding.claude.settings import inherited
from retinue.engines.coding.reading import only_shows_sessions
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.wire import Data
from retinue.tools.editing import edited
from retinue.tools.permissions import Denied, Effect, doubt_about
from retinue.tools.previews import diff_of
from retinue.workspace.command_lines import parse
from retinue.workspace.command_patterns import runs
from retinue.workspace.folders import Folder

_EFFECTS: dict[str, Effect] = {"Bash": "shell", "WebFetch": "web"}
_THEIRS = {"shell": "Bash", "read_file": "Read", "edit_file": "Edit", "web_fetch": "WebFetch"}


def wanted_by(setup: Setup, request: Data) -> Wanted:
    """It makes the edits that the mode accepts by itself, so one that it asks for is not such."""
    tool, given = request["tool_name"], request["input"]
    wanted = Wanted(tool, given, _actions(tool, given), _EFFECTS.get(tool, "other"))
    wanted.diff = _diff(tool, given, setup.turn.scope.workspace)
    wanted.confirm = request.get("decision_reason_type") == "rule"
    if tool == "Bash" and not wanted.confirm:  # it does not say which part of a line made it ask
        line = parse(given["command"])
        wanted.confirm = any(runs(line, each) == "yes" for each in _commands_to_ask_about(setup))
        if only_shows_sessions(given["command"]):
            wanted.effect = None
    return wanted


def before_call(scope: Scope, call: Data) -> Data:
    """The answer of a PreToolUse hook, which never allows anything."""
    actions = _actions(call["tool_name"], call["tool_input"])
    try:
        decision, reason = "ask", "" if is_return(actions) else doubt_about(scope, actions)
    except Denied as denial:
        decision, reason = "deny", str(denial)
    verdict = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}} if reason else {}


def _commands_to_ask_about(setup: Setup) -> Iterator[str]:
    own: Any = ClaudeOptions.parse(setup.agent.options).settings.get("permissions") or {}
    for rule in (*inherited(setup)["permissions"]["ask"], *own.get("ask", ())):
        if match := re.fullmatch(r"Bash(?:\((.*)\))?", rule):
            yield from command_patterns(match[1] or "*")


def _actions(tool: str, given: Data) -> list[Action]:
    ours = CLAUDE_NAMES.get(tool)
    path = str(given.get("file_path") or given.get("notebook_path") or given.get("path") or ".")
    if ours == "edit_file":
        return edits([path])
    if ours == "read_file":
        name = {"Grep": "search_files", "Glob": "list_files"}.get(tool, ours)
        return [Action(ours, path, (name,))]
    if ours == "shell" or (tool == "Monitor" and "command" in given):
        return [Action("shell", str(given.get("command", "")))]
    if ours == "web_fetch":
        return [Action(ours, str(given.get("url", "")))]
    server = "__".join(tool.split("__")[:2])
    return [Action(ours or tool, "", (server,))]


def _diff(tool: str, given: Data, workspace: str) -> str | None:
    def change(before: bytes) -> bytes:
        if tool == "Write":
            return str(given["content"]).encode(errors="replace")
        if not given["old_string"]:
            return str(given["new_string"]).encode(errors="replace")
        everywhere = bool(given.get("replace_all"))
        return edited(before, given["old_string"], given["new_string"], everywhere=everywhere)[0]

    if tool not in ("Write", "Edit"):
        return None
    return diff_of(Folder(workspace), given["file_path"], change)


def in_its_notation(deny: Sequence[str]) -> Iterator[str]:
    """With these, its searches leave denied files out, and its own terminal keeps the rules."""
    for tool, pattern in map(read_rule, deny):
        if not pattern:
            wanted = "edit_file" if FAMILIES.get(tool) == "edit_file" else tool
            yield from [name for name, ours in CLAUDE_NAMES.items() if ours == wanted] or [tool]
        elif tool == "web_fetch":
            yield f"WebFetch(domain:{pattern})"
        elif tool == "shell":
            if not pattern.startswith(EXACTLY):
                yield f"Bash({pattern})"
        else:
            path = os.path.expanduser(pattern).rstrip("/")
            path = f"/{path}" if path.startswith("/") else path if "/" in path else f"**/{path}"
            yield from (f"{_THEIRS[tool]}({path})", f"{_THEIRS[tool]}({path}/**)")
