"""Times, amounts and states in the words that pages use."""

import json
import re
import time
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from retinue.core.cost_views import UsageRow
from retinue.core.logs import duration
from retinue.core.outcomes import Usage
from retinue.core.views import SessionView

STATES = {
    "NEEDS_INPUT": ("Needs input", "attention"),
    "RUNNING": ("Running", "active"),
    "QUEUED": ("Queued", "waiting"),
    "WAITING": ("Waiting", "waiting"),
    "BACKGROUND_RUNNING": ("In background", "active"),
    "AWAITING": ("Awaiting", "quiet"),
    "FINISHED": ("Finished", "good"),
    "CLOSED": ("Closed", "quiet"),
}
OUTCOMES = {
    "result": ("Finished", "good"),
    "failed": ("Failed", "bad"),
    "api-error": ("API error", "bad"),
    "failed-unreturned": ("No result", "bad"),
    "abandoned": ("Stopped", "quiet"),
    "hangup": ("Hung up", "bad"),
    "adopted": ("Adopted", "quiet"),
    "limit-reached": ("Limit reached", "bad"),
}
_TOKEN_ID = re.compile(r" \(token [0-9a-f]{12}\)")
_UNSEEN = re.compile("[\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def badge(label: str, tone: str) -> Markup:
    return Markup('<span class="badge {}">{}</span>').format(tone, label)


_BADGES = {key: badge(*words) for key, words in (STATES | OUTCOMES).items()}


_SUSPENDED, _RETRYING = badge("Suspended", "attention"), badge("Retrying", "attention")


def state(view: SessionView, suspended: bool = False) -> Markup:
    """`suspended` is of its tree. A session at rest shows how its last turn went wrong."""
    if view.state == "FINISHED":
        return outcome(view.outcome or "result")
    if view.state == "AWAITING" and view.outcome not in (None, "result", "adopted"):
        return outcome(view.outcome)
    if view.state in ("NEEDS_INPUT", "AWAITING", "CLOSED"):
        return _BADGES[view.state]
    if suspended:
        return _SUSPENDED
    return _RETRYING if view.outage and view.state == "RUNNING" else _BADGES[view.state]


def outcome(kind: str) -> Markup:
    return _BADGES.get(kind) or badge(kind, "quiet")


def elapsed(start: float, end: float | None = None) -> str:
    return duration((end or time.time()) - start)


def moment(seconds: float) -> Markup:
    """In UTC. The script rewrites it in the reader's own zone."""
    when = datetime.fromtimestamp(seconds, UTC)
    return Markup(f'<time datetime="{when:%FT%TZ}">{when:%b %d, %T} UTC</time>')


def count(number: int) -> str:
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1000:.1f}k" if number < 999_950 else f"{number / 1e6:.2f}M"


def money(usage: Usage | UsageRow) -> str:
    if usage.usd is None:
        return "–"
    return f"at least {dollars(usage.usd)}" if usage.usd_is_partial else dollars(usage.usd)


def dollars(usd: float) -> str:
    if usd < 0:
        return f"−{dollars(-usd)}"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.{4 if 0 < usd < 0.01 else 3 if 0 < usd < 1 else 2}f}"


def sentence(text: str) -> str:
    """A first word that is a name in code stays as it is. A named token needs no id."""
    text = _TOKEN_ID.sub("", text)
    return text[:1].upper() + text[1:] if re.match(r"[a-z]+(\s|$)", text) else text


def literal(value: Any) -> str:
    """Text as it is, or other data as JSON. Characters that hide or reorder text are spelt out."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return _UNSEEN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
