"""The base of every stored value, and turning values into JSON."""

from typing import Any

import msgspec
from msgspec import Struct, structs


class Value(Struct, omit_defaults=True):
    def to_data(self) -> dict[str, Any]:
        """Plain JSON values, with every field present."""
        fields = zip(self.__struct_encode_fields__, structs.astuple(self), strict=True)
        config = self.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | {name: _plain(value) for name, value in fields}


def _plain(value: Any) -> Any:
    if isinstance(value, Value):
        return value.to_data()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> str:
    return _encode(value).decode()


def storable(text: str) -> str:
    """Replace lone surrogates, as in undecodable file names, which JSON cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def single_line(text: str) -> str:
    """Text as a column of either database can hold it, with its spacing collapsed."""
    return " ".join(storable(text).replace("\0", "").split())


def searchable(text: str) -> str:
    return storable(text).replace("\0", "").casefold()
