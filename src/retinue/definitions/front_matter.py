"""The `key: value` lines at the top of a Markdown file, as loosely as people write them."""

import json
import re

from retinue.definitions.yaml_text import MAX_BYTES, Document, read_yaml
from retinue.errors import DefinitionError, Problem

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# A description's examples hold lines such as "user: ..." and "Context: ...", which are no fields.
# A restriction that was indented by mistake must not pass for a part of the description.
_FIELD = re.compile(
    r"^(?!user:|assistant:)(?=[\"']?(?:[a-z][\w-]*|(?i:[\w-]*tools?|name|model|permission\w*))"
    r"[\"']?[ \t]*:(?!//)|[ \t]+(?:tools|disallowedTools):)",
    re.MULTILINE,
)


def split_front_matter(content: bytes, source: str) -> tuple[Document | None, str]:
    """The front matter, if there is any, and the body."""
    if len(content) > MAX_BYTES:
        raise DefinitionError([Problem((), "larger than the limit of 2 MB.", source)])
    try:
        text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise DefinitionError([Problem((), "not UTF-8 text. Save it as UTF-8.", source)]) from None
    match = _FRONT_MATTER.match(text)
    if not match:
        if re.match(r"\s*---[ \t]*\n[\w-]+:", text):
            raise DefinitionError([Problem((), 'its front matter has no closing "---".', source)])
        return None, text.strip()
    first_line = text.count("\n", 0, match.start(1)) + 1
    fields = [_quoted(each) if _is_prose(each) else each for each in _FIELD.split(match[1])]
    try:
        document = read_yaml("".join(fields), source, first_line)
    except DefinitionError:
        fields = [each if _is_yaml(each) else _quoted(each) for each in fields]
        document = read_yaml("".join(fields), source, first_line)
    return document, match[2].strip()


def _is_prose(field: str) -> bool:
    """YAML would refuse an unquoted description at ": ", and cut it short at " #"."""
    return bool(re.match(r"description:\s+[^\s\"'|>]", field))


def _is_yaml(field: str) -> bool:
    try:
        return not isinstance(read_yaml(field, "").data, str)
    except DefinitionError:
        return False


def _quoted(field: str) -> str:
    """The field with its value as text, on as many lines, so that errors name the right one."""
    key, colon, value = field.partition(":")
    if not colon:
        return field
    text = re.sub(r"\n[ \t]+", " ", value).strip()
    return f"{key}: {json.dumps(text, ensure_ascii=False)}" + "\n" * field.count("\n")
