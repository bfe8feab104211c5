"""The files that `grep -r` or `rg` would read, although the command names none of them."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from retinue.workspace.boundary import resolved
from retinue.workspace.command_lines import Word

_RECURSIVE = re.compile(r"-[a-zA-Z]*[rR].*|--(dereference-)?recursive|(--directories=)?recurse")
_WITH_HIDDEN = re.compile(r"--hidden|--unrestricted|-[a-zA-Z]*[u.g].*|--i?glob.*")


def searched_files(words: Sequence[Word], workspace: str) -> Iterator[str]:
    program, *arguments = [word.text or "" for word in words]
    name = os.path.basename(program)
    if name == "rg":
        with_hidden = any(map(_WITH_HIDDEN.fullmatch, arguments))
    elif name in ("grep", "egrep", "fgrep") and any(map(_RECURSIVE.fullmatch, arguments)):
        with_hidden = True
    else:
        return
    operands = [text for text in arguments if not text.startswith("-") and "\0" not in text]
    paths = [resolved(text, workspace) for text in operands[1:]]  # the first is the pattern
    named = [path for path in paths if os.path.exists(path)]
    yield from _nearest_first(named or [resolved(workspace)], with_hidden)


def _nearest_first(folders: Sequence[str], with_hidden: bool) -> Iterator[str]:
    pending = deque(folders)
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if entry.name != ".git" and (with_hidden or not entry.name.startswith(".")):
                    yield entry.path
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
