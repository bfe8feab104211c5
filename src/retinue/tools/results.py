"""What a function returned, as text and images. Nothing reaches a model as a `repr`."""

import dataclasses
import io
import sqlite3
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

import msgspec
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from retinue.core.attachments import MAX_ATTACHMENT_BYTES, TEXT, Attachment, File
from retinue.models.files import as_text
from retinue.tools.tool import Output, ToolError

MAX_ITEMS = 1_000_000
"""Of a generator, which may never end."""

_SCALARS = frozenset((str, int, float, bool, type(None)))
_IMAGES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


def output_of(result: Any) -> Output:
    """Call it on the function's own thread, to which a cursor or a generator may be tied."""
    if isinstance(result, Output):
        return result
    if isinstance(result, str):
        return Output(result)
    if result is None:
        return Output("Done.")
    converter = _Converter()
    try:
        plain = converter.plain(result)
        text = plain if isinstance(plain, str) else to_json(plain, inf_nan_mode="strings").decode()
    except RecursionError:
        raise _cannot_show("a value that contains itself") from None
    except (PydanticSerializationError, UnicodeError) as error:
        raise _cannot_show(f"a value with no JSON form ({error})") from None
    return Output(text, tuple(converter.attachments))


async def collected(items: AsyncIterator[Any]) -> list[Any]:
    found = []
    async for item in items:
        found.append(item)
        if len(found) > MAX_ITEMS:
            raise _cannot_show(f"more than {MAX_ITEMS:,} items")
    return found


class _Converter:
    """Turns a value into JSON's types, and sets aside the images in it."""

    def __init__(self) -> None:
        self.attachments: list[Attachment] = []

    def plain(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if type(value) is list:
            return self._each(value)
        if isinstance(value, Mapping):
            return self._named(list(value.items()))
        if isinstance(value, Enum):
            return self.plain(value.value)
        if isinstance(value, str):
            return value
        if isinstance(value, File):
            value = Attachment.from_file(value)
            if value.media_type == TEXT:
                return as_text(value) if value.name else value.content.decode("utf-8-sig")
        if isinstance(value, Attachment):
            self.attachments.append(value)
            return f"[Attachment {len(self.attachments)}{value.name and f': {value.name}'}]"
        if isinstance(value, bytes | bytearray | memoryview):
            return self._bytes(bytes(value))
        if isinstance(value, type):
            raise _cannot_show(f"the class {value.__name__}")
        if hasattr(value, "__pydantic_serializer__"):
            return to_jsonable_python(value, fallback=self.plain)
        if (fields := _fields(value)) is not None:
            return self._named(fields)
        if (simpler := _from_library(value)) is not value:
            return self.plain(simpler)
        if isinstance(value, Sequence | Set | Iterator):
            return self._each(_bounded(value))
        with suppress(PydanticSerializationError):  # dates, decimals, paths and the like
            return to_jsonable_python(value)
        if (text := _own_text(value)) is not None:
            return text
        if isinstance(value, Iterable):  # such as a query that is yet to run
            return self._each(_bounded(value))
        raise _cannot_show(f"a value of the type {type(value).__qualname__}")

    def _each(self, items: Iterable[Any]) -> list[Any]:
        return [item if type(item) in _SCALARS else self.plain(item) for item in items]

    def _named(self, pairs: Sequence[tuple[Any, Any]]) -> Any:
        """An object, or else pairs: the columns of a join may share a name."""
        names = [name if type(name) is str else self._key(name) for name, _ in pairs]
        converted = list(zip(names, self._each(value for _, value in pairs), strict=True))
        return dict(converted) if len(set(names)) == len(names) else converted

    def _key(self, key: Any) -> str:
        plain = self.plain(key)
        return plain if isinstance(plain, str) else to_json(plain).decode()

    def _bytes(self, content: bytes) -> Any:
        if media_type := _image_type(content):
            if len(content) > MAX_ATTACHMENT_BYTES:
                raise _cannot_show("an image of more than 20 MB")
            return self.plain(Attachment.of(content, media_type))
        with suppress(UnicodeDecodeError):
            if b"\0" not in content:
                return content.decode("utf-8-sig")
        raise _cannot_show(f"{len(content):,} bytes that are neither UTF-8 text nor an image")


def _bounded(values: Iterable[Any]) -> list[Any]:
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise _cannot_show(f"more than {MAX_ITEMS:,} items")
    return items


def _image_type(content: bytes) -> str | None:
    if content[:4] == b"RIFF" and content[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _IMAGES.items() if content.startswith(start)), None)


def _fields(value: Any) -> list[tuple[str, Any]] | None:
    """The names and values of a row or a record."""
    if isinstance(value, sqlite3.Row):
        return list(zip(value.keys(), value, strict=True))
    if isinstance(value, Sequence) and hasattr(value, "_fields"):  # also SQLAlchemy's rows
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    elif hasattr(value, "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__]
    else:
        return None
    return [(name, getattr(value, name)) for name in names]


def _from_library(value: Any) -> Any:
    """The data in a table, an array or a picture, found without importing its library."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _table(pandas.DataFrame(value))
    images = sys.modules.get("PIL.Image")
    if images and isinstance(value, images.Image):
        as_it_is = value.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        (value if as_it_is else value.convert("RGBA")).save(png := io.BytesIO(), "PNG")
        return png
    if hasattr(value, "savefig"):
        value.savefig(png := io.BytesIO(), format="png")
        return png
    if hasattr(value, "fetchall") and getattr(value, "description", None):  # a database's cursor
        rows = _bounded(value)
        if rows and type(rows[0]) is not tuple:  # they have names of their own
            return rows
        return {"columns": [column[0] for column in value.description], "rows": rows}
    dtype = getattr(value, "dtype", None)
    if names := getattr(dtype, "names", None):
        return list(value) if value.shape else {name: value[name] for name in names}
    if getattr(dtype, "kind", None) in ("M", "m"):
        return value.astype(str)  # as a list, NumPy's times would be bare numbers
    for method in ("getvalue", "tolist", "to_dicts", "to_pylist", "to_list"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return value


def _table(frame: Any) -> dict[str, Any]:
    only_counts = frame.index.name is None and list(frame.index) == list(range(len(frame)))
    if not only_counts:
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None)
    return {"columns": list(frame.columns), "rows": cells.to_numpy().tolist()}


def _own_text(value: Any) -> str | None:
    """What its class wrote for people to read, such as an id or a formula."""
    if type(value).__str__ not in (object.__str__, type(value).__repr__):
        text = str(value)
        if text != repr(value) and " at 0x" not in text:
            return text
    return None


def _cannot_show(what: str) -> ToolError:
    return ToolError(
        f"The tool ran, but its result cannot be shown: it holds {what}. "
        "Its author must return text, JSON values, rows or an image."
    )
