"""How an allow or deny rule is written: `TOOL`, or `TOOL(PATTERN)`."""

import re
import shlex
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from retinue.errors import Refused

FAMILIES = {"write_file": "edit_file", "search_files": "read_file", "list_files": "read_file"}
"""Tools that are held to another's rules, so that neither is a way round the other."""
WITH_PATTERNS = ("shell", "web_fetch", "read_file", "edit_file")
EXACTLY = "="
"""Starts a shell's pattern that is one whole command line, with no wildcard."""

CLAUDE_NAMES = {
    "Bash": "shell",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
    **dict.fromkeys(("Read", "Grep", "Glob"), "read_file"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "edit_file"),
}


class Rule(NamedTuple):
    tool: str
    pattern: str
    """Empty for every call."""


@lru_cache(1024)
def read_rule(text: str) -> Rule:
    """Raises `ValueError`."""
    match = re.fullmatch(r"([\w.-]+)(?:\((.+)\))?", text.strip(), re.DOTALL)
    if not match:
        raise ValueError(f'"{text[:80]}" is no rule. Write TOOL, or as in "shell(pytest *)".')
    name, pattern = match[1], (match[2] or "").strip()
    if name in CLAUDE_NAMES:
        raise ValueError(f'in a rule, {name} is called "{CLAUDE_NAMES[name]}" on every engine.')
    if not match[2]:
        return Rule(name, "")
    tool = FAMILIES.get(name, name)
    if tool not in WITH_PATTERNS:
        raise ValueError(f"only {', '.join(WITH_PATTERNS)} take a pattern. Write {name} alone.")
    if not pattern:
        raise ValueError(f"the pattern of {name} is empty.")
    if tool == "shell" and not pattern.startswith(EXACTLY):
        _check_command(pattern)
    if tool == "web_fetch" and not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", pattern):
        raise ValueError("web_fetch takes a host, as in example.com or *.example.com.")
    return Rule(tool, pattern)


def checked_rules(texts: list[str]) -> tuple[str, ...]:
    """For rules that come with a request."""
    try:
        return tuple(map(_valid, texts))
    except ValueError as error:
        raise Refused(str(error), code="INVALID_REQUEST") from None


def _check_command(pattern: str) -> None:
    if pattern.endswith(":*") and " " not in pattern:
        raise ValueError(f'write "shell({pattern[:-2]} *)", with a space.')
    if {"&&", "||", "|", ";", ">", ">>"} & set(shlex.split(pattern)):
        raise ValueError("a rule names one command. Give each command of a line its own rule.")


def _valid(text: str) -> str:
    read_rule(text)
    return text


RuleText = Annotated[str, AfterValidator(_valid)]
