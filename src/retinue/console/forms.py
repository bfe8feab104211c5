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
from retinue.journal.secrets import MASK
from retinue.service.catalog import same_data
from retinue.service.masking import is_reference, kept_from

Data = dict[str, Any]

_LONG_PICKER = 30
_FIRST = {
    "agents": "name enabled description persona model system_prompt tools mcp_servers",
    "teams": "name entry_agent description relations delegation dedupe_tools tool_prefix",
    "personas": "name description system_prompt preset_dialogue tools",
    "models": "name model base_url api_key kind default",
    "orchestrations": "name strategy description participants settings",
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

    def text(self, control: Control, part: str = "") -> str:
        return _text(control, self.typed, part)

    @staticmethod
    def shown(control: Control, text: str) -> str:
        """A secret that was typed is never sent back."""
        return "" if control.secret and not is_reference(text) else text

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

    def long_pickers(self, control: Control) -> list[str]:
        """The columns with too many options to repeat in every row."""
        pickers = [part for part in control.parts if part.widget == "select"]
        return [part.name for part in pickers if len(self.options(part)) > _LONG_PICKER]

    def has_errors(self, section: list[Control]) -> bool:
        return any(name.partition(".")[0] in {c.key for c in section} for name in self.errors)

    def fill(self, data: Data) -> None:
        for control in self.leaves:
            self.typed |= _typed(control, _at(data, control.path, control.default))

    def data(self, saved: Data) -> Data:
        """What was typed. A control that still shows what is `saved` keeps exactly that."""
        data: Data = {}
        problems = []
        strategy = (self.typed.get("strategy") or [""])[0]
        for control in self.leaves:
            is_hidden = control.strategies and strategy not in control.strategies
            if is_hidden and strategy != saved.get("strategy"):
                continue
            try:
                _require_choices(control, self.typed)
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

    def rebase(self, base: Data, saved: Data) -> list[tuple[Control, Any]]:
        """Take in what others have saved since the form was filled from `base`.

        A list whose order means nothing takes what each side added and removed. Returns the other
        controls that both have changed, each with what is saved. They keep their text.
        """
        clashes = []
        for control in self.leaves:
            was, now = (_at(each, control.path, control.default) for each in (base, saved))
            if same_data(was, now):
                continue
            mine = _value(control, self.typed)
            if _same(control, mine, was):
                self.typed.pop(f"{control.name}.stored", None)
                self.typed |= _typed(control, now)
            elif control.widget == "choices" or control.key == "relations":
                self.typed |= _typed(control, _merged(control, was, now, mine or []))
            elif not _same(control, mine, now):
                clashes.append((control, now))
        return clashes

    def shows(self, saved: Data) -> bool:
        """Whether saving it over `saved` would change nothing."""
        return all(
            _same(each, _value(each, self.typed), _at(saved, each.path, each.default))
            for each in self.leaves
        )

    @staticmethod
    def readable(control: Control, value: Any) -> Any:
        """A saved value, with a line for each row that its control would show."""
        if not control.parts or control.secret:
            return value
        rows = _rows(control, _typed(control, value))
        return "\n".join(" · ".join(filter(None, row)) for row in rows)

    def label(self, name: str) -> str:
        known = (*self.leaves, *self.controls.values())
        return next((each.label for each in known if each.name == name), "")

    def refuse(self, error: RetinueError) -> None:
        """Put each message at its control."""
        whole = Problem(("name",) if error.code == "NAME_TAKEN" else (), str(error))
        for problem in error.problems if isinstance(error, DefinitionError) else [whole]:
            path, message = problem.path, problem.message
            at = [
                c for c in (*self.leaves, *self.controls.values()) if path[: len(c.path)] == c.path
            ]
            if at:
                message = message.removeprefix(f"{at[0].key}: ")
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


def _as_read(control: Control, saved: Any) -> Any:
    """What its control gives back when it is left as it was filled."""
    return _value(control, _typed(control, saved))


def _merged(control: Control, was: Any, now: Any, mine: list[Any]) -> list[Any]:
    before, theirs = _as_read(control, was) or [], _as_read(control, now) or []
    kept = [each for each in theirs if each in mine or each not in before]
    return kept + [each for each in mine if each not in before and each not in kept]


def _require_choices(control: Control, typed: Typed) -> None:
    for number, row in enumerate(_rows(control, typed), 1):
        for part, text in zip(control.parts, row, strict=True):
            if part.widget == "select" and part.required and not text:
                raise DefinitionError(f'row {number} needs a choice for "{part.label}".')


def _same(control: Control, value: Any, before: Any) -> bool:
    shown = _as_read(control, before)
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
        case "model":
            provider, _, name = (value or "").partition(":")
            return {f"{control.name}.provider": [provider], control.name: [name]}
        case "secret" if value == MASK:
            return {control.name: [""], f"{control.name}.stored": ["on"]}
        case "pairs" if control.secret:
            held = value or {}
            texts = ["" if text == MASK else text for text in held.values()]
            was = [key if text == MASK else "" for key, text in held.items()]
            return dict(zip(names, (list(held), texts, was), strict=True))
        case "pairs":
            return {names[0]: list(value or {}), names[1]: list((value or {}).values())}
        case "rows":
            return {
                part.name: [_cell(part, row.get(part.key, "")) for row in value or ()]
                for part in control.parts
            }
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
            pairs = {row[0].strip(): _paired(*(each.strip() for each in row)) for row in rows}
            if len(pairs) < len(rows):
                raise DefinitionError("two rows have the same name. Keep one.")
            return pairs or None
        case "rows":
            return [_row(control.parts, row) for row in rows] or None
        case "yaml":
            return read_yaml(text, "").data if text.strip() else None
        case "prose":
            return text or None
        case "model" if provider := _text(control, typed, "provider"):
            return f"{provider}:{text.strip().removeprefix(f'{provider}:')}" if text else None
        case "secret":
            is_kept = _text(control, typed, "stored") and not _text(control, typed, "remove")
            return text.strip() or (MASK if is_kept else "")
    return text.strip() or None


def _cell(part: Control, value: Any) -> str:
    """An `either` is a choice between the words for false and for true."""
    return part.options[bool(value)] if part.widget == "either" else str(value)


def _row(parts: list[Control], texts: tuple[str, ...]) -> Data:
    return {
        part.key: text == part.options[True] if part.widget == "either" else text
        for part, text in zip(parts, texts, strict=True)
    }


def _paired(key: str, value: str, was: str = "") -> str:
    """A row that is left empty keeps its stored secret, under whatever name it now has."""
    if value or not was:
        return value
    return MASK if key == was else kept_from(was)


def _text(control: Control, typed: Typed, part: str = "") -> str:
    return (typed.get(f"{control.name}.{part}" if part else control.name) or [""])[0]
