"""What an edit would change, as a unified diff for the person who approves it."""

import os
import re
from collections.abc import Callable
from difflib import unified_diff

from retinue.errors import RetinueError
from retinue.tools.editing import encoding_of, legible
from retinue.workspace.folders import Folder


def diff_of(folder: Folder, path: str, change: Callable[[bytes], bytes]) -> str | None:
    """None if that cannot be told, as when the call will fail. Its arguments are shown then."""
    try:
        place = folder.locate(path)
        before = folder.read(path) if os.path.exists(place) else None
        after = change(before or b"")
    except RetinueError:
        return None
    name = os.path.relpath(place, folder.root)
    return unified(name, None if before is None else _text(before), _text(after))


def unified(path: str, before: str | None, after: str | None) -> str:
    """None stands for no file."""
    names = ["/dev/null" if text is None else path for text in (before, after)]
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text or "") for text in (before, after))
    lines = list(unified_diff(old, new, names[0], names[1])) or [
        f"--- {names[0]}\n",
        f"+++ {names[1]}\n",
    ]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _text(content: bytes) -> str:
    encoding = encoding_of(content)
    return legible(content) if encoding == "utf-8" else content.decode(encoding, "replace")
