"""Cutting text into passages that each make sense alone, and know their place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

PASSAGE_CHARACTERS = 1200

_HEADING = re.compile(r"#{1,6} +(.+)")
_FENCE = re.compile(r" *(```+[^`]*|~~~.*)")
_RULE = re.compile(r"(?=.*\|)(?=.*-)[ \t|:-]+")
"""The line under the header of a Markdown table."""


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    heading: str
    """The last at or above it."""
    is_heading: bool
    header: str
    """That of the table which it is a row of."""


@dataclass(frozen=True)
class Piece:
    """It starts with its heading and its table's header, wherever in them it begins."""

    text: str
    heading: str
    first_line: int
    last_line: int


def of_text(text: str, *, headings: bool) -> Iterator[Piece]:
    for group in _groups(_lines(text, headings)):
        yield _piece(group, group[0].header)


def of_table(text: str) -> Iterator[Piece]:
    """Of CSV, whose header may come after a title."""
    lines = list(_lines(text, False))
    header = max((line.text for line in lines[:10]), key=_filled_cells, default="")
    for group in _groups(iter(lines)):
        yield _piece(group, header)


def with_headers_carried(pages: Sequence[str]) -> Iterator[str]:
    """A table that runs on from the last page gets its header again, not its first row for one."""
    header = ""
    for page in pages:
        lines = page.strip().splitlines()
        rule = next((n for n, line in enumerate(lines[:4]) if n and _RULE.fullmatch(line)), 0)
        first_row = lines[rule - 1] if rule else ""
        is_data = first_row != header and bool(re.search(r"\|[^|\w]*\d[^|a-zA-Z]*\|", first_row))
        if is_data and first_row.count("|") == header.count("|"):
            lines[rule - 1 : rule + 1] = [header, lines[rule], first_row]
        page = "\n".join(lines)
        last = [line.header for line in _lines(page, False)][-4:]
        header = next(filter(None, reversed(last)), "").partition("\n")[0]
        yield page


def _piece(group: list[_Line], header: str) -> Piece:
    body, heading = "\n".join(line.text for line in group), group[-1].heading
    leads = [lead for lead in (heading, header) if lead not in body]
    return Piece("\n".join([*leads, body]), heading, group[0].number, group[-1].number)


def _lines(text: str, headings: bool) -> Iterator[_Line]:
    heading, header, previous, in_code = "", "", "", False
    is_untitled = False
    for number, line in enumerate(text.splitlines(), 1):
        in_code ^= bool(_FENCE.fullmatch(line))
        title = _HEADING.match(line) if headings and not in_code else None
        heading = title[1][:200] if title else heading
        if "|" not in line or title:
            header, is_untitled = "", False
        elif _RULE.fullmatch(line) and "|" in previous and not header:
            # Converters give a table without <th> an empty header. Its first row is the real one.
            is_untitled = not previous.strip("| ")
            header = f"{previous[:PASSAGE_CHARACTERS]}\n{line[:PASSAGE_CHARACTERS]}".rstrip()
        elif is_untitled:
            header, is_untitled = line[:PASSAGE_CHARACTERS].rstrip(), False
        for part in _parts(line):
            yield _Line(number, part, heading, bool(title), header)
        previous = line


def _filled_cells(line: str) -> int:
    """The first always counts, since a column of row labels has no title."""
    cells = re.split(r"[,;\t|]", re.sub(r'"[^"]*"', "x", line))
    return 1 + sum(1 for cell in cells[1:] if cell.strip())


def _parts(line: str) -> list[str]:
    """A line that is not blank, split between words if it is too long for one passage."""
    is_row = line.startswith("|")
    if len(line) <= PASSAGE_CHARACTERS * (4 if is_row else 1):
        return [line.rstrip()] if line.strip() else []
    limit = PASSAGE_CHARACTERS // 2
    return [
        part
        for part in re.findall(rf".{{1,{limit}}}(?:\s|$|(?<=。))|.{{{limit}}}", line)
        if part.strip()
    ]


def _groups(lines: Iterator[_Line]) -> Iterator[list[_Line]]:
    """A passage ends at a heading, or when it is full."""
    size, has_body = 0, False
    group: list[_Line] = []
    for line in lines:
        if (line.is_heading and has_body) or (group and size + len(line.text) > PASSAGE_CHARACTERS):
            yield group
            group, size, has_body = [], 0, False
        group.append(line)
        size, has_body = size + len(line.text), has_body or not line.is_heading
    if group:
        yield group
