"""The YAML of a recording, through libyaml, since the file can be large.

A definition is read by ruamel.yaml instead, for YAML 1.2 and the line of every value.
"""

import re
from typing import Any

import yaml

from retinue.errors import DefinitionError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100

# libyaml reads emoji, but writes a text that has one as a single line of escapes. So each passes
# through it as its number between two marks, as does the mark itself.
_ESCAPED = re.compile("[\ue000\U00010000-\U0001fffd\U00020000-\U0002fffd]")
_MARKED = re.compile("\ue000([0-9]+)\ue000")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    """Lines go in a block, which libyaml itself gives up where that could not hold them exactly."""
    style = "|" if "\n" in text else None
    if text.endswith("\n\n") or "\x85" in text or "\u2028" in text or "\u2029" in text:
        style = '"'
    text = _ESCAPED.sub(lambda found: f"\ue000{ord(found[0])}\ue000", text)
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _text)


def to_text(data: Any) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)
    return _MARKED.sub(lambda found: chr(int(found[1])), text)


def from_text(text: bytes | str, source: str) -> Any:
    if len(text) > MAX_BYTES:
        raise DefinitionError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MB.")
    try:
        _require_plain(text, source)
        return yaml.load(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DefinitionError(f"{source}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise DefinitionError(
            f"{source}: not readable as YAML: {cause}. Save it as UTF-8 text."
        ) from None


def _require_plain(text: bytes | str, source: str) -> None:
    """Loading recurses in C, and with aliases a small text could stand for a huge one."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            continue
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise DefinitionError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            raise DefinitionError(f"{source}: it is no recording, since it has an alias.")
