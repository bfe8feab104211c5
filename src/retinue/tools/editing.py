"""Replacing text in a file's bytes, so that every other byte stays as it was."""

import codecs
import re
from difflib import SequenceMatcher

from retinue.tools.tool import ToolError

_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE_END = re.compile(r"\r?\n")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
WESTERN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_UNDECODED = re.compile("[\udc80-\udcff]")


def encoding_of(start: bytes) -> str:
    """UTF-16 if the file is marked so, as Windows does. The mark then decodes as U+FEFF."""
    return _MARKS.get(start[:2], "utf-8")


def edited(content: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """The new content, and in how many places it changed."""
    encoding = encoding_of(content)
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    text = content.decode(encoding, errors)
    if "\0" in text:
        raise ToolError("That is not a text file.")
    if encoding == "utf-8" and not (old + new).isascii() and _UNDECODED.search(text):
        raise ToolError(
            "That file is not UTF-8, so only ASCII text can be found or written without mixing "
            "encodings. Keep old and new to ASCII, or have the file converted first."
        )
    # Models write \n whatever the file has, unless the line ends are the very thing to change.
    literally = _LINE_END.split(old) == _LINE_END.split(new)
    pattern = re.escape(old) if literally else r"\r?\n".join(map(re.escape, _LINE_END.split(old)))

    def replacement(match: re.Match[str]) -> str:
        return new if literally else _with_line_ends(new, match[0], _line_end_at(match))

    changed, count = re.subn(pattern, replacement, text)
    if not count:
        raise ToolError("That text is not in the file. Read it, and copy exactly.")
    if count > 1 and not everywhere:
        raise ToolError(f"That text occurs {count} times. Give more of it, or replace_all.")
    return changed.encode(encoding, errors), count


def rewritten(before: bytes, text: str) -> bytes:
    """New text for a whole file, with the encoding, mark and line ends that the file has."""
    encoding = encoding_of(before)
    old = before.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    if "\0" in old:
        return text.encode()
    if not text.isascii() and _UNDECODED.search(old):
        raise ToolError(
            "That file is not UTF-8, and writing it whole would change its encoding. Use "
            "edit_file, or have the file converted first."
        )
    if "\r" not in text and old.count("\r\n") * 2 > old.count("\n"):
        text = text.replace("\n", "\r\n")
    mark = "\ufeff" if old.startswith("\ufeff") and not text.startswith("\ufeff") else ""
    return (mark + text).encode(encoding)


def legible(content: bytes) -> str:
    """A byte that is not UTF-8 is shown as the letter that it is in Windows-1252 and Latin-1."""
    return content.decode("utf-8-sig", "surrogateescape").translate(WESTERN)


def _line_end_at(match: re.Match[str]) -> str:
    text = match.string
    position = text.find("\n", match.start())
    if position < 0:
        position = text.rfind("\n")
    return "\r\n" if position > 0 and text[position - 1] == "\r" else "\n"


def _with_line_ends(new: str, found: str, line_end: str) -> str:
    """A line that stays keeps its own end, and a new one gets that of its place."""
    before, after = _LINE.findall(found), _LINE.findall(re.sub(r"(?<!\r)\n", line_end, new))
    bare_before = [_LINE_END.sub("\n", line) for line in before]
    bare_after = [_LINE_END.sub("\n", line) for line in after]
    if len(set(_LINE_END.findall(found))) > 1:
        for source, target, size in SequenceMatcher(
            None, bare_before, bare_after
        ).get_matching_blocks():
            after[target : target + size] = before[source : source + size]
    return "".join(after)
