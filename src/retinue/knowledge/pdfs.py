"""A PDF's pages as Markdown, in reading order and with tables as rows.

No one library is right on every page (see docs/knowledge.md). PDFium finds the words but no
layout, so it is the measure of the two that do: pdfplumber for ruled tables, pdf-inspector for
columns and for tables without rules.
"""

import io
import logging
import math
import re
import statistics
import threading
import unicodedata
from contextlib import closing, suppress

import pdf_inspector
import pdfplumber
import pypdfium2
from pdfplumber.page import Page

from retinue.errors import Refused
from retinue.knowledge.ruled_tables import page_with_tables

WORDS_KEPT = 0.9
"""A layout that has fewer of a page's words has merged or dropped them, and is not used."""

_WORD = re.compile(r"[\u3000-\u9fff]|[^\W_\u3000-\u9fff]+")
_UNREADABLE = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_pdfium = threading.Lock()
"""PDFium may be used by one thread at a time."""

logging.getLogger("pdfminer").addHandler(logging.NullHandler())  # it remarks on every odd font


def pages_of(content: bytes) -> list[str]:
    """A page with no usable text is empty."""
    plain_pages, laid_out = _plain_pages(content), _laid_out(content)
    drawn = _drawn_pages(content)
    pages = []
    for number, plain in enumerate(plain_pages):
        text, ruled = drawn.get(number, ("", ""))
        if len(set(_words(text))) > len(set(_words(plain))) * 1.5:
            plain = text  # PDFium leaves out the letters of a font that this machine lacks
        pages.append(_best(plain, ruled, laid_out.get(number, "")))
    return pages


def _plain_pages(content: bytes) -> list[str]:
    pages = []
    try:
        with _pdfium, closing(pypdfium2.PdfDocument(content)) as document:
            for page in document:
                with closing(page):
                    # It marks the hyphen of a word that was broken across lines.
                    pages.append(re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_range()))
    except pypdfium2.PdfiumError as error:
        raise Refused(f"not readable as .pdf: {_cause(content, error)}.") from None
    return pages


def _cause(content: bytes, error: Exception) -> str:
    if "password" in str(error):
        return "it needs a password. Save a copy without one"
    if b"%PDF-" not in content[:1024]:
        return "it is not a PDF" if content else "it is empty"
    if b"%%EOF" not in content[-1024:]:
        return "it is cut short. Download or copy it again"
    return "it is damaged"


def _laid_out(content: bytes) -> dict[int, str]:
    try:
        pages = pdf_inspector.extract_pages_markdown_bytes(content).pages
    except ValueError:  # it reads fewer kinds of file than PDFium
        return {}
    return {page.page: re.sub(r"\*\*+|</?u>", "", page.markdown) for page in pages}


def _drawn_pages(content: bytes) -> dict[int, tuple[str, str]]:
    """Each page's text in the order of drawing, and its Markdown if it is mostly ruled tables."""
    pages = {}
    # It raises many kinds of error, and the other readings remain.
    with suppress(Exception), pdfplumber.open(io.BytesIO(content)) as document:
        for number, page in enumerate(document.pages):
            with suppress(Exception), closing(page), closing(_upright(page)) as turned:
                text = re.sub(r"\(cid:\d+\)", "", turned.extract_text(use_text_flow=True))
                pages[number] = text, page_with_tables(turned)
    return pages


def _upright(page: Page) -> Page:
    """Wide tables are often printed sideways."""
    slopes = (math.atan2(char["matrix"][1], char["matrix"][0]) for char in page.chars)
    quarters = statistics.mode([round(slope / (math.pi / 2)) for slope in slopes] or [0])
    if not quarters:
        return page
    source = page.page_obj
    source.attrs["Rotate"] = source.rotate = (source.rotate + 90 * quarters) % 360
    return Page(page.pdf, source, page.page_number)


def _best(plain: str, *layouts: str) -> str:
    """The first layout that has the page's words, and after it any line that it lacks."""
    words = set(_words(plain))
    is_garbled = len(_UNREADABLE.findall(plain)) > len("".join(plain.split())) / 4
    if is_garbled or not words:
        readable = (text for text in layouts if _words(text) and not _UNREADABLE.search(text))
        return next((text for text in readable if "(cid:" not in text), "")
    for layout in layouts:
        kept = _words(layout)
        if len(words.intersection(kept)) >= len(words) * WORDS_KEPT:
            letters = "".join(kept)
            missing = {word for word in words.difference(kept) if word not in letters}
            lacking = [line for line in plain.splitlines() if missing.intersection(_words(line))]
            return _clean("\n".join([layout, *lacking]))
    return _clean(plain)


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower())


def _clean(text: str) -> str:
    """Without codes that are no letters, and with ligatures spelt out, so that words are found."""
    text = re.sub("[\ufb00-\ufb06]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return _UNREADABLE.sub(" ", text)
