"""Fitting JSON Schemas to what providers take. Retinue still checks against the original."""

import json
import re
from typing import Any

import msgspec

Schema = dict[str, Any]

WRAPPER = "final_answer"

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = frozenset((*_COMBINATIONS, "not", "enum", "const", "$ref"))
_ENFORCED = ("type", "enum", "required", "title", "description")
_UNSAID = ("additionalProperties", "discriminator", "$schema")


def tool_schema(schema: Schema) -> Schema:
    """Providers want a plain object at the top. Alternatives there become one, and a remark."""
    is_object = schema.get("type") == "object" and "properties" in schema
    if is_object and _NOT_AT_THE_TOP.isdisjoint(schema):
        return schema
    properties: dict[str, list[Any]] = {}
    required, choices = _gather(schema, schema, properties, ())
    fitted = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    fitted["type"] = "object"
    fitted["properties"] = {
        name: forms[0] if len(forms) == 1 else {"anyOf": forms}
        for name, forms in properties.items()
    }
    if required:
        fitted["required"] = required
    if choices:
        remark = f"Give one of these sets of arguments: {'; '.join(choices)}."
        fitted["description"] = f"{schema.get('description', '')} {remark}".strip()
    return fitted


def _gather(
    schema: Any, root: Schema, properties: dict[str, list[Any]], within: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """Add to `properties`. Returns the names that are always required, and the alternatives."""
    if not isinstance(schema, dict):
        return [], []
    for name, form in (schema.get("properties") or {}).items():
        if form not in properties.setdefault(name, []):
            properties[name].append(form)
    required, choices = list(schema.get("required") or ()), []
    parts = list(schema.get("allOf") or ())
    if (reference := schema.get("$ref")) and reference not in within:
        parts.append(_referred(root, reference))
        within = (*within, reference)
    for part in parts:
        more_required, more_choices = _gather(part, root, properties, within)
        required += more_required
        choices += more_choices
    if members := schema.get("anyOf") or schema.get("oneOf"):
        sets = [_gather(member, root, properties, within)[0] for member in members]
        required += [name for name in sets[0] if all(name in other for other in sets)]
        choices += dict.fromkeys(", ".join(names) or "none" for names in sets)
    return list(dict.fromkeys(required)), choices


def _referred(root: Schema, reference: str) -> Any:
    found: Any = root
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, dict) else None
    return found


class OutputFormat(msgspec.Struct, frozen=True):
    """A schema that a provider can enforce as it writes."""

    schema: Schema
    wrapped: bool
    """The answer is not an object, so it is asked for as the one field of one."""

    def unwrap(self, text: str) -> str:
        try:
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            return text
        return bytes(fields[WRAPPER]).decode() if list(fields) == [WRAPPER] else text


class Unwrapping:
    """Follows a wrapped answer as it arrives, and gives the pieces of the answer inside."""

    _OPENING = re.compile(rf'\s*\{{\s*"{WRAPPER}"\s*:\s*(?=\S)')

    def __init__(self) -> None:
        self.shown: list[str] = []
        self._read, self._held, self._is_inside = 0, "", False

    def pieces(self, parts: list[str]) -> list[str]:
        if not self._is_inside and len(self._held) > 200:  # the model has left the wrapper out
            return self.shown
        text, self._read = self._held + "".join(parts[self._read :]), len(parts)
        if not self._is_inside and (opening := self._OPENING.match(text)):
            text, self._is_inside = text[opening.end() :], True
        certain = text.rstrip("} \t\r\n") if self._is_inside else ""  # the rest may close it
        self.shown.append(certain)
        self._held = text[len(certain) :]
        return self.shown


class _Unenforceable(Exception):
    pass


def output_format(schema: Schema, *, all_required: bool) -> OutputFormat | None:
    """None if enforcing it would forbid some valid answer, as with a `dict` or `Any`.

    Every object is closed, so a union's member with no fields matches only `{}`, and what was
    meant for another member cannot pass as that one.
    """
    definitions = schema.get("$defs", {})
    top = {key: value for key, value in schema.items() if key != "$defs"}
    if "$ref" in top:
        top = _referred(schema, top["$ref"])
    if wrapped := "properties" not in top:
        top = {"type": "object", "properties": {WRAPPER: top}, "required": [WRAPPER]}
    try:
        closed = _closed(top, all_required)
        if definitions:
            closed["$defs"] = {name: _closed(d, all_required) for name, d in definitions.items()}
    except _Unenforceable:
        return None
    return OutputFormat(closed, wrapped)


def _closed(schema: Any, all_required: bool) -> Schema:
    if not isinstance(schema, dict) or schema.keys() & {
        "prefixItems",
        "patternProperties",
        "allOf",
    }:
        raise _Unenforceable
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    rest = {key: value for key, value in schema.items() if key not in _UNSAID}
    closed = {key: rest.pop(key) for key in _ENFORCED if key in rest}
    if "const" in rest:
        closed["enum"] = [rest.pop("const")]
    if members := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        closed["anyOf"] = [_closed(member, all_required) for member in members]
    elif closed.get("type") == "object":
        if "properties" not in rest or schema.get("additionalProperties"):
            raise _Unenforceable
        fields = {name: _closed(s, all_required) for name, s in rest.pop("properties").items()}
        closed |= {"properties": fields, "additionalProperties": False}
        if all_required:
            closed["required"] = list(fields)
    elif closed.get("type") == "array":
        closed["items"] = _closed(rest.pop("items", None), all_required)
    elif not closed.keys() & {"type", "enum"}:
        raise _Unenforceable
    if rest:  # bounds, patterns and defaults, which providers support unevenly
        remark = json.dumps(rest, ensure_ascii=False)
        closed["description"] = f"{closed.get('description', '')} {remark}".strip()
    return closed
