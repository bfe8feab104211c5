"""Keeping a shell to the commands that its agent names."""

import shlex
from collections.abc import Sequence

from retinue.tools.tool import ToolError
from retinue.workspace.command_lines import parse
from retinue.workspace.command_patterns import unlisted


def require_allowed(command: str, patterns: Sequence[str]) -> None:
    """Every command of a list or pipeline must match. Whatever could hide another is refused."""
    allowed, line = f"You may run only: {', '.join(patterns)}", parse(command)
    if not line.is_plain:
        raise ToolError(
            "Nothing ran: variables, substitutions, redirections, groups and background jobs are "
            f"not allowed here. Put such characters in single quotes. {allowed}"
        )
    for words in unlisted(line, patterns):
        spelled = shlex.join(word.text or "" for word in words)
        raise ToolError(f'Nothing ran: "{spelled}" is not allowed. {allowed}')
