"""Keeping secrets out of a recording's file. A replay hides the same in what it compares."""

import json
import re
from collections.abc import Callable
from typing import Any

from retinue.core.failures import without_credentials

_KEYS = re.compile(
    r"""(?x)
    \b (?: sk- | sk_live_ | rk_live_ | gh[opsu]_ | github_pat_ | glpat- | xox[abprs]- | xai- | gsk_
         | hf_ | AIza | eyJ[\w-]{8,}\.eyJ ) (?=[\w.-]*\d) [\w.-]{16,}
    | \b (?:AKIA|ASIA) [A-Z0-9]{16} \b
    | -----BEGIN[ A-Z]*PRIVATE[ ]KEY----- [^-]* (?:-----END[ A-Z]*PRIVATE[ ]KEY-----)?
    """
)
"""Those that are known by their form, since the process that records may not have them."""
_SECRET_KEY = re.compile(r"(?i)(password|passwd|pwd|secret|token|api[_-]?key|signature)$")
_JSON_TEXTS = ("arguments", "value")
"""Fields whose text is JSON, and must stay so."""


def scrubber(redact: Callable[[str], str]) -> Callable[[str], str]:
    """`redact` removes the secrets that a turn could reach."""
    return lambda text: without_credentials(_KEYS.sub("[secret]", redact(text)))


def scrubbed(value: Any, scrub: Callable[[str], str], key: str = "") -> Any:
    """Plain JSON values, with every text scrubbed, and those that are named as secrets hidden."""
    if isinstance(value, dict):
        return {name: scrubbed(item, scrub, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item, scrub) for item in value]
    if not isinstance(value, str):
        return value
    if value and _SECRET_KEY.search(key):
        return "[secret]"
    return scrubbed_json(value, scrub) if key in _JSON_TEXTS else scrub(value)


def scrubbed_json(text: str, scrub: Callable[[str], str]) -> str:
    """JSON stays JSON. Any other text is scrubbed as it is."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        return scrub(text)
    cleaned = scrubbed(given, scrub)
    return text if cleaned == given else json.dumps(cleaned, ensure_ascii=False)
