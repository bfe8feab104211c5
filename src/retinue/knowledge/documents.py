"""Reading a document as passages that each know their place in it."""

import io
import re
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from retinue.errors import Refused, install_command
from retinue.knowledge import passages

MAX_BYTES = 50 * 2**20

PLAIN = (".txt", ".text", ".md", ".markdown", ".rst", ".csv", ".tsv")
CONVERTED = (".html", ".htm", ".pdf", ".docx")

_NAMES_ITS_ENCODING = re.compile(rb"\A(\xff\xfe|\xfe\xff)|charset\s*=", re.IGNORECASE)


def read_bytes(path: Path) -> bytes:
    if path.suffix.lower() not in PLAIN + CONVERTED:
        raise Refused(f"not a kind of file that can be read: {', '.join(PLAIN + CONVERTED)}.")
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise Refused("larger than the limit of 50 MB." if path.is_file() else "no such file.")
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{error.strerror}.") from None


def passages_of(
    content: bytes, suffix: str, warnings: list[str] | None = None
) -> list[tuple[str, str]]:
    """Each passage's place and text. Pages that gave none are added to `warnings`."""
    suffix = suffix.lower()
    if suffix == ".pdf":
        return _of_pdf(content, [] if warnings is None else warnings)
    text = _text(content, suffix)
    if suffix in (".csv", ".tsv"):
        pieces = list(passages.of_table(text))
    else:
        pieces = list(passages.of_text(text, headings=suffix in (".md", ".markdown", *CONVERTED)))
    if not pieces:
        raise Refused("it has no text.")
    return [
        (
            f"lines {each.first_line}-{each.last_line}" if suffix in PLAIN else each.heading,
            each.text,
        )
        for each in pieces
    ]


def _of_pdf(content: bytes, warnings: list[str]) -> list[tuple[str, str]]:
    try:
        from retinue.knowledge.pdfs import pages_of
    except ImportError:
        raise _needs_extra(".pdf") from None
    pages = list(passages.with_headers_carried(pages_of(content)))
    advice = "A scan, or text whose font has no letters, needs OCR first."
    if not any(pages):
        raise Refused(f"it has no text. {advice}")
    if empty := [str(number) for number, page in enumerate(pages, 1) if not page]:
        warnings.append(f"no text on page{'s' * (len(empty) > 1)} {', '.join(empty)}. {advice}")
    return [
        (f"page {number}", piece.text)
        for number, page in enumerate(pages, 1)
        for piece in passages.of_text(page, headings=False)
    ]


def _needs_extra(suffix: str) -> Refused:
    return Refused(f"{suffix} files need an extra: {install_command('documents')}")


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
        import mammoth
        from markitdown import StreamInfo, converters
        from markitdown.converter_utils.docx.pre_process import pre_process_docx

        from retinue.knowledge.html_tables import with_plain_tables
    except ImportError:
        raise _needs_extra(suffix) from None

    def convert(content: bytes) -> str:
        html: bytes | str = content
        if suffix == ".docx":
            html = mammoth.convert_to_html(pre_process_docx(io.BytesIO(content))).value
        page = io.BytesIO(with_plain_tables(html))
        return converters.HtmlConverter().convert(page, StreamInfo(charset="utf-8")).markdown

    return convert
