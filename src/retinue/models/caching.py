"""Prompt caches: the prefixes that requests may share, and letting only one request write each.

A provider's entry can be read once the response that writes it has begun. Requests that start
together would each pay to write it, so one goes first and the rest follow at its first byte.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import PDF, Attachment, content_hash
from retinue.core.events import Item, Message, Reply

LONGEST_WAIT = 20
"""Seconds, after which a request is sent without the entry that it waited for."""
WARM_SECONDS = {"short": 290, "long": 3590}
REMEMBERED = 2000
SHARED_TOKENS = 1024
"""Less than this is not worth a message of its own."""
OPENING_ITEMS = 40
"""How far into a conversation a shared part is sought. A preset dialogue comes before it."""


class SharedPart(Message, tag="shared_part"):
    """What other sessions may be given too. It precedes the rest of its message, and is marked."""


class CachePlan(msgspec.Struct, frozen=True):
    prefixes: tuple[str, ...] = ()
    """A digest of each prefix that is long enough to cache, the shortest first."""
    has_long_opening: bool = False
    """Whether the tools and the system prompt are one of them."""
    key: str | None = None
    """The same for requests that should reach the same cache."""


def with_shared_part_first(items: Sequence[Item]) -> Sequence[Item]:
    """Split the first message that has long attachments, or begins with long shared text."""
    for place, item in enumerate(islice(items, OPENING_ITEMS)):
        if type(item) is Message and (item.shared or item.attachments):
            shared, own = item.text[: item.shared], item.text[item.shared :].lstrip("\n")
            if own.strip() and _tokens(shared, item.attachments) >= SHARED_TOKENS:
                rest = replace(item, text=own, attachments=(), shared=0)
                first = SharedPart(shared, item.attachments)
                return [*items[:place], first, rest, *items[place + 1 :]]
    return items


def plan_cache(
    opening: Sequence[Any], varying: str, items: Sequence[Item], minimum: int
) -> CachePlan:
    """`opening` is the model, the fixed part of its system prompt, and its tools.

    A prefix may end after those, after a shared part, or with the first message. Each counts only
    if it is `minimum` tokens longer than the last.
    """
    content = msgspec.json.encode(opening)
    tokens = len(content) // 4
    has_long_opening = tokens >= minimum
    prefixes = [content_hash(content)] if has_long_opening else []
    key, cached = (prefixes[0], tokens) if prefixes else (None, 0)
    said: list[tuple[str, Sequence[Attachment]]] = [(varying, ())]
    tokens += _tokens(varying, ())
    for place, item in enumerate(islice(items, OPENING_ITEMS), 1):
        if isinstance(item, Reply) and item.model:  # from here on, it is this session's alone
            break
        said.append((item.text, () if isinstance(item, Reply) else item.attachments))
        tokens += _tokens(*said[-1])
        is_shared = isinstance(item, SharedPart)
        if (is_shared or place == len(items)) and tokens - cached >= minimum:
            prefixes.append(content_hash(content + msgspec.json.encode(said)))
            key, cached = prefixes[-1] if is_shared else key, tokens
    return CachePlan(tuple(prefixes), has_long_opening, key)


def _tokens(text: str, attachments: Sequence[Attachment]) -> int:
    tokens = len(text.encode()) // 4
    for each in attachments:
        tokens += each.size // 4 if each.media_type == PDF else each.tokens
    return tokens


class CacheWrites:
    """What this process knows of the cache behind one address and key."""

    def __init__(self) -> None:
        self._warm_until: OrderedDict[str, float] = OrderedDict()
        self._writing: dict[str, asyncio.Future[bool]] = {}
        """Each ends with whether the entry was written."""

    @asynccontextmanager
    async def turn_to_send(
        self, prefixes: Sequence[str], life: str
    ) -> AsyncIterator[Callable[[bool], None]]:
        """Wait for any other request that is writing one of these prefixes.

        It gives a function to call with True when the response begins, or False if it fails.
        """
        await self._wait_for_writers(prefixes)
        now, written = time.monotonic(), asyncio.get_running_loop().create_future()
        mine = [
            prefix
            for prefix in prefixes
            if prefix not in self._writing and self._warm_until.get(prefix, 0) < now
        ]
        self._writing |= dict.fromkeys(mine, written)

        def release(has_begun: bool) -> None:
            if not written.done():
                for prefix in mine:
                    del self._writing[prefix]
                for prefix in prefixes if has_begun else ():
                    self._note_warm(prefix, life)
                written.set_result(has_begun)

        try:
            yield release
        finally:
            release(has_begun=False)

    async def _wait_for_writers(self, prefixes: Sequence[str]) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        while writer := next(filter(None, map(self._writing.get, reversed(prefixes))), None):
            await asyncio.wait([writer], timeout=deadline - time.monotonic())
            if not (writer.done() and writer.result()):
                return

    def _note_warm(self, prefix: str, life: str) -> None:
        self._warm_until[prefix] = time.monotonic() + WARM_SECONDS[life]
        self._warm_until.move_to_end(prefix)
        if len(self._warm_until) > REMEMBERED:
            self._warm_until.popitem(last=False)
