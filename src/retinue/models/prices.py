"""What a reply costs: by the definition's own price, else by the price list."""

from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelDefinition, Price
from retinue.models.price_list import Listing, listing

USUAL_THOUSAND_SEARCHES = 10.0
LONG_CACHE_WRITE = 2
"""Times the input price, for an entry in Claude's cache that lasts an hour."""
BATCH_PRICE = 0.5
"""Times the usual price, at both Anthropic and OpenAI."""


class Tariff:
    def __init__(self, definition: ModelDefinition, price_list: str | None) -> None:
        """A model with no `price_list` runs on the user's own machine, and is free."""
        self._price = definition.price or (None if price_list else Price(input=0, output=0))
        self._model, self._price_list = definition.model.partition(":")[2], price_list
        self.context_tokens = definition.context_tokens or self._listing().context_tokens
        self.known = self._rates(0) is not None

    def cost(self, usage: Usage, cache_write_tokens: int = 0, long_lived: int = 0) -> float | None:
        """`long_lived` of the cache writes last an hour."""
        if not (rates := self._rates(usage.input_tokens)):
            return None
        plain, output, cache_read, cache_write = rates
        return (
            max(0, usage.input_tokens - usage.cached_tokens - cache_write_tokens) * plain
            + usage.cached_tokens * (plain if cache_read is None else cache_read)
            + (cache_write_tokens - long_lived) * (plain if cache_write is None else cache_write)
            + long_lived * plain * LONG_CACHE_WRITE
            + usage.output_tokens * output
        ) / 1e6

    def search_cost(self, searches: int) -> float:
        """A model with no listed rate is charged the usual one, so that budgets still bind."""
        listed = _rate(self._listing().rates.get("web_searches_kcount", []), 0)
        return searches * (USUAL_THOUSAND_SEARCHES if listed is None else listed) / 1000

    def _listing(self) -> Listing:
        return listing(self._model, self._price_list) if self._price_list else Listing()

    def _rates(self, tokens: int) -> tuple[float, float, float | None, float | None] | None:
        if price := self._price:
            return price.input, price.output, price.cache_read, price.cache_write
        listed = self._listing().rates
        if "input_mtok" not in listed:
            return None
        plain, output, cache_read, cache_write = (
            _rate(listed.get(f"{unit}_mtok", []), tokens)
            for unit in ("input", "output", "cache_read", "cache_write")
        )
        return plain or 0, output or 0, cache_read, cache_write


def _rate(tiers: list[tuple[int, float]], tokens: int) -> float | None:
    return next((price for start, price in reversed(tiers) if tokens >= start), None)
