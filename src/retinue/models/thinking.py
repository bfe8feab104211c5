"""Which of its earlier thinking a model may be sent back.

Recent Claude models sign their thinking together with the system prompt, tools and messages before
it, and reject a request in which any of those has changed. So each reply keeps a digest of what
came before it, and its thinking is left out wherever that digest no longer fits.
"""

from collections.abc import Sequence
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from retinue.core.events import Item, Reply


class Bindings:
    """Follows one conversation, so that each item is digested once."""

    def __init__(self) -> None:
        self._opening = b""
        self._given: list[Item] = []
        self._sent: list[Item] = []
        self.refused: set[str] = set()
        self.digest = ""
        """Of all that `sendable` last returned."""

    def refuse(self, items: Sequence[Item]) -> bool:
        """Leave out all the thinking so far, whatever its digest. Says whether there was any."""
        ids = {item.id for item in items if isinstance(item, Reply) and item.opaque}
        self.refused |= ids
        self._opening = b""
        return bool(ids)

    def without_refused(self, items: Sequence[Item]) -> Sequence[Item]:
        if not self.refused:
            return items
        return [
            replace(item, opaque=None)
            if isinstance(item, Reply) and item.id in self.refused
            else item
            for item in items
        ]

    def sendable(self, opening: bytes, items: Sequence[Item]) -> list[Item]:
        """`opening` stands for the model, its system prompt and its tools."""
        if opening != self._opening or items[: len(self._given)] != self._given:
            self._opening, self._given, self._sent = opening, [], []
            self.digest = _digest(opening)
        for item in items[len(self._given) :]:
            self._given.append(item)
            if isinstance(item, Reply) and item.opaque and item.bound_to != self.digest:
                item = replace(item, opaque=None)
            self._sent.append(item)
            self.digest = _digest(msgspec.json.encode([self.digest, _sent_of(item)]))
        return list(self._sent)


def _sent_of(item: Item) -> object:
    if isinstance(item, Reply):
        return item.id, item.text, item.calls, bool(item.opaque)
    return item.type, item.text, item.attachments


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=9).hexdigest()
