"""Text as search terms, in plain ASCII, so that both databases split it in the same places.

Scripts that have no spaces become overlapping pairs of characters. The databases add English
stemming.
"""

import re
import unicodedata

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_ASCII_TOKEN = re.compile(r"[a-z0-9]+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad]")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can do does for from has have how i in is it its me my of on or "
        "s that the their there this to was we were what when where which who why will with you",
    )
)
MAX_QUERY_TERMS = 32


def indexed_terms(text: str) -> str:
    return " ".join(_terms(text, singles=True))


def query_terms(query: str) -> list[str]:
    terms = list(dict.fromkeys(_terms(query[:2000], singles=False)))
    return ([term for term in terms if term not in _STOP_WORDS] or terms)[:MAX_QUERY_TERMS]


def _terms(text: str, *, singles: bool) -> list[str]:
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    terms = []
    for unspaced, word in _TOKEN.findall(unicodedata.normalize("NFC", bare)):
        terms += [unspaced[i : i + 2] for i in range(len(unspaced) - 1)]
        terms += [word] if word else unspaced if singles or len(unspaced) == 1 else []
    return [term if term.isascii() else f"u{term[:40].encode().hex()}0" for term in terms]
