"""What a message or a tool result carries besides its text."""

import binascii
import os
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path
from typing import Self, cast

from retinue.core.values import Value, single_line, storable
from retinue.errors import Refused

MAX_ATTACHMENT_BYTES = 20 * 2**20
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def content_hash(content: bytes) -> str:
    """The name under which the store keeps these bytes."""
    return sha256(content).hexdigest()[:32]


class Attachment(Value, dict=True):
    """Bytes that the store keeps once, under `hash`, or else a `url` that the provider fetches.

    The bytes are no field, so they are in no event or answer. An attachment that was read from the
    store has none until it is loaded.
    """

    media_type: str = ""
    hash: str = ""
    size: int = 0
    url: str = ""

    @classmethod
    def of(cls, content: bytes, media_type: str) -> Self:
        attachment = cls(media_type, content_hash(content), len(content))
        attachment.fill(content)
        return attachment

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Never a path, which would name a file of the machine that reads it."""
        if url.startswith(("https://", "http://")):
            return cls(url=storable(url))
        head, _, data = url.partition(",")
        if not head.startswith("data:image/") or not head.endswith(";base64"):
            raise Refused("an image is an http, https or data:image/TYPE;base64 URL.")
        try:
            content = b64decode("".join(data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise Refused("the data of an image is not valid base64.") from None
        return cls.of(content, single_line(head.removeprefix("data:").partition(";")[0]))

    @classmethod
    def read(cls, source: "str | os.PathLike[str] | Attachment", within: str | None = None) -> Self:
        """A URL or a file, which is read now, so that a resumed turn sees the same one.

        With `within`, a path starts from that folder and must lead to a file inside it.
        """
        import mimetypes

        if isinstance(source, Attachment):
            return cast(Self, source)
        if isinstance(source, str) and source.startswith(("https://", "http://", "data:image/")):
            return cls.from_url(source)
        try:
            path = Path(within or "", source).resolve()
            if within is not None and not path.is_relative_to(Path(within).resolve()):
                raise Refused(f"the image {source} is outside the workspace.")
            is_webp = path.suffix.lower() == ".webp"
            media_type = "image/webp" if is_webp else mimetypes.guess_type(path)[0]
            if media_type not in IMAGE_TYPES:
                raise Refused(f"the image {source} is not a PNG, JPEG, GIF or WebP file.")
            if path.stat().st_size > MAX_ATTACHMENT_BYTES or not path.is_file():
                raise Refused(f"the image {source} is not a file of at most 20 MB.")
            return cls.of(path.read_bytes(), media_type)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise Refused(f"cannot read the image {source}: {cause}.") from None

    def fill(self, content: bytes) -> None:
        self.__dict__["content"] = content

    @property
    def is_loaded(self) -> bool:
        return "content" in self.__dict__

    @property
    def content(self) -> bytes:
        content: bytes = self.__dict__["content"]
        return content

    def as_base64(self) -> str:
        return b64encode(self.content).decode()

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.as_base64()}"


class LargeText(Value):
    """Where the whole of a text is kept, when an event holds only its start."""

    hash: str
    characters: int
