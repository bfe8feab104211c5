"""Finding files by name and lines by pattern. Whatever was not looked at is said."""

import io
import time
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice

import regex
from wcmatch import glob as globs

from retinue.errors import Refused
from retinue.tools.editing import WESTERN, encoding_of
from retinue.tools.tool import ToolError
from retinue.workspace.folders import MAX_FILE_BYTES, Folder

MAX_FOUND = 500
LINE_CHARACTERS = 500
SECONDS = 30

_BLOCK_CHARACTERS = 2**20
_MINDS_OTHER_LINES = regex.compile(r"\(\?(?![i:])|\[\^|\\[AZzGsWDn]")


def search(folder: Folder, path: str, glob: str, pattern: str, redact: Callable[[str], str]) -> str:
    """Without a pattern, the files' names."""
    passed_over: list[str] = []
    results: Iterator[str] = filter(_name_test(glob), folder.files(path, passed_over))
    results = filterfalse(folder.is_hidden, results)
    found: list[str] = []
    notes = []
    try:
        if pattern:
            matcher = _Matcher(folder, pattern, redact, passed_over)
            found.extend(
                islice((x for name in results for x in matcher.lines(name)), MAX_FOUND + 1)
            )
        else:
            found.extend(islice(results, MAX_FOUND + 1))
    except TimeoutError:
        notes.append(f"[Stopped unfinished after {SECONDS} s. Narrow or simplify the search.]")
    if len(found) > MAX_FOUND:
        notes.append(f"[Only the first {MAX_FOUND}. Narrow the search.]")
    if passed_over:
        more = f" and {len(passed_over) - 10} more" if len(passed_over) > 10 else ""
        notes.append(f"[Not searched: {', '.join(passed_over[:10])}{more}. Give one as path.]")
    return "\n".join([*(found[:MAX_FOUND] or ["Nothing found."]), *notes])


def _name_test(glob: str) -> Callable[[str], bool]:
    """A glob applies at any depth, and one that starts with ! leaves its files out."""
    wanted = glob.removeprefix("!").removeprefix("./") or "*"
    flags = globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB
    matcher = globs.compile(f"**/{wanted}", flags=flags)

    def matches(name: str) -> bool:
        """A name may hold brackets of its own, as in `[id].tsx`."""
        return matcher.match(name) or f"/{name}".endswith(f"/{wanted}")

    return lambda name: matches(name) != glob.startswith("!")


class _Matcher:
    """It uses `regex`, which unlike `re` can be stopped, and lets other threads run."""

    def __init__(
        self, folder: Folder, pattern: str, redact: Callable[[str], str], passed_over: list[str]
    ) -> None:
        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE)
        except regex.error as error:
            raise ToolError(f"The search failed: {error}.") from None
        self._folder, self._redact, self._passed_over = folder, redact, passed_over
        self._can_skip_blocks = not _MINDS_OTHER_LINES.search(pattern)
        self._deadline = time.monotonic() + SECONDS

    def lines(self, name: str) -> Iterator[str]:
        try:
            for first, block in self._blocks(name):
                if self._can_skip_blocks and not self._search(block):
                    continue
                for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
                    if not self._search(line):
                        continue
                    if "\0" in line:
                        yield f"{name}: a binary file that matches"
                        return
                    yield f"{name}:{number}:{self._excerpt(line)}"
        except Refused:
            self._passed_over.append(name)

    def _blocks(self, name: str) -> Iterator[tuple[int, str]]:
        """Whole lines that end in \\n, and the number of the first."""
        with self._folder.open(name) as stream:
            encoding = encoding_of(stream.peek(2))
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            text, first = io.TextIOWrapper(stream, encoding, errors), 1
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(MAX_FILE_BYTES):
                if not block.isascii():
                    block = _readable(block.removeprefix("\ufeff"))
                yield first, block
                first += block.count("\n")

    def _search(self, text: str) -> "regex.Match[str] | None":
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return self._pattern.search(text, timeout=seconds, concurrent=True)

    def _excerpt(self, line: str) -> str:
        """Of a long line, the part around the match. A secret is removed before it can be cut."""
        line = self._redact(line)
        if len(line) <= LINE_CHARACTERS:
            return line
        match = self._search(line)
        start = max(0, match.start() - LINE_CHARACTERS // 4) if match else 0
        end = start + LINE_CHARACTERS
        return "…" * bool(start) + line[start:end] + "…" * (end < len(line))


def _readable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.translate(WESTERN)
    return text
