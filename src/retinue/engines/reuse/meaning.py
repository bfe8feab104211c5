"""What a request means: all of it but ids, and the order in which children reported.

A session's id is random, so it counts only by where it first appears. Two requests with the same
digest therefore also say which id of the one stands for which of the other.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.core.prompts import ModelSpec, StoredPrompt
from retinue.engines.reuse.secrets import scrubbed, scrubbed_json

_ID_LENGTH = 16
_SHORTEST_PREFIX = 6
"""A model may name a child by the start of its id."""
_HEX = re.compile(r"\b[0-9a-f]{6,16}\b")
_NAMED_ID = re.compile(r"(?<![/-])\b[0-9a-f]{6,16}\b")
_WHOLE_ID = re.compile(r"\b[0-9a-f]{16}\b")
_AS_DIGITS = bytes(ord("0" if chr(byte) in "0123456789abcdef" else " ") for byte in range(256))

Scrub = Callable[[str], str]


class Fingerprint(NamedTuple):
    digest: str
    ids: tuple[str, ...]
    """Of the sessions that the request names, in the order that it first does."""


class Words:
    """Puts a number in place of each session's id, in the texts of one request."""

    def __init__(
        self, is_id: Callable[[str], bool], scrub: Scrub | None, ids: Sequence[str] = ()
    ) -> None:
        self._is_id, self._scrub = is_id, scrub
        self.ids = list(ids)
        self._places = {id[:_SHORTEST_PREFIX]: place for place, id in enumerate(ids)}

    def __call__(self, text: str) -> str:
        return self._numbering(self._scrub(text) if self._scrub else text)

    def _arguments(self, text: str) -> str:
        return self._numbering(scrubbed_json(text, self._scrub) if self._scrub else text)

    def _numbering(self, text: str) -> str:
        return _HEX.sub(self._numbered, text) if _has_hex(text) else text

    def _numbered(self, found: re.Match[str]) -> str:
        word = found[0]
        place = self._places.get(word[:_SHORTEST_PREFIX])
        if place is None or not self.ids[place].startswith(word):
            if len(word) < _ID_LENGTH or not self._is_id(word):
                return word
            if word not in self.ids:
                self._places.setdefault(word[:_SHORTEST_PREFIX], len(self.ids))
                self.ids.append(word)
            place = self.ids.index(word)
        return f"\0session {place + 1}\0"

    def of_items(self, items: Sequence[Item]) -> Iterator[tuple[Any, ...]]:
        for is_message, run in groupby(items, lambda item: isinstance(item, Message)):
            for item in sorted(run, key=self._order) if is_message else run:
                if isinstance(item, Reply):
                    calls = [(call.name, self._arguments(call.arguments)) for call in item.calls]
                    yield "assistant", self(item.text), calls
                else:
                    role = "user"
                    if isinstance(item, ToolResult):
                        role = "failed tool" if item.error else "tool"
                    attached = [(each.name, each.hash or each.url) for each in item.attachments]
                    yield role, self(item.text), attached

    def _order(self, item: Item) -> tuple[int, int, str]:
        """Reports come first, by the child that gave them. Other messages keep their order."""
        if not (isinstance(item, Message) and item.source == "child" and item.sender):
            return 2, 0, ""
        place = self._places.get(item.sender[:_SHORTEST_PREFIX])
        return (1, 0, without_ids(item.text)) if place is None else (0, place, "")


