"""What a reply costs: by the definition's own price, else by the genai-prices list."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import genai_prices.data  # noqa: F401  # loaded now, so that no running tree stalls for it
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelDefinition, Price


class Tariff:
    def __init__(self, definition: ModelDefinition, price_list: str | None) -> None:
        """A model with no `price_list` runs on the user's own machine, and is free."""
        self._price = definition.price or (None if price_list else Price(input=0, output=0))
        self._listed = _listed(definition.model.partition(":")[2], price_list)
        window = self._listed.context_window if self._listed else None
        self.context_tokens = definition.context_tokens or window
        self.known = self._rates(0) is not None

    def cost(self, usage: Usage, cache_write_tokens: int) -> float | None:
        if not (rates := self._rates(usage.input_tokens)):
            return None
        plain, output, cache_read, cache_write = rates
        return (
            max(0, usage.input_tokens - usage.cached_tokens - cache_write_tokens) * plain
            + usage.cached_tokens * (plain if cache_read is None else cache_read)
            + cache_write_tokens * (plain if cache_write is None else cache_write)
            + usage.output_tokens * output
        ) / 1e6

    def _rates(self, tokens: int) -> tuple[float, float, float | None, float | None] | None:
        """Plain floats, since the library's decimal arithmetic costs a fifth of a model call."""
        if price := self._price:
            return price.input, price.output, price.cache_read, price.cache_write
        if not self._listed:
            return None
        listed = vars(self._listed.get_prices(datetime.now(UTC)))
        plain, output, cache_read, cache_write = (
            _rate(listed.get(f"{unit}_mtok"), tokens)
            for unit in ("input", "output", "cache_read", "cache_write")
        )
        return None if plain is None else (plain, output or 0, cache_read, cache_write)


def _rate(price: Any, tokens: int) -> float | None:
    if isinstance(price, TieredPrices):
        price = next((t.price for t in reversed(price.tiers) if tokens > t.start), price.base)
    return None if price is None else float(price)


@lru_cache(256)
def _listed(model: str, price_list: str | None) -> ModelInfo | None:
    if not price_list:
        return None
    try:
        return get_snapshot().find_provider_model(model, None, price_list, None)[1]
    except LookupError:
        return None
