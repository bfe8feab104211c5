"""Which commands only read.

Codex asks about every command, and runs an approved one again outside its sandbox if it fails
inside. So a command is approved unasked only if it can change nothing even there.
"""

import re

from retinue.workspace.boundary import resolved, within
from retinue.workspace.command_lines import Word, parse

_WITH_ANY_OPTION = (
    *("ls", "cat", "head", "tail", "wc", "nl", "pwd", "echo", "true", "stat", "cut", "tr"),
    *("grep", "diff", "basename", "dirname", "realpath", "which"),
)
_ACTING_OPTIONS = {
    "rg": r"--pre\b.*|--hostname-bin.*|--search-zip|-\w*z\w*",
    "find": r"-(exec|execdir|ok|okdir|delete|fls|fprint.*)",
    "sort": r"-\w*[oT].*|--(o|co|t).*",
    "git": r"--(ou|ext|op|textc).*|-\w*O.*",
}
_SUBCOMMANDS = {
    "git": (
        "status",
        "diff",
        "log",
        "show",
        "blame",
        "grep",
        "ls-files",
        "ls-tree",
        "rev-parse",
        "merge-base",
    ),
    "retinue": ("diff", "list", "tree", "inspect", "result", "logs"),
}


def only_reads(command: str, folder: str | None) -> bool:
    """With a `folder`, it must also name no file outside that."""
    line = parse(command)
    if not line.is_plain or not all(map(_reads, line.commands)):
        return False
    texts = (word.text or "" for words in line.commands for word in words[1:])
    paths = (re.sub(r"^-[\w-]*=?", "", text) for text in texts if "\0" not in text)
    return not folder or all(within(resolved(path, folder), resolved(folder)) for path in paths)


def only_shows_sessions(command: str) -> bool:
    """Whether it is nothing but `retinue diff` and the like, which no program knows as harmless."""
    line = parse(command)
    ours = (words[0].text == "retinue" and _reads(words) for words in line.commands)
    return line.is_plain and bool(line.commands) and all(ours)


def _reads(words: list[Word]) -> bool:
    program, *arguments = [word.text or "" for word in words]
    if program in _WITH_ANY_OPTION:
        return True
    if any(word.is_glob and (word.text or "")[0] in "*?[-" for word in words):
        return False  # a file's name could then pass for an option
    if program == "sed":
        script, files = " ".join(arguments[:2]), arguments[2:]
        prints_lines = re.fullmatch(r"-n \d+(,(\d+|\$))?p(;\d+(,\d+)?p)*", script)
        return bool(prints_lines) and not any(file.startswith("-") for file in files)
    if program in _SUBCOMMANDS:
        first = next((text for text in arguments if text != "--no-pager"), None)
        if first not in _SUBCOMMANDS[program]:
            return False
    elif program not in _ACTING_OPTIONS:
        return False
    acting = _ACTING_OPTIONS.get(program)
    return not (acting and any(re.fullmatch(acting, text, re.DOTALL) for text in arguments))
