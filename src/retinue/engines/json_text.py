"""Finding the JSON in a model's reply, which may wrap it in prose or a code fence."""

import json
import re
from contextlib import suppress

_FENCE = re.compile(r"```\w*[ \t]*\n(.*?)```", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
MAX_ATTEMPTS = 50


def extract_json(text: str) -> str:
    """The whole text or a fenced block if it is JSON, else the longest object or array in it."""
    for candidate in (text, *reversed(_FENCE.findall(text))):
        with suppress(ValueError, RecursionError):
            json.loads(candidate)
            return str(candidate.strip())
    decoder, found, position = json.JSONDecoder(), "", 0
    for _ in range(MAX_ATTEMPTS):
        if not (match := _OPENING.search(text, position)):
            break
        position = match.end()
        with suppress(ValueError, RecursionError):
            position = decoder.raw_decode(text, match.start())[1]
            found = max(text[match.start() : position], found, key=len)
    return found or text.strip()
