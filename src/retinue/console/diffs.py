"""Telling the lines of a unified diff apart, to colour them."""

import re
from collections.abc import Iterator

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_KINDS = {"+": "added", "-": "removed"}


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each with its kind. A hunk's counts tell a removed "-- comment" from a file's header."""
    old = new = 0
    for line in diff.removesuffix("\n").split("\n"):
        kind = _KINDS.get(line[:1], "")
        if hunk := _HUNK.match(line):
            old, new, kind = int(hunk[1] or 1), int(hunk[2] or 1), "hunk"
        elif old > 0 or new > 0:
            old -= line[:1] in ("-", " ")
            new -= line[:1] in ("+", " ")
        elif line.startswith(("--- ", "+++ ", "diff ")):
            kind = "file"
        yield kind, line
