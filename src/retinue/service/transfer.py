"""Importing and exporting an app's definitions."""

import asyncio
from pathlib import Path
from typing import Any, Literal

from retinue.core.values import storable
from retinue.core.views import Change, FieldChange, ImportReport
from retinue.definitions.agents import Relation
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, Definitions, key_of, noun
from retinue.definitions.capabilities import Capability
from retinue.definitions.checks import check_imports, unknown_tool_warnings
from retinue.definitions.files import Loaded, read_path, read_text
from retinue.definitions.orchestrations import Participant
from retinue.errors import Conflict
from retinue.journal.queries.definitions import definitions_lock
from retinue.journal.transaction import Transaction
from retinue.service import catalog, operations
from retinue.service.callers import Caller
from retinue.service.masking import masked
from retinue.service.scopes import AREA_OF_KIND

_PARTS = {
    "relations": "the relation",
    "capabilities": "the capability",
    "participants": "the participant",
    "tools": "the tool",
    "confirm_before": "the approval of",
    "deny": "the deny rule",
    "mcp_servers": "the MCP server",
    "skills": "the skill",
    "plugins": "the plugin",
    "vaults": "the vault",
    "headers": "the header",
    "secrets": "the secret",
    "sign_ins": "the sign-in to",
    "env": "the variable",
}
"""The fields that hold things which are added one at a time, and what one of them is called."""


async def import_definitions(caller: Caller, request: operations.ImportDefinitions) -> ImportReport:
    caller.require("config")
    if request.path:
        caller.require_local("import its files")
        loaded = read_path(request.path).usable(await caller.saved_definitions())
        with loaded.located():
            check_imports(loaded.definitions)
    else:
        loaded = await asyncio.to_thread(read_text, request.content, request.source)
    return await apply(
        caller,
        loaded,
        trusted=bool(request.path),
        dry_run=request.dry_run,
        allow_removals=request.allow_removals,
        origin=_folder_of(request.path) if request.path else None,
        replace=request.replace,
    )


async def apply(
    caller: Caller,
    loaded: Loaded,
    *,
    trusted: bool,
    dry_run: bool = False,
    allow_removals: bool = False,
    origin: str | None = None,
    replace: bool = False,
) -> ImportReport:
    """Create or replace all that was loaded, or none of it. No definition is deleted.

    `trusted` is for what comes from this machine, whose `${VAR}` refers to the environment.
    `origin` is the folder that it was read from. What came from another stays, unless `replace`.
    """
    caller.require("config")
    app = caller.app

    def change(tx: Transaction) -> ImportReport:
        saved, warnings = tx.definitions.current(app), list(loaded.warnings)
        new = Definitions.of(
            catalog.admitted(caller, each, saved, warnings, trusted=trusted)
            for each in loaded.definitions.each()
        )
        writes = catalog.changes(tx, app, new)
        removals = [line for each in new.each() for line in _removals(tx, app, saved, each)]
        origins = tx.definitions.origins(app) if origin else {}
        foreign = {
            key: folder for key, folder in origins.items() if folder != origin and not replace
        }
        if taken := [
            each for each, _ in writes if key_of(each) in new.index.keys() & foreign.keys()
        ]:
            if not dry_run:
                raise _would_replace(taken, foreign)
            warnings.append(str(_would_replace(taken, foreign)))
        if not dry_run:
            if removals and not allow_removals:
                raise _would_remove(removals)
            for definition, version in writes:
                tx.definitions.write(app, definition, version)
            for definition in new.each():
                tx.definitions.note_imported_parts(app, definition, _parts(definition))
                if origin and key_of(definition) not in foreign:
                    tx.definitions.note_origin(app, definition, origin)
        known = Definitions.of([*saved.each(), *new.each()])
        warnings += [line for each in new.each() for line in unknown_tool_warnings(each, known)]
        touched = new.index | {key_of(definition): definition for definition, _ in writes}
        changes = [_difference(saved.index.get(key), each) for key, each in touched.items()]
        return ImportReport(dry_run, changes, warnings, removals)

    with loaded.located():
        if dry_run:
            return await caller.read(change)
        return await caller.host.journal.write(definitions_lock(app), change)


async def export_definitions(
    caller: Caller, request: operations.ExportDefinitions
) -> dict[str, Any]:
    caller.require("config")
    saved = await caller.read(lambda tx: tx.definitions.current(caller.app))
    everything = Definitions.of(map(masked, saved.each())).to_data()
    return {
        kind: everything[kind] for kind in everything if kind in AREA_OF_KIND or caller.has("admin")
    }


def _parts(definition: Definition) -> set[str]:
    return {
        f"{words} {_name_of_part(part)}"
        for name, words in _PARTS.items()
        for part in getattr(definition, name, ())
    }


def _name_of_part(part: object) -> str:
    match part:
        case Relation():
            return f"{part.source} -> {part.target}" + " (handoff)" * part.handoff
        case Capability():
            return part.type
        case Participant():
            return part.agent_name
    return str(part)


def _removals(tx: Transaction, app: str, saved: Definitions, new: Definition) -> list[str]:
    """What the last import gave a definition, this one may take away. The rest was an edit."""
    old = saved.index.get(key_of(new))
    dropped = _parts(old) - _parts(new) if old else set()
    if dropped:
        dropped -= tx.definitions.imported_parts(app, new)
    return [f'{part} of the {noun(KIND_OF[type(new)])} "{new.name}"' for part in sorted(dropped)]


def _folder_of(path: str) -> str:
    place = Path(path).resolve()
    return storable(str(place if place.is_dir() else place.parent))


def _would_replace(taken: list[Definition], origins: dict[tuple[str, str], str]) -> Conflict:
    listed = "".join(
        f'\n  the {noun(KIND_OF[type(each)])} "{each.name}", from {origins[key_of(each)]}'
        for each in taken
    )
    return Conflict(
        f"this would replace what came from another folder, so nothing was saved:{listed}\n"
        "Use other names or another --app, run the file without saving it, or add --replace.",
        code="IMPORT_WOULD_REPLACE",
    )


def _would_remove(removals: list[str]) -> Conflict:
    listed = "".join(f"\n  {line}" for line in removals)
    return Conflict(
        f"this would remove what was added since the last import, so nothing was saved:{listed}\n"
        "Add it to what you import, or accept that with --allow-removals (allow_removals).",
        code="IMPORT_WOULD_REMOVE",
    )


def _difference(old: Definition | None, new: Definition) -> Change:
    before, after = (old.to_data() if old else {}), new.to_data()
    shown_before, shown_after = (masked(old).to_data() if old else {}), masked(new).to_data()
    fields = [
        FieldChange(name, shown_before.get(name), shown_after.get(name))
        for name in before | after
        if name != "name" and not catalog.same_data(before.get(name), after.get(name))
    ]
    action: Literal["create", "update", "unchanged"] = "update" if fields else "unchanged"
    return Change(KIND_OF[type(new)], new.name, action if old else "create", fields)
