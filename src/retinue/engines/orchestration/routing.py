"""Choosing one participant: by rule, or from what a router said."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

_UNSPACED = (
    "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
    "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
    "\uac00-\ud7af"  # Hangul, whose particles join the word before them
)
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0df3"  # accents and Indic vowels, which \w leaves out
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_NEGATED = r"(?:\bnot|n't|\bnever|\bno|\bthan|\binstead of)\W+(?:(?:a|an|the|for|to)\W+)*"


def by_rule(rules: Mapping[str, str], text: str) -> str | None:
    """The target of the first rule whose word or phrase, or its plural, is in the text."""
    text = _folded(text)
    return next((target for rule, target in rules.items() if _pattern(rule).search(text)), None)


def read_choice(reply: str, names: Sequence[str]) -> str:
    """The one name that a reply gives, however it is dressed. Raises `ValueError` if unclear."""
    text = re.sub(r"[_-]", " ", _folded(reply))
    spelt = {name.replace("_", " ").replace("-", " "): name for name in names}
    options = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
    name = rf"(?<!{_LETTER})({options})(?!{_LETTER})"
    text = re.sub(_NEGATED + name, " ", text)
    lines = text.strip().splitlines() or [""]
    alone = (re.fullmatch(rf"\W*(?:[\w ]+:\W*)?{name}\W*", line) for line in lines)
    chosen = {match[1] for match in alone if match} or set(re.findall(name, text))
    if len(chosen) != 1:
        problem = "more than one participant" if chosen else "no participant"
        raise ValueError(f"it names {problem}. The valid names are: {', '.join(names)}.")
    return spelt[chosen.pop()]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


@lru_cache(maxsize=4096)
def _pattern(rule: str) -> re.Pattern[str]:
    if not (words := _folded(rule).split()):
        return re.compile("(?!)")
    phrase = r"[\s-]+".join(map(re.escape, words))
    if re.search(r"[^aeiou\W]y$", words[-1]):
        phrase = phrase[:-1] + "(?:y|ies)"
    elif re.search(r"(?:[sxzo]|[cs]h)$", words[-1]):
        phrase += "(?:e?s)?"
    elif re.search(r"[a-z\xe0-\xff]$", words[-1]):
        phrase += "s?"
    before = f"(?<!{_LETTER})" if re.match(_LETTER, words[0][0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, words[-1][-1]) else ""
    return re.compile(before + phrase + after)
