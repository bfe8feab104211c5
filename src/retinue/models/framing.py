"""Cutting a response into the JSON of its events."""

import re
from collections.abc import Iterable
from typing import Protocol

_ESCAPE = re.compile(
    rb"\\\\|(\\ud[89ab][0-9a-f]{2})(\\ud[c-f][0-9a-f]{2})?|(\\ud[c-f][0-9a-f]{2})", re.IGNORECASE
)


class Frames(Protocol):
    def feed(self, chunk: bytes) -> Iterable[bytes]:
        """The events that this chunk completes."""

    def rest(self) -> bytes:
        """The event that the end of the response completes, if any."""


class Lines:
    """One event to a line."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        self._pieces.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._pieces).split(b"\n")
        self._pieces = [rest] if rest else []
        return lines

    @property
    def is_between_lines(self) -> bool:
        return not self._pieces

    def rest(self) -> bytes:
        return b"".join(self._pieces)


class ServerSentEvents:
    def __init__(self) -> None:
        self._lines = Lines()
        self._data = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        if chunk.startswith(b"data: ") and chunk.endswith(b"\n\n") and self._is_between_events():
            whole = chunk[6:-2].split(b"\n\ndata: ")  # as nearly every chunk is
            if chunk.count(b"\n") == 2 * len(whole):
                return list(map(bytes.strip, whole))
        events, data = [], self._data
        for line in self._lines.feed(chunk):
            if line.startswith(b"data:"):
                data += line[5:].strip()
            elif data and len(line) < 2:
                events.append(data)
                data = b""
        self._data = data
        return events

    def _is_between_events(self) -> bool:
        return not self._data and self._lines.is_between_lines

    def rest(self) -> bytes:
        return self._data + self._lines.rest().partition(b"data:")[2].strip()


class Whole:
    """Some servers ignore `stream`, or send an error as a plain body."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        self._pieces.append(chunk)
        return []

    def rest(self) -> bytes:
        return b"".join(self._pieces)


class Surrogates:
    """Mends events in which a server has cut a character between the halves of its escape."""

    def __init__(self) -> None:
        self._first_half = b""

    def mend(self, data: bytes) -> bytes:
        """A first half that ends a string waits for its second. Any other becomes U+FFFD."""
        return _ESCAPE.sub(self._replace, data)

    def _replace(self, match: re.Match[bytes]) -> bytes:
        first, paired, second = match.groups()
        if first and not paired and match.string[match.end() : match.end() + 1] == b'"':
            self._first_half = first
            return b""
        if second and self._first_half:
            first, self._first_half = self._first_half, b""
            return first + second
        return rb"\ufffd" if second or (first and not paired) else match[0]
