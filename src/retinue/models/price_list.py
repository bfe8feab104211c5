"""Looking a model up in the genai-prices list.

Loading that list takes a fifth of a short program's time, so what it said of the models in use is
kept in the user's cache folder, for as long as the same list is installed.
"""

import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from platformdirs import user_cache_path

CACHED_MODELS = 200


class Listing(msgspec.Struct):
    context_tokens: int | None = None
    rates: dict[str, list[tuple[int, float]]] = {}
    """By the list's name for a unit: the price from each number of input tokens on, in order."""
    varies: bool = False
    """It has other prices at other hours, or from some day to come."""


def listing(model: str, provider: str) -> Listing:
    """As of now. It has no rates if the model is unknown."""
    found = _cached(model, provider)
    return _look_up(model, provider) if found.varies else found


@lru_cache(CACHED_MODELS)
def _cached(model: str, provider: str) -> Listing:
    file, key = user_cache_path("retinue") / "prices.json", f"{_edition()} {provider} {model}"
    known: dict[str, Listing] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(file.read_bytes(), type=dict[str, Listing])
    if key not in known:
        known = dict(list(known.items())[1 - CACHED_MODELS :]) | {key: _look_up(model, provider)}
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(msgspec.json.encode(known))
    return known[key]


@cache
def _edition() -> str:
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    stat = os.stat(Path(spec.origin).with_name("data.py"))
    return f"{stat.st_size}-{stat.st_mtime_ns}"


def _look_up(model: str, provider: str) -> Listing:
    from genai_prices.types import StartDateConstraint

    if not (found := _entry(model, provider)):
        return Listing()
    now = datetime.now(UTC)
    conditions = found.prices if isinstance(found.prices, list) else []
    varies = any(
        not (isinstance(constraint, StartDateConstraint) and constraint.active(now))
        for constraint in (each.constraint for each in conditions if each.constraint)
    )
    prices = vars(found.get_prices(now))
    rates = {unit: _tiers(price) for unit, price in prices.items() if price is not None}
    return Listing(found.context_window, rates, varies)


@lru_cache(CACHED_MODELS)
def _entry(model: str, provider: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, provider, None)[1]
    except LookupError:
        return None


def _tiers(price: Any) -> list[tuple[int, float]]:
    """Plain floats, since the library's decimal arithmetic costs a fifth of a model call."""
    above = [(tier.start + 1, float(tier.price)) for tier in getattr(price, "tiers", ())]
    return [(0, float(getattr(price, "base", price))), *above]
