"""The base of every stored value, and turning values into JSON."""

import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, structs


class Portable(Struct):
    """Pydantic, and so FastAPI, can read, write and describe it."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        config = self.__struct_config__
        if config.tag_field:
            yield config.tag_field, config.tag
        yield from zip(self.__struct_encode_fields__, structs.astuple(self), strict=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import PydanticSerializationUnexpectedValue
        from pydantic_core import core_schema as schema

        declared, config = structs.fields(source), cls.__struct_config__
        fields = {
            each.encode_name: schema.typed_dict_field(
                handler.generate_schema(each.type), required=each.required
            )
            for each in declared
        }
        if config.tag_field:
            fields[config.tag_field] = schema.typed_dict_field(schema.literal_schema([config.tag]))
        shape = schema.typed_dict_schema(fields)

        def build(given: Any, validate: Callable[[Any], dict[str, Any]]) -> Any:
            data = validate(dict(given) if isinstance(given, Portable) else given)
            return cls(**{f.name: data[f.encode_name] for f in declared if f.encode_name in data})

        def as_data(value: Any) -> dict[str, Any]:
            if not isinstance(value, cls):  # so that a union goes on to its next member
                raise PydanticSerializationUnexpectedValue(f"expected {cls.__name__}")
            return dict(value)

        written = schema.plain_serializer_function_ser_schema(as_data, return_schema=shape)
        return schema.no_info_wrap_validator_function(build, shape, serialization=written)


class Value(Portable, omit_defaults=True):
    def to_data(self) -> dict[str, Any]:
        """Plain JSON values, with every field present."""
        return {name: _plain(value) for name, value in self}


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
    return unicodedata.normalize("NFC", storable(text).replace("\0", "").casefold())
