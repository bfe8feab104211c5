"""Reading a document, and cutting it into passages that each know their place in it."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from retinue.errors import Refused, install_command

MAX_BYTES = 50 * 2**20
PASSAGE_CHARACTERS = 1200

PLAIN = (".txt", ".text", ".md", ".markdown", ".rst", ".csv", ".tsv")
CONVERTED = (".html", ".htm", ".pdf", ".docx")

_HEADING = re.compile(r"#{1,6} +(.+)")
_NAMES_ITS_ENCODING = re.compile(rb"\A(\xff\xfe|\xfe\xff)|charset\s*=", re.IGNORECASE)
_FENCE = re.compile(r" *(```+[^`]*|~~~.*)")


def read_bytes(path: Path) -> bytes:
    if path.suffix.lower() not in PLAIN + CONVERTED:
        raise Refused(f"not a kind of file that can be read: {', '.join(PLAIN + CONVERTED)}.")
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise Refused("larger than the limit of 50 MB." if path.is_file() else "no such file.")
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{error.strerror}.") from None


def passages_of(content: bytes, suffix: str) -> list[tuple[str, str]]:
    suffix = suffix.lower()
    pieces = list(_pieces(_text(content, suffix), suffix))
    if not pieces:
        raise Refused("it has no text." + (" A scan needs OCR first." if suffix == ".pdf" else ""))
    return pieces


def _text(content: bytes, suffix: str) -> str:
    if suffix in PLAIN:
        return _utf8(content)
    if suffix in (".html", ".htm") and not _NAMES_ITS_ENCODING.search(content[:4096]):
        _utf8(content)  # the converter would guess, and change letters without a word
    converter = _converter(suffix)
    try:
        if (
            suffix == ".docx"
            and sum(f.file_size for f in zipfile.ZipFile(io.BytesIO(content)).infolist())
            > 10 * MAX_BYTES
        ):
            raise ValueError("it unpacks to more than 500 MB")
        return str(converter(content))
    except Exception as error:
        raise Refused(f"not readable as {suffix}: {str(error) or type(error).__name__}") from None


def _utf8(content: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode("utf-8-sig")):
            return text
    raise Refused("not UTF-8 text. Save it as UTF-8.")


@cache
def _converter(suffix: str) -> Any:
    """The converter for the suffix alone, so that a damaged file is never taken for plain text."""
    try:
        from markitdown import StreamInfo, converters
        from pdfminer.high_level import extract_text
    except ImportError:
        raise Refused(f"{suffix} files need an extra: {install_command('documents')}") from None
    if suffix == ".pdf":  # markitdown's own conversion drops the page breaks that citations need
        return lambda content: extract_text(io.BytesIO(content))
    converter: Any = converters.DocxConverter if suffix == ".docx" else converters.HtmlConverter
    return lambda content: (
        converter().convert(io.BytesIO(content), StreamInfo(extension=suffix)).markdown
    )


def _pieces(text: str, suffix: str) -> Iterator[tuple[str, str]]:
    """A passage ends at a heading or a page, and repeats its heading or its table's header."""
    is_table, pages = suffix in (".csv", ".tsv"), text.split("\f") if suffix == ".pdf" else [text]
    for page_number, page in enumerate(pages, 1):
        lines = [(n, part) for n, line in enumerate(page.splitlines(), 1) for part in _parts(line)]
        header = max((line for _, line in lines[:10]), key=_cells, default="") if is_table else ""
        for heading, group in _groups(
            lines, headings=suffix in (".md", ".markdown", *CONVERTED) and suffix != ".pdf"
        ):
            body = "\n".join(line for _, line in group)
            lead = header or heading
            if suffix == ".pdf":
                place = f"page {page_number}"
            else:
                place = f"lines {group[0][0]}-{group[-1][0]}" if suffix in PLAIN else heading
            yield place, body if lead in body else f"{lead}\n{body}"


def _cells(line: str) -> int:
    """How many are filled. The first always counts, since a column of row labels has no title."""
    cells = re.split(r"[,;\t|]", re.sub(r'"[^"]*"', "x", line))
    return 1 + sum(1 for cell in cells[1:] if cell.strip())


def _parts(line: str) -> list[str]:
    """A line that is not blank, split between words if it is too long for one passage."""
    if len(line) <= PASSAGE_CHARACTERS:
        return [line.rstrip()] if line.strip() else []
    limit = PASSAGE_CHARACTERS // 2
    return [
        part
        for part in re.findall(rf".{{1,{limit}}}(?:\s|$|(?<=。))|.{{{limit}}}", line)
        if part.strip()
    ]


def _groups(
    lines: list[tuple[int, str]], *, headings: bool
) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    heading, size, has_body, in_code = "", 0, False, False
    group: list[tuple[int, str]] = []
    for number, line in lines:
        in_code ^= bool(_FENCE.fullmatch(line))
        title = _HEADING.match(line) if headings and not in_code else None
        if (title and has_body) or (group and size + len(line) > PASSAGE_CHARACTERS):
            yield heading, group
            group, size, has_body = [], 0, False
        heading = title[1][:200] if title else heading
        group.append((number, line))
        size, has_body = size + len(line), has_body or not title
    if group:
        yield heading, group
