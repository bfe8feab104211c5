"""What a message or a tool result carries besides its text."""

import binascii
import codecs
import os
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, cast
from urllib.parse import quote, unquote

from retinue.core.values import Value, single_line, storable
from retinue.errors import Refused

MAX_ATTACHMENT_BYTES = 20 * 2**20
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
TEXT = "text/plain"
IMAGE_TOKENS = 1000

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-\d",
}


@dataclass(frozen=True)
class File:
    """A PDF, an image or text, to give to a run or return from a tool."""

    data: bytes | str = field(repr=False)
    media_type: str | None = None
    name: str = ""


FileSource = str | os.PathLike[str] | File


def is_url(source: FileSource) -> bool:
    return isinstance(source, str) and source.startswith(("https://", "http://"))


def _type_of(content: bytes, claimed: str, label: str) -> str:
    """The bytes decide, since providers reject a file that is not what it claims to be."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return media_type
    if claimed == PDF:
        raise Refused(f"{label} is not a PDF.")
    if claimed.startswith("image/") and claimed != "image/svg+xml":
        raise Refused(f"{label} is not a PNG, JPEG, GIF or WebP image.")
    try:
        if "\0" not in content.decode():
            return TEXT
    except UnicodeDecodeError:
        pass
    raise Refused(f"{label} is not a PDF, a PNG, JPEG, GIF or WebP image, or UTF-8 text.")


def _without_utf16(content: bytes) -> bytes:
    """Windows programs save text so, with a mark. Models are sent UTF-8."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):
            return content.decode("utf-16").encode()
    return content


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
    name: str = ""

    @classmethod
    def of(cls, content: bytes, media_type: str, name: str = "") -> Self:
        """Raises `Refused` unless it is a PDF, an image or text, whatever `media_type` claims."""
        name = single_line(name)[:200]
        if len(content) <= MAX_ATTACHMENT_BYTES:  # or else it may be only the file's start
            content = _without_utf16(content)
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise Refused(f"{name or 'the file'} is larger than the limit of 20 MB.")
        media_type = _type_of(content, media_type, name or "the file")
        attachment = cls(media_type, content_hash(content), len(content), name=name)
        attachment.fill(content)
        return attachment

    @classmethod
    def of_text(cls, text: str, name: str) -> Self:
        """It stays text, whatever it begins with."""
        content, name = storable(text).encode(), single_line(name)[:200]
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise Refused(f"{name} is larger than the limit of 20 MB.")
        attachment = cls(TEXT, content_hash(content), len(content), name=name)
        attachment.fill(content)
        return attachment

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Never a path, which would name a file of the machine that reads it."""
        if is_url(url):
            return cls(url=storable(url))
        if not url.startswith("data:image/"):
            raise Refused("an image is an http, https or data:image/TYPE;base64 URL.")
        return cls.from_data_url(url)

    @classmethod
    def from_data_url(cls, url: str) -> Self:
        head, _, data = url.partition(",")
        if not head.startswith("data:") or not head.endswith(";base64"):
            raise Refused("a file is sent as a data:TYPE;name=NAME;base64 URL.")
        try:
            content = b64decode("".join(data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise Refused("the data of a file is not valid base64.") from None
        name = re.search(r";name=([^;]*)", head)
        return cls.of(content, head[5:].partition(";")[0], unquote(name[1]) if name else "")

    @classmethod
    def from_file(cls, source: FileSource) -> Self:
        """A `File`, a data URL or a path."""
        import mimetypes

        if isinstance(source, File):
            data = storable(source.data).encode() if isinstance(source.data, str) else source.data
            return cls.of(bytes(data), source.media_type or "", source.name)
        if isinstance(source, str) and source.startswith("data:"):
            return cls.from_data_url(source)
        if is_url(source):
            raise Refused(f"{source} is an address. Here a file is a path or a File.")
        path = Path(source)
        try:
            with path.open("rb") as file:
                content = file.read(MAX_ATTACHMENT_BYTES + 1)
        except (OSError, ValueError) as error:
            raise Refused(
                f"cannot read the file {source}: {getattr(error, 'strerror', error)}."
            ) from None
        claimed = mimetypes.guess_type(path.name)[0] or ""
        return cls.of(content, claimed if claimed in _SIGNATURES else "", path.name)

    @classmethod
    def read(cls, source: "str | os.PathLike[str] | Attachment", within: str | None = None) -> Self:
        """A URL or a file, which is read now, so that a resumed turn sees the same one.

        With `within`, a path starts from that folder and must lead to a file inside it.
        """
        if isinstance(source, Attachment):
            return cast(Self, source)
        if isinstance(source, str) and source.startswith(("https://", "http://", "data:image/")):
            return cls.from_url(source)
        try:
            path = Path(within or "", source).resolve()
            if within is not None and not path.is_relative_to(Path(within).resolve()):
                raise Refused(f"the image {source} is outside the workspace.")
            if path.stat().st_size > MAX_ATTACHMENT_BYTES or not path.is_file():
                raise Refused(f"the image {source} is not a file of at most 20 MB.")
            content = path.read_bytes()
            if _type_of(content, "image/*", str(source)) == PDF:
                raise Refused(f"{source} is a PDF, not an image. Attach it as a file.")
            return cls.of(content, "")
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

    @property
    def forms(self) -> dict[str, Any]:
        """What it was made into for each model, so that it is converted once."""
        forms: dict[str, Any] = self.__dict__.setdefault("forms", {})
        return forms

    @property
    def is_image(self) -> bool:
        return self.media_type not in (PDF, TEXT)

    @property
    def label(self) -> str:
        kind = "image" if self.is_image else "file"
        return f'the {kind} "{self.name}"' if self.name else f"an attached {kind}"

    @property
    def tokens(self) -> int:
        """A guess, until the provider has counted. A PDF's size says little about its pages."""
        return self.size // 4 if self.media_type == TEXT else IMAGE_TOKENS

    def as_named_url(self) -> str:
        return f"data:{self.media_type};name={quote(self.name, safe='')};base64,{self.as_base64()}"

    def as_base64(self) -> str:
        return b64encode(self.content).decode()

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.as_base64()}"


class LargeText(Value):
    """Where the whole of a text is kept, when an event holds only its start."""

    hash: str
    characters: int
