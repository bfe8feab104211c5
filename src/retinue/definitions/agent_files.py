"""Markdown agent files with front matter, as Claude Code keeps in `.claude/agents/`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.yaml_text import MAX_BYTES, Document, read_yaml
from retinue.errors import DefinitionError, Problem

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(r"^description:[ \t]+([^\s\"'|>].*)$(?!\n[ \t]+\S)", re.MULTILINE)

_TOOLS = {
    "Read": "read_file",
    "Write": "write_file",
    "Edit": "edit_file",
    "MultiEdit": "edit_file",
    "Grep": "search_files",
    "Bash": "shell",
    "TodoWrite": "manage_tasks",
    "AskUserQuestion": "show_structured_output",
}
_MODES = {
    "default": "ask",
    "plan": "read-only",
    "dontAsk": "read-only",
    "acceptEdits": "accept-edits",
    "bypassPermissions": "unrestricted",
}
_MODEL_ALIASES = ("sonnet", "opus", "haiku")


def split_front_matter(content: bytes, source: str) -> tuple[Document, str] | None:
    """The front matter and the body of a Markdown file, if it has front matter."""
    try:
        text = "\n".join(content.decode("utf-8-sig").splitlines())
    except UnicodeDecodeError:
        raise DefinitionError([Problem((), "not UTF-8 text. Save it as UTF-8.", source)]) from None
    if len(content) > MAX_BYTES:
        raise DefinitionError([Problem((), "larger than the limit of 2 MB.", source)])
    if not (match := _FRONT_MATTER.match(text)):
        return None
    # Descriptions are commonly left unquoted although they contain ": ", which YAML forbids.
    head = _PLAIN_DESCRIPTION.sub(
        lambda line: "description: '" + line[1].strip().replace("'", "''") + "'", match[1]
    )
    first_line = text.count("\n", 0, match.start(1)) + 1
    return read_yaml(head, source, first_line), match[2].strip()


def read_agent_file(
    content: bytes, source: str, *, optional: bool
) -> tuple[AgentDefinition, Document, list[str]] | None:
    """The agent, with a warning for each field that cannot be honoured."""
    parts = split_front_matter(content, source)
    if not parts and optional:
        return None
    if not parts or not isinstance(parts[0].data, dict):
        message = 'an agent file starts with "key: value" lines between two "---" lines.'
        raise DefinitionError([Problem((), message, source)])
    document, prompt = parts
    fields: dict[str, Any] = {"name": Path(source).stem, "system_prompt": prompt}
    warnings = []
    for key, value in document.data.items():
        if complaint := _translate(key, value, document.data, fields):
            warnings.append(f"{document.place((key,))}: {complaint}")
    try:
        return AgentDefinition.parse(fields), document, warnings
    except DefinitionError as error:
        problems = [replace(p, place=document.place(p.path)) for p in error.problems]
        raise DefinitionError(problems) from None


def _translate(key: str, value: Any, head: dict[str, Any], fields: dict[str, Any]) -> str | None:
    """Set what `key` means for Retinue, and say what part of it was left out."""
    match key:
        case "tools":
            denied = {
                _TOOLS.get(n.partition("(")[0], n) for n in _names(head.get("disallowedTools"))
            }
            unknown = [name for name in _names(value) if name not in _TOOLS]
            tools = dict.fromkeys(_TOOLS[name] for name in _names(value) if name in _TOOLS)
            fields["tools"] = [tool for tool in tools if tool not in denied]
            if unknown:  # such as Bash(git:*), which a whole shell would widen
                return f"left out tools that have no exact equivalent: {', '.join(unknown)}."
        case "disallowedTools":
            pass
        case "model" if value == "inherit":
            pass
        case "model" if value in _MODEL_ALIASES:
            return f'model "{value}" is an alias, so the model is inherited. Write provider:model.'
        case "model" if str(value).startswith("claude-"):
            fields["model"] = f"anthropic:{value}"
        case "permissionMode" if str(value) in _MODES:
            fields["permission_mode"] = _MODES[value]
        case "maxTurns":
            fields["limits"] = {"steps": value}
        case "skills":
            return "skills named here are not loaded. List their folders in a YAML definition."
        case _ if key in AgentDefinition.model_fields:
            fields[key] = value
        case _:
            return f'"{key}" is not supported and was ignored.'
    return None


def _names(value: Any) -> list[str]:
    items = value if isinstance(value, list) else re.split(r",(?![^(]*\))", str(value or ""))
    return [name for item in items if (name := str(item).strip())]
