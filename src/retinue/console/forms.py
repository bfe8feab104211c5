"""A definition as the text of a form, and back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from retinue.console.fields import REFERENCES, Control, controls
from retinue.console.submission import Typed
from retinue.definitions.agents import BUILT_IN_TOOLS
from retinue.definitions.bundle import KINDS
from retinue.definitions.yaml_text import read_yaml
from retinue.definitions.yaml_writing import to_yaml
from retinue.errors import DefinitionError, Problem, RetinueError
from retinue.service.catalog import same_data

Data = dict[str, Any]

_FIRST = {
    "agents": "name enabled description persona model system_prompt tools mcp_servers",
    "teams": "name entry_agent description relations delegation dedupe_tools tool_prefix",
    "personas": "name description system_prompt preset_dialogue tools",
    "models": "name model base_url api_key kind default",
    "orchestrations": "name strategy description participants",
}
"""What a form shows at once. The rest is folded."""
_FOLDS = {
    "Permissions": "permission_mode allow deny confirm_before approval_timeout",
    "Workspace": "repository environment vaults isolation worktree",
    "Engine": "engine command env options queue",
}


@dataclass
class Form:
    kind: str
    names: dict[str, list[str]]
    """Of the saved definitions that the caller may read, by kind."""
    typed: Typed = field(default_factory=dict)
    errors: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a control, or under "" for the whole form."""

    def __post_init__(self) -> None:
        self.controls = {each.key: each for each in controls(self.kind, KINDS[self.kind])}
        self.leaves = [leaf for each in self.controls.values() for leaf in each.leaves()]

    def sections(self) -> Iterator[tuple[str, list[Control]]]:
        """Each has a title, except the first."""
        rest = dict(self.controls)
        titled = {"": _FIRST.get(self.kind) or " ".join(k for k in rest if k != "folder")}
        for title, keys in (titled | (_FOLDS if self.kind == "agents" else {})).items():
            yield title, [rest.pop(key) for key in keys.split()]
        yield from ((each.label, [each]) for each in rest.values() if each.parts and _group(each))
        if more := [each for each in rest.values() if not _group(each)]:
            yield "More", more

    def text(self, control: Control) -> str:
        return (self.typed.get(control.name) or [""])[0]

    def rows(self, control: Control) -> list[tuple[str, ...]]:
        return _rows(control, self.typed)

    def options(self, control: Control) -> list[str]:
        """What may be chosen. What is chosen already is among it."""
        known = [*control.options]
        if control.key == "tools":
            known = ["all", *BUILT_IN_TOOLS, *self._named("http_tools", "mcp_servers")]
        elif control.key == "model" and self.kind != "models":
            known = self._named("models")
        known += self._named(*REFERENCES.get(control.key, ()))
        return list(dict.fromkeys(filter(None, [*known, *self.typed.get(control.name, [])])))

    def has_errors(self, section: list[Control]) -> bool:
        return any(name.partition(".")[0] in {c.key for c in section} for name in self.errors)

    def fill(self, data: Data) -> None:
        for control in self.leaves:
            self.typed |= _typed(control, _at(data, control.path, control.default))

    def data(self, saved: Data) -> Data:
        """What was typed. A control that still shows what is `saved` keeps exactly that."""
        data: Data = {}
        problems = []
        for control in self.leaves:
            try:
                value = _value(control, self.typed)
            except DefinitionError as error:
                problems += [Problem(control.path, each.message) for each in error.problems]
                continue
            before = _at(saved, control.path)
            if before is not None and _same(control, value, before):
                value = before
            if value is not None:
                group = data
                for key in control.path[:-1]:
                    group = group.setdefault(key, {})
                group[control.key] = value
        if problems:
            raise DefinitionError(problems)
        return data

    def differences(self, saved: Data) -> Iterator[tuple[Control, Any]]:
        """The controls that do not show what is saved, each with what is."""
        for control in self.leaves:
            before = _at(saved, control.path, control.default)
            if not _same(control, _value(control, self.typed), before):
                yield control, before

    def refuse(self, error: RetinueError) -> None:
        """Put each message at its control."""
        whole = Problem(("name",) if error.code == "NAME_TAKEN" else (), str(error))
        for problem in error.problems if isinstance(error, DefinitionError) else [whole]:
            path, message = problem.path, problem.message
            at = [
                c for c in (*self.leaves, *self.controls.values()) if path[: len(c.path)] == c.path
            ]
            if at and at[0].parts and isinstance(row := [*path, ""][len(at[0].path)], int):
                message = f"Row {row + 1}: {message}"
            self.errors.setdefault(at[0].name if at else "", []).append(message)

    def _named(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self.names.get(kind, [])]


def _group(control: Control) -> bool:
    return control.widget == "group"


def _at(data: Any, path: tuple[str, ...], default: Any = None) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return default if data is None else data


def _same(control: Control, value: Any, before: Any) -> bool:
    shown = _value(control, _typed(control, before))
    if control.widget == "choices":
        return set(value or ()) == set(shown or ())
    return same_data(value, shown)


def _rows(control: Control, typed: Typed) -> list[tuple[str, ...]]:
    """Without the empty ones. A choice that has no empty option does not make a row."""
    columns = [typed.get(part.name, []) for part in control.parts]
    free = [i for i, part in enumerate(control.parts) if not part.options]
    rows = zip_longest(*columns, fillvalue="")
    return [row for row in rows if any(row[i].strip() for i in free)]


def _typed(control: Control, value: Any) -> Typed:
    names = [part.name for part in control.parts]
    match control.widget:
        case "switch":
            return {control.name: ["on"] if value else []}
        case "choices":
            return {control.name: list(value or ())}
        case "list":
            return {names[0]: [value] if isinstance(value, str) else list(value or ())}
        case "pairs":
            return {names[0]: list(value or {}), names[1]: list((value or {}).values())}
        case "rows":
            return {part.name: [row[part.key] for row in value or ()] for part in control.parts}
        case "yaml":
            return {control.name: [to_yaml(value) if value else ""]}
        case "number" if value is not None:
            return {control.name: [str(value).removesuffix(".0")]}
    return {control.name: [value or ""]}


def _value(control: Control, typed: Typed) -> Any:
    """None for a control that was left empty. The definition's own type reads numbers."""
    texts, rows = typed.get(control.name, []), _rows(control, typed)
    text = texts[0] if texts else ""
    match control.widget:
        case "switch":
            return bool(text)
        case "choices":
            names = (name for each in texts for name in each.replace(",", " ").split())
            return list(dict.fromkeys(names)) or None
        case "list":
            items = [row[0].strip() for row in rows]
            alone = control.key == "network" and items in (["none"], ["unrestricted"])
            return items[0] if alone else items or None
        case "pairs":
            pairs = {key.strip(): value.strip() for key, value in rows}
            if len(pairs) < len(rows):
                raise DefinitionError("two rows have the same name. Keep one.")
            return pairs or None
        case "rows":
            keys = [part.key for part in control.parts]
            return [dict(zip(keys, row, strict=True)) for row in rows] or None
        case "yaml":
            return read_yaml(text, "").data if text.strip() else None
        case "prose":
            return text or None
    return text.strip() or ("" if control.secret else None)
