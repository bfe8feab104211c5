"""Matching actions against allow and deny rules. An allow rule matches only when it is certain."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from wcmatch import glob as globs
from yarl import URL

from retinue.core.interactions import Action
from retinue.definitions.rules import EXACTLY, FAMILIES, read_rule
from retinue.workspace.boundary import resolved
from retinue.workspace.command_lines import CommandLine, Word, parse
from retinue.workspace.command_patterns import Fit, all_commands, runs, unlisted
from retinue.workspace.hosts import covers
from retinue.workspace.search_commands import searched_files

_FILE_TOOLS = ("read_file", "edit_file")
_MAX_EXPANSIONS = 1000
MAX_SEARCHED = 20_000
"""A search of more files is in doubt, since they are looked at before each command."""


def allows(rules: Sequence[str], action: Action, workspace: str) -> bool:
    patterns = [rule.pattern for rule in map(read_rule, rules) if _is_about(rule.tool, action)]
    if action.tool in _FILE_TOOLS:
        names = _names(action.subject, workspace)
        return all(any(_allows_path(p, name, workspace) for p in patterns) for name in names)
    if "" in patterns:
        return True
    if action.tool == "web_fetch":
        return any(covers(pattern.lower(), _host(action.subject)) for pattern in patterns)
    if action.tool != "shell" or not patterns:
        return False
    if _exact_pattern(action.subject) in patterns or EXACTLY + action.subject.strip() in patterns:
        return True
    line = parse(action.subject)
    listed = [pattern for pattern in patterns if not pattern.startswith(EXACTLY)]
    return line.is_plain and bool(line.commands) and not unlisted(line, listed)


def denial(rules: Sequence[str], action: Action, workspace: str) -> tuple[Fit, str]:
    """Whether the action breaks one of these deny rules, and which."""
    line = parse(action.subject) if action.tool == "shell" else None
    doubt: tuple[Fit, str] = ("no", "")
    for text in rules:
        tool, pattern = read_rule(text)
        fit: Fit = "no"
        if not pattern:
            fit = "yes" if _is_about(tool, action) else "no"
        elif line:
            fit = _line_breaks(line, action.subject, tool, pattern, workspace)
        elif tool == action.tool == "web_fetch":
            fit = "yes" if covers(pattern.lower(), _host(action.subject)) else "no"
        elif action.tool in _FILE_TOOLS and tool in (action.tool, "read_file"):
            # An edit tells what a file holds, so one that may not be read may not be changed.
            fit = "yes" if _denies_path(pattern, action.subject, workspace) else "no"
        if fit == "yes":
            return fit, text
        if fit == "perhaps":
            doubt = fit, text
    return doubt


def unreadable(rules: Sequence[str], workspace: str) -> Callable[[str], bool]:
    """A test of paths, for a search or a diff that must leave out what may not be read."""
    return lambda path: denial(rules, Action("read_file", path), workspace)[0] == "yes"


def rule_for(action: Action, workspace: str) -> str:
    """What an answer of "always" allows: this command, this host, edits, or else this tool."""
    if action.tool == "shell":
        return f"shell({_exact_pattern(action.subject)})"
    if action.tool == "web_fetch":
        return f"web_fetch({_host(action.subject)})"
    if action.tool in _FILE_TOOLS and not allows([action.tool], action, workspace):
        return f"{action.tool}({globs.escape(resolved(action.subject, workspace))})"
    return action.tool


def _exact_pattern(command: str) -> str:
    command = command.strip(" \t\n")
    return command if re.fullmatch(r"\w[\w ./:=,@%+-]*", command) else EXACTLY + command


def _is_about(tool: str, action: Action) -> bool:
    """A rule about reading as such covers the searches too, and one about edits the writes."""
    return tool == action.tool or tool in action.names


def _host(url: str) -> str:
    with suppress(ValueError):
        return (URL(url).host or "").rstrip(".")
    return ""


def _names(path: str, workspace: str) -> set[str]:
    """Where a path says that it leads, and where its links take it."""
    root, given = resolved(workspace), os.path.expanduser(path.replace("\0", ""))
    spelled = os.path.normpath(os.path.join(root, given))
    return {spelled, resolved(given, root)}


def _allows_path(pattern: str, path: str, workspace: str) -> bool:
    """Git's own files can run commands, so only a rule that is a full path reaches them."""
    root = Path(resolved(workspace))
    if not pattern.startswith(("/", "~")):
        if not Path(path).is_relative_to(root):
            return False
        if ".git" in map(str.lower, Path(path).relative_to(root).parts):
            return False
    return not pattern or _covers_path(pattern, path, str(root), 0)


def _denies_path(pattern: str, path: str, workspace: str) -> bool:
    names, root = _names(path, workspace), resolved(workspace)
    return any(_covers_path(pattern, name, root, globs.IGNORECASE) for name in names)


def _covers_path(pattern: str, path: str, root: str, flags: int) -> bool:
    return _path_test(pattern, root, flags)(path)


def _path_test(pattern: str, root: str, flags: int) -> Callable[[str], bool]:
    """As in a .gitignore: a name applies at any depth, and a folder covers all that is in it."""
    pattern = os.path.expanduser(pattern).rstrip("/") or "/**"
    is_name = "/" not in pattern and pattern != "."
    if is_name:
        pattern = f"**/{pattern}"
    else:
        pattern = os.path.normpath(os.path.join(globs.escape(root), pattern))
    flags |= globs.GLOBSTAR | globs.DOTGLOB | globs.BRACE
    match = globs.compile([pattern, f"{pattern}/**"], flags=flags).match
    return (lambda path: match(path.removeprefix(root).lstrip("/"))) if is_name else match


def _line_breaks(line: CommandLine, text: str, tool: str, pattern: str, workspace: str) -> Fit:
    if tool == "shell" and pattern.startswith(EXACTLY):
        return "yes" if EXACTLY + text.strip() == pattern else "no"
    if tool == "shell":
        return runs(line, pattern)
    if tool not in FAMILIES.values():
        return "no"
    words = [word for each in all_commands(line) for word in each]

    def names_it(among: Sequence[Word]) -> bool:
        paths = {path for word in among for path in _paths(word, workspace)}
        return any(_denies_path(pattern, path, workspace) for path in paths)

    if names_it([*line.outputs, *([*words, *line.inputs] if tool == "read_file" else ())]):
        return "yes"
    is_unknown = any(word.text is None for word in (*words, *line.inputs, *line.outputs))
    if is_unknown or names_it(words):
        return "perhaps"
    searched = (path for each in all_commands(line) for path in searched_files(each, workspace))
    is_denied = _path_test(pattern, resolved(workspace), globs.IGNORECASE)
    finds_it = tool == "read_file" and any(
        count > MAX_SEARCHED or is_denied(path) for count, path in enumerate(searched, 1)
    )
    return "perhaps" if finds_it else "no"


def _paths(word: Word, workspace: str) -> Iterator[str]:
    """The files that a word may name, as in `.env`, `--file=.env`, `HEAD:.env` or `.e*`."""
    if word.text and len(word.text) < 4096:
        yield from filter(None, (word.text, re.split("[=:@]", word.text)[-1]))
        if word.is_glob:
            found = globs.iglob(word.text, flags=globs.GLOBTILDE, root_dir=workspace)
            yield from islice(found, _MAX_EXPANSIONS)
