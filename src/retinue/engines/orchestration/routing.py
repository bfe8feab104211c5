"""Choosing one participant: by rule, or from what a router said."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from retinue.engines.final_value import final_json, final_text

_UNSPACED = (
    "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
    "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
    "\uac00-\ud7af"  # Hangul, whose particles join the word before them
)
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0df3"  # accents and Indic vowels, which \w leaves out
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_DRESSING = " \t*_`\"'.!"
_CHOICE_KEYS = {"agent", "agent_name", "name", "participant", "choice", "route"}


def by_rule(rules: Mapping[str, str], text: str) -> str | None:
    """The target of the first rule whose word or phrase, or its plural, is in the text."""
    text = _folded(text)
    return next((target for rule, target in rules.items() if _pattern(rule).search(text)), None)


def read_choice(reply: str, names: Sequence[str]) -> str:
    """The name that is the whole reply, as text or as the one value of a JSON object."""
    text = final_text(reply)
    with suppress(ValueError):
        _, data = final_json(reply)
        if isinstance(data, dict) and data.keys() & _CHOICE_KEYS:
            (text,) = map(str, data.values())
    said = _folded(text).strip(_DRESSING)
    alike = {name for name in names if _spaced(name) == _spaced(said)}
    if said in names or len(alike) == 1:
        return said if said in names else alike.pop()
    raise ValueError(f"it is not one name alone. The valid names are: {', '.join(names)}.")


def _spaced(name: str) -> str:
    return re.sub("[_-]", " ", name)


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
