"""The deny and ask rules in Claude Code's settings, which bind the agent files beside them."""

import glob
from pathlib import Path

import msgspec

from retinue.definitions import claude_tools
from retinue.definitions.rules import FAMILIES, read_rule
from retinue.errors import DefinitionError, Problem


class _Permissions(msgspec.Struct):
    deny: list[str] = []
    ask: list[str] = []


class _Settings(msgspec.Struct):
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


def denied_beside(agent_file: Path, warnings: list[str]) -> list[str]:
    """In Retinue's notation."""
    rules = []
    for file in _settings_beside(agent_file):
        for text in _permissions_in(file).deny:
            try:
                rules += _translated(text, file.parents[1])
            except ValueError:
                warnings.append(f'{file}: the deny rule "{text}" has no equivalent here.')
    return rules


def asked_beside(agent_file: Path) -> list[str]:
    """Claude Code's names of the tools of which a person must see some calls."""
    rules = (rule for file in _settings_beside(agent_file) for rule in _permissions_in(file).ask)
    return [claude_tools.tool_and_scope(rule.strip())[0] for rule in rules]


def _settings_beside(agent_file: Path) -> list[Path]:
    """There are none unless the file is in `.claude/agents`."""
    above = agent_file.absolute().parents
    folder = next((each.parent for each in above if each.parts[-2:] == (".claude", "agents")), None)
    return [folder / "settings.json", folder / "settings.local.json"] if folder else []


def _permissions_in(file: Path) -> _Permissions:
    try:
        text = file.read_text("utf-8-sig").strip() or "{}"
        return msgspec.json.decode(text, type=_Settings).permissions
    except FileNotFoundError:
        return _Permissions()
    except (OSError, ValueError) as error:
        message = f"its rules cannot be read: {error}"
        raise DefinitionError([Problem((), message, str(file))]) from None


def _translated(text: str, project: Path) -> list[str]:
    theirs, scope = claude_tools.tool_and_scope(text.strip())
    if not (tool := claude_tools.our_name(theirs)):
        raise ValueError(text)
    if tool == "shell":
        patterns = claude_tools.command_patterns(scope)
    elif FAMILIES.get(tool, tool) not in FAMILIES.values():
        patterns = [scope.removeprefix("domain:")]
    elif scope.startswith("//"):  # a full path, where one slash starts at the project
        patterns = [scope[1:]]
    elif scope.startswith("/"):
        patterns = [f".{scope}", glob.escape(str(project)) + scope]
    else:
        patterns = [scope]
    rules = [f"{tool}({pattern})" for pattern in patterns] if scope else [tool]
    for rule in rules or [text]:
        read_rule(rule)
    return rules
