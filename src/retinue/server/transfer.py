"""Importing and exporting an app's definitions."""

import io
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, Definitions
from retinue.definitions.files import Loaded
from retinue.errors import DefinitionError, Problem
from retinue.journal import catalog
from retinue.journal.transaction import Transaction
from retinue.runtime.host import Host
from retinue.server.configuration import AREAS, admitted
from retinue.server.masking import masked
from retinue.server.principals import Principal


@dataclass(frozen=True)
class FieldChange:
    field: str
    before: Any
    after: Any


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    action: Literal["create", "update", "unchanged"]
    fields: list[FieldChange] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


async def import_definitions(
    host: Host,
    principal: Principal,
    loaded: Loaded,
    *,
    dry_run: bool = False,
    trusted: bool = False,
) -> Report:
    """Create or replace all that was loaded, or none of it. Nothing is deleted or imported.

    `trusted` is for files on the host, whose `${VAR}` refers to the environment.
    """
    principal.require("config")
    app = principal.app

    def change(tx: Transaction) -> Report:
        if loaded.definitions.http_tools:
            message = "HTTP tools are not imported. An admin saves one with POST /http-tools."
            raise DefinitionError([Problem(("http_tools", 0), message)])
        saved, warnings = catalog.current(tx, app), list(loaded.warnings)
        new = Definitions.of(
            admitted(principal, each, saved, warnings, trusted=trusted)
            for each in loaded.definitions.each()
        )
        changed = Definitions.of(each for each, _ in catalog.changes(tx, app, new))
        if not dry_run:
            catalog.save(tx, app, new)
        touched = (new.index | changed.index).values()
        changes = [_difference(saved.find(type(each), each.name), each) for each in touched]
        return Report(dry_run, changes, warnings)

    with loaded.located():
        if dry_run:
            return await host.journal.read(change)
        return await host.journal.write(catalog.lock(app), change)


async def export_definitions(host: Host, principal: Principal) -> dict[str, Any]:
    """Everything but HTTP tools and secrets, and what only an admin may read."""
    principal.require("config")
    saved = await host.journal.read(lambda tx: catalog.current(tx, principal.app))
    return {
        kind: found
        for kind, found in Definitions.of(map(masked, saved.each())).to_data().items()
        if kind in AREAS or (principal.has("admin") and kind != "http_tools")
    }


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


def _difference(old: Definition | None, new: Definition) -> Change:
    before, after = (old.to_data() if old else {}), new.to_data()
    shown_before, shown_after = (masked(old).to_data() if old else {}), masked(new).to_data()
    fields = [
        FieldChange(name, shown_before.get(name), shown_after.get(name))
        for name in before | after
        if before.get(name) != after.get(name) and name != "name"
    ]
    kind = KIND_OF[type(new)]
    return Change(
        kind, new.name, "update" if old and fields else "unchanged" if old else "create", fields
    )
