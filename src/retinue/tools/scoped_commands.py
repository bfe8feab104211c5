"""Keeping a shell to the commands that its agent names."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from retinue.tools.tool import ToolError

_WORD = r"""(?:[^\s'"\\$`<>(){};&|#]|\\[^\n]|'[^']*'|"(?:[^"\\$`]|\\[^\n])*")+"""
_TOKEN = re.compile(rf"[ \t]*(?:2>&1(?![^\s;|&])|(?P<joint>&&|\|\|?|[;\n])|(?P<word>{_WORD}))")


def require_allowed(command: str, patterns: Sequence[str]) -> None:
    """Every command of a list or pipeline must match. Whatever could hide another is refused."""
    allowed = f"You may run only: {', '.join(patterns)}"
    commands = _commands(command.strip(" \t\n"))
    if commands is None:
        raise ToolError(
            "Nothing ran: variables, substitutions, redirections, groups and background jobs are "
            f"not allowed here. Put such characters in single quotes. {allowed}"
        )
    for words in commands:
        if not any(_matches(words, pattern) for pattern in patterns):
            raise ToolError(f'Nothing ran: "{shlex.join(words)}" is not allowed. {allowed}')


def _commands(text: str) -> list[list[str]] | None:
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if not token:
            return None
        if token["joint"]:
            commands.append([])
        elif token["word"]:
            commands[-1] += shlex.split(token["word"])
        position = token.end()
    return [words for words in commands if words]


def _matches(words: list[str], pattern: str) -> bool:
    """Only * is special, and `git diff *` also matches a bare `git diff`."""
    given = "\0".join(words)
    wanted = re.sub(r"[\[?]", r"[\g<0>]", "\0".join(shlex.split(pattern)))
    return fnmatchcase(given, wanted) or fnmatchcase(given, wanted.removesuffix("\0*"))