class Meaning:
    """Follows one session's requests, so that each item of its history is read once."""

    def __init__(self, scrub: Scrub | None, digests: dict[str, str]) -> None:
        """`digests` are those of prompts, by the names that they are kept under."""
        self._scrub, self._digests = scrub, digests
        self._items: Sequence[Item] = []
        self._digest = blake2b(digest_size=16)
        self._ids: Sequence[str] = ()

    def of(
        self, name: str, prompt: StoredPrompt, items: Sequence[Item], is_id: Callable[[str], bool]
    ) -> Fingerprint:
        """The models are no part of it. See `models_of`."""
        done = self._follow(items)
        words = Words(is_id, self._scrub, self._ids)
        replies = (n for n in reversed(range(done, len(items))) if isinstance(items[n], Reply))
        settled = next(replies, done - 1) + 1
        for part in words.of_items(items[done:settled]):
            self._digest.update(_encode(part))
        self._items, self._ids = items[:settled], tuple(words.ids)

        digest = self._digest.copy()
        for part in words.of_items(items[settled:]):
            digest.update(_encode(part))
        digest.update(self._prompt_digest(name, prompt, words).encode())
        return Fingerprint(digest.hexdigest(), tuple(words.ids))

    def possible_ids(self, name: str, prompt: StoredPrompt, items: Sequence[Item]) -> set[str]:
        """The words that `of` may ask `is_id` about."""
        texts = [] if name in self._digests else [prompt.system]
        for item in items[self._follow(items) :]:
            texts.append(item.text)
            texts += [call.arguments for call in item.calls] if isinstance(item, Reply) else []
        return {word for text in filter(_has_hex, texts) for word in _WHOLE_ID.findall(text)}

    def _follow(self, items: Sequence[Item]) -> int:
        """How many of the items it has read."""
        if items[: len(self._items)] != self._items:
            self._items, self._ids, self._digest = [], (), blake2b(digest_size=16)
        return len(self._items)

    def _prompt_digest(self, name: str, prompt: StoredPrompt, words: Words) -> str:
        if known := self._digests.get(name):
            return known
        setting = scrubbed(setting_of(prompt), self._scrub) if self._scrub else setting_of(prompt)
        text = f"{words(prompt.system)}\0{_encode(setting).decode()}"
        digest = blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()
        if not _HEX.search(prompt.system):
            self._digests[name] = digest
        return digest


def setting_of(prompt: StoredPrompt) -> dict[str, Any]:
    return {
        "tools": [(tool.name, tool.description, tool.parameters) for tool in prompt.tools],
        "settings": prompt.settings,
        "output_schema": prompt.output_schema,
        "may_call": prompt.may_call,
        "forces_call": prompt.forces_call,
    }


def models_of(models: Sequence[ModelSpec], scrub: Scrub | None) -> list[str]:
    """What of each decides its replies, unlike its price or how it is cached."""
    texts = []
    for model in models:
        names = ("base_url", "api_version", "settings")
        fields = {name: model.definition[name] for name in names if name in model.definition}
        fields = scrubbed(fields, scrub) if scrub else fields
        texts.append(f"{model.name} {_encode(fields).decode()}" if fields else model.name)
    return texts


class Translation:
    """Puts other ids in a text, wherever it has one whole or by its start.

    A folder or a branch that is named after a session keeps its name.
    """

    def __init__(self, ids: Mapping[str, str]) -> None:
        self._by_start: dict[str, dict[str, str]] = {}
        self.learn(ids)

    def learn(self, ids: Mapping[str, str]) -> None:
        for old, new in ids.items():
            self._by_start.setdefault(old[:_SHORTEST_PREFIX], {})[old] = new

    def __call__(self, text: str) -> str:
        return _NAMED_ID.sub(self._new, text) if self._by_start and _has_hex(text) else text

    def _new(self, found: re.Match[str]) -> str:
        word = found[0]
        alike = self._by_start.get(word[:_SHORTEST_PREFIX], {})
        return next((new[: len(word)] for old, new in alike.items() if old.startswith(word)), word)


def without_ids(text: str) -> str:
    return _WHOLE_ID.sub("", text) if _has_hex(text) else text


def _has_hex(text: str) -> bool:
    """Most texts have no word that could be an id, and this finds that out far sooner."""
    return b"0" * _SHORTEST_PREFIX in text.encode(errors="replace").translate(_AS_DIGITS)


_encode = msgspec.json.Encoder(order="sorted").encode
