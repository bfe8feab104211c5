"""A PDF page that is mostly ruled tables, as Markdown."""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any

from pdfplumber.utils.clustering import cluster_objects
from pdfplumber.utils.text import extract_words

Box = tuple[float, float, float, float]
Thing = dict[str, Any]

WORD_GAP = 0.15
"""The space that parts two words, as a share of the type's size."""

_FIGURE = re.compile(r"[\s.,%$/()-]*\d[\d\s.,%$/()-]*")
_SAME_LINE = 3
"""In points."""


def page_with_tables(page: Any) -> str:
    """Empty for any other page."""
    tables = [t for t in page.find_tables() if len(t.rows) > 1 and len(t.columns) > 1]

    def is_outside(thing: Thing) -> bool:
        return not any(_is_in(thing, table.bbox) for table in tables)

    if not tables or sum(map(is_outside, page.chars)) * 2 > len(page.chars):
        return ""
    words = extract_words(_once_each(page.chars), use_text_flow=True, x_tolerance_ratio=WORD_GAP)
    parts = [(line[0]["top"], _text(line)) for line in _lines(list(filter(is_outside, words)))]
    parts += [(table.bbox[1], "\n".join(_markdown(table, words))) for table in tables]
    return "\n".join(text for _, text in sorted(parts))


def _once_each(chars: list[Thing]) -> list[Thing]:
    """Bold type is often one letter drawn twice. pdfplumber's own way is quadratic."""
    kept = []
    seen: dict[tuple[str, int], list[Thing]] = {}
    for char in chars:
        text, line, slack = char["text"], int(char["top"]), char["width"] / 3
        near = (other for step in (-1, 0, 1) for other in seen.get((text, line + step), ()))
        if not any(abs(other["x0"] - char["x0"]) < slack for other in near):
            kept.append(char)
            seen.setdefault((text, line), []).append(char)
    return kept


def _markdown(table: Any, words: list[Thing]) -> Iterator[str]:
    """The header is the first row that is not a title across several columns."""
    rows = [row for row in _rows(table, words) if any(row)]
    fullest = max((sum(map(bool, row)) for row in rows), default=0)
    has_header = False
    for row in rows:
        if not has_header and sum(map(bool, row)) <= fullest / 2:
            yield " ".join(filter(None, row))
            continue
        yield "|" + "".join(cell.replace("|", r"\|") + "|" for cell in row)
        if not has_header:
            yield "|---" * len(row) + "|"
            has_header = True


def _rows(table: Any, words: list[Thing]) -> Iterator[list[str]]:
    """Where one ruled row holds several, or an unruled header, each line of it is a row."""
    edges = sorted({cell[0] for cell in table.cells})[1:]
    has_begun = False
    for row in table.rows:
        inside = [word for word in words if _is_in(word, row.bbox)]
        cells = [[w for w in inside if cell and _is_in(w, cell)] for cell in row.cells]
        stacks = [[_text(line) for line in _lines(cell)] for cell in cells]
        has_begun = has_begun or sum(map(bool, row.cells)) * 2 > len(row.cells)
        if has_begun and not any(map(_ends_in_figures, stacks)):
            yield [" ".join(stack) for stack in stacks]
            continue
        for line in _lines([word for cell in cells for word in cell]):
            columns: list[list[Thing]] = [[] for _ in row.cells]
            for word in line:
                columns[bisect(edges, (word["x0"] + word["x1"]) / 2)].append(word)
            yield [_text(column) for column in columns]


def _ends_in_figures(lines: list[str]) -> bool:
    figures = sum(1 for line in lines if _FIGURE.fullmatch(line.rpartition(" ")[2]))
    return figures > 2 and figures * 3 >= len(lines)


def _is_in(thing: Thing, box: Box) -> bool:
    x, y = (thing["x0"] + thing["x1"]) / 2, (thing["top"] + thing["bottom"]) / 2
    return bool(box[0] <= x < box[2] and box[1] <= y < box[3])


def _lines(words: list[Thing]) -> list[list[Thing]]:
    return cluster_objects(words, "top", _SAME_LINE)


def _text(words: list[Thing]) -> str:
    """Words that touch were drawn in pieces, and are one."""
    text, right = "", float("-inf")
    for word in sorted(words, key=lambda word: word["x0"]):
        text += word["text"] if abs(word["x0"] - right) < 0.5 else f" {word['text']}"
        right = word["x1"]
    return text.strip()
