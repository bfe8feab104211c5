"""Encoding a conversation once. Each request extends the last, so only its end is new."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from retinue.core.events import Item, Reply
from retinue.models.caching import CachePlan
from retinue.models.thinking import Bindings

Encode = Callable[[Sequence[Item]], list[dict[str, Any]]]

SHORT = 8
"""Fewer items than this are quicker to encode again than to keep."""


class Prefix:
    """The JSON of a conversation up to a reply, for one provider."""

    def __init__(self) -> None:
        self._origin = ""
        self._items: Sequence[Item] = []
        self._json = b""
        self.bindings = Bindings()
        self.cache_plans: dict[tuple[str, ...], CachePlan] = {}
        """By model, system prompt and names of tools."""

    def messages(self, items: Sequence[Item], origin: str, encode: Encode) -> list[Any]:
        """What `encode(items)` would give. The last two replies and their results are not yet
        bytes, so that the caller can still mark them."""
        done = len(self._items)
        if origin != self._origin or items[:done] != self._items:
            self._origin, self._items, self._json, done = origin, [], b"", 0
        if len(items) - done > SHORT:
            replies = [i for i in range(done + 1, len(items)) if isinstance(items[i], Reply)]
            if len(replies) > 2:
                new = msgspec.json.encode(encode(items[done : replies[-2]]))[1:-1]
                self._json = b",".join(filter(None, (self._json, new)))
                self._items, done = items[: replies[-2]], replies[-2]
        rest = encode(items[done:])
        return [msgspec.Raw(self._json), *rest] if self._json else rest
