"""Whether a command line fits patterns such as `git diff *`.

A lone * stands for any number of words, and one inside a word for part of that word.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from retinue.workspace.command_lines import CommandLine, Word, parse

Fit = Literal["no", "perhaps", "yes"]

MAX_NESTING = 5
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")
_WRAPPERS = (
    *("env", "sudo", "doas", "command", "builtin", "exec", "time", "timeout", "nice", "nohup"),
    *("setsid", "stdbuf", "watch", "xargs", "find", "uv", "uvx", "npx", "poetry"),
)
"""Programs that run a command which is among their arguments."""
_ASSIGNMENT = re.compile(r"\w+\+?=")
_UNKNOWN = Word(None)


def unlisted(line: CommandLine, patterns: Sequence[str]) -> list[list[Word]]:
    """The commands of a plain line that fit none of the patterns."""
    wanted = list(map(shlex.split, patterns))
    return [words for words in line.commands if not any(_fits(words, each) for each in wanted)]


def runs(line: CommandLine, pattern: str) -> Fit:
    """Whether any part of a line runs such a command, however it is spelled or wrapped."""
    program, *wanted = shlex.split(pattern)
    found: Fit = "no"
    for first, *arguments in all_commands(line):
        if first.text is None or first.is_glob:
            found = "perhaps"
        elif fnmatchcase(os.path.basename(first.text), os.path.basename(program)):
            if _fits(arguments, wanted, loosely=True) or [program, *wanted] == ["*"]:
                return "yes"
            if _might_fit(arguments, wanted):
                found = "perhaps"
    return found


def all_commands(line: CommandLine, depth: int = 0) -> Iterator[list[Word]]:
    """Also those given to a wrapper or a shell. One that cannot be known is an unknown word."""
    if not line.is_understood or depth > MAX_NESTING:
        yield [_UNKNOWN]
    for words in line.commands if depth <= MAX_NESTING else ():
        start = next((i for i, w in enumerate(words) if not _ASSIGNMENT.match(w.text or "")), None)
        if start is None:
            continue
        yield words[start:]
        starts = [start]
        if os.path.basename(words[start].text or "") in _WRAPPERS:
            starts += [i for i in range(start + 1, len(words))[:50] if not words[i].is_glob]
            added = [_UNKNOWN] * any(word.text == "xargs" for word in words)
            yield from (words[position:] + added for position in starts[1:])
        for position in starts:
            if (script := _script(words[position:])) is not None:
                yield from all_commands(script, depth + 1)


def _script(words: list[Word]) -> CommandLine | None:
    """The commands that `eval` or a shell is given, unless they are in a file."""
    program, *arguments = [word.text for word in words]
    name, unknown = os.path.basename(program or ""), CommandLine(is_understood=False)
    if name != "eval" and name not in _SHELLS:
        return None
    texts = [text for text in arguments if text is not None]
    if len(texts) < len(arguments):
        return unknown
    if name == "eval":
        return parse(" ".join(texts))
    operands = [text for text in texts if not text.startswith("-")]
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", text) for text in texts):
        return parse("\n".join(operands))
    return None if operands else unknown  # it reads them from its input


def _fits(words: Sequence[Word], wanted: Sequence[str], *, loosely: bool = False) -> bool:
    reached = {0}
    for part in wanted:
        if part == "*":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {i + 1 for i in reached if i < len(words) and _is(words[i], part, loosely)}
        if not reached:
            return False
    return len(words) in reached


def _is(word: Word, part: str, loosely: bool) -> bool:
    """Unless `loosely`, `src/*` does not stand for `src/../x`, nor `a?` for the files it names."""
    if word.text is None:
        return False
    if "*" not in part:
        return word.text == part and (loosely or not word.is_glob)
    if not loosely and (".." in word.text.split("/") or (word.is_glob and part[-1] != "*")):
        return False
    return fnmatchcase(word.text, re.sub(r"[\[?]", r"[\g<0>]", part))


def _might_fit(words: Sequence[Word], wanted: Sequence[str]) -> bool:
    """Whether it has the pattern's words in another order or among others, or could have."""
    if any(word.text is None for word in words):
        return True
    letters = {c for w in words if w.text and re.fullmatch(r"-[a-zA-Z]+", w.text) for c in w.text}
    return all(
        part == "*"
        or any(_is(word, part, True) for word in words)
        or any(word.is_glob and fnmatchcase(part, word.text or "") for word in words)
        or (part.startswith("-") and set(part) <= letters)
        for part in wanted
    )
