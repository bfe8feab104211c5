"""Writing definitions as YAML."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString


def to_yaml(data: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_readable(data), text)
    return text.getvalue()


def _readable(value: Any) -> Any:
    """Write a prompt as a block, when a block holds it exactly."""
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if isinstance(value, str) and not value.isprintable():
        plain = value.replace("\n", "").isprintable() and not value.endswith("\n\n")
        if plain and not value[0].isspace():
            return LiteralScalarString(value)
        return DoubleQuotedScalarString(value)
    return value
