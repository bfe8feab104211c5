"""Reading and changing saved definitions, one at a time."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from retinue.core.values import searchable
from retinue.core.views import CatalogEntry, Page, SavedDefinition, page_of
from retinue.definitions.agents import Relation
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KINDS, Definitions, key_of, noun
from retinue.definitions.capabilities import Capability
from retinue.definitions.checks import unknown_tool_warnings, unknown_tools
from retinue.definitions.resources import Vault
from retinue.errors import Conflict, DefinitionError, NotFound, Problem, suggestion
from retinue.journal.queries.definitions import Saved, definitions_lock
from retinue.journal.transaction import Transaction
from retinue.service import catalog, operations
from retinue.service.callers import Caller
from retinue.service.masking import masked
from retinue.service.privileges import require_ordinary
from retinue.service.scopes import scope_of_kind

Data = dict[str, Any]

_READ_ONLY = ("id", "version", "updated_at", "warnings", "unknown_tools")
"""Keys of an answer that may be sent back with a change."""


async def list_definitions(
    caller: Caller, request: operations.ListDefinitions
) -> Page[SavedDefinition]:
    caller.require(scope_of_kind(request.kind, "read"))

    def read(tx: Transaction) -> Page[SavedDefinition]:
        start, words = request.cursor or "", searchable(request.search).split()
        if words:
            every = tx.definitions.saved(caller.app, request.kind, start, 2**31)
            rows = [row for row in every if _mentions(row.definition, words)][: request.limit + 1]
        else:
            rows = tx.definitions.saved(caller.app, request.kind, start, request.limit + 1)
        page = page_of(rows, request.limit, lambda first_left: first_left.definition.name)
        return Page(_shown(tx, caller.app, request.kind, page.items), page.next_cursor)

    return await caller.read(read)


async def list_catalog(caller: Caller, request: operations.ListCatalog) -> list[CatalogEntry]:
    caller.require(*dict.fromkeys(scope_of_kind(kind, "read") for kind in KINDS))

    def read(tx: Transaction) -> list[CatalogEntry]:
        origins = tx.definitions.origins(caller.app) if caller.has("admin") else {}
        return [
            CatalogEntry(
                kind,
                row.definition.name,
                row.definition.description,
                row.version,
                row.updated,
                origins.get(key_of(row.definition)),
            )
            for kind in KINDS
            if caller.has(scope_of_kind(kind, "read"))
            for row in tx.definitions.saved(caller.app, kind)
        ]

    return await caller.read(read)


async def get_definition(caller: Caller, request: operations.GetDefinition) -> SavedDefinition:
    caller.require(scope_of_kind(request.kind, "read"))
    return await caller.read(lambda tx: _read_one(tx, caller.app, request.kind, request.name))


async def readable_names(caller: Caller) -> dict[str, list[str]]:
    """Of the saved definitions, by kind."""
    saved = await caller.saved_definitions()
    return {
        kind: sorted(saved.names(kind)) if caller.has(scope_of_kind(kind, "read")) else []
        for kind in KINDS
    }


async def create_definition(
    caller: Caller, request: operations.CreateDefinition
) -> SavedDefinition:
    return await _save(caller, request.kind, None, lambda _: request.fields)


async def duplicate_definition(
    caller: Caller, request: operations.DuplicateDefinition
) -> SavedDefinition:
    caller.require(scope_of_kind(request.kind, "write"))
    app, kind = caller.app, request.kind

    def change(tx: Transaction) -> SavedDefinition:
        original = _find(tx, app, kind, request.name).definition
        name = Definition.parse({"name": request.new_name}).name
        unique = {"default": False} if kind == "models" else {}
        copy, saved = (
            original.model_copy(update={"name": name, **unique}),
            tx.definitions.current(app),
        )
        if key_of(copy) in saved.index:
            raise catalog.name_taken(saved.index[key_of(copy)])
        if not caller.has("admin"):
            require_ordinary(copy, None, saved)
        catalog.save(tx, app, Definitions.of([copy]))
        return _read_one(tx, app, kind, name)

    return await caller.host.journal.write(definitions_lock(app), change)


async def memberships(caller: Caller) -> dict[str, list[tuple[str, str]]]:
    """By target: the kind and name of each team and orchestration that it is a member of."""
    found: dict[str, list[tuple[str, str]]] = {}
    if not caller.has("teams:read"):
        return found
    saved = await caller.saved_definitions()
    for team in saved.teams:
        ends = (name for each in team.relations for name in (each.source, each.target))
        for name in {team.entry_agent, *ends}:
            found.setdefault(name, []).append(("teams", team.name))
    for orchestration in saved.orchestrations:
        for name in orchestration.members():
            found.setdefault(name, []).append(("orchestrations", orchestration.name))
    return found


async def replace_definition(
    caller: Caller, request: operations.ReplaceDefinition
) -> SavedDefinition:
    fields = {"name": request.name} | request.fields
    return await _save(caller, request.kind, request.name, lambda _: fields)


async def patch_definition(caller: Caller, request: operations.PatchDefinition) -> SavedDefinition:
    spellings = KINDS[request.kind].spellings
    patch = {spellings.get(key, key): value for key, value in request.fields.items()}
    if patch.get("api_key", "") is None:
        patch["api_key"] = ""
    return await _save(caller, request.kind, request.name, lambda old: _merged(old, patch))


async def delete_definition(caller: Caller, request: operations.DeleteDefinition) -> None:
    caller.require(scope_of_kind(request.kind, "write"))

    def change(tx: Transaction) -> None:
        saved = _find(tx, caller.app, request.kind, request.name)
        _require_version(saved, request.version)
        catalog.delete(tx, caller.app, saved.definition)

    await caller.host.journal.write(definitions_lock(caller.app), change)


async def add_relation(caller: Caller, request: operations.AddRelation) -> SavedDefinition:
    """Repeating a relation changes nothing."""

    def add(old: Data) -> Data:
        ends = {"source": request.source, "target": request.target}
        edge = Relation.parse(ends | {"handoff": request.handoff}).to_data()
        edges = old.get("relations", [])
        return old if edge in edges else old | {"relations": [*edges, edge]}

    return await _save(caller, "teams", request.team, add)


async def remove_relation(caller: Caller, request: operations.RemoveRelation) -> SavedDefinition:
    edge = {"source": request.source, "target": request.target}
    missing = f'"{request.team}" has no relation from "{request.source}" to "{request.target}".'
    return await _save(caller, "teams", request.team, partial(_without, "relations", edge, missing))


async def set_capability(caller: Caller, request: operations.SetCapability) -> SavedDefinition:
    def bind(old: Data) -> Data:
        capability = Capability.parse(request.capability)
        by_type = {each["type"]: each for each in old.get("capabilities", [])}
        by_type[capability.type] = capability.to_data()
        return old | {"capabilities": list(by_type.values())}

    return await _save(caller, "agents", request.agent, bind)


async def remove_capability(
    caller: Caller, request: operations.RemoveCapability
) -> SavedDefinition:
    missing = f'"{request.agent}" has no capability "{request.type}".'
    edit = partial(_without, "capabilities", {"type": request.type}, missing)
    return await _save(caller, "agents", request.agent, edit)


async def set_vault(caller: Caller, request: operations.SetVault) -> SavedDefinition:
    """A header replaces any that differs from it only in case."""

    def edit(old: Data) -> Data:
        held = old.get("secrets", {})
        for header, value in request.secrets.items():
            others = {name: text for name, text in held.items() if name.lower() != header.lower()}
            if value is None and others == held:
                hint = suggestion(header, held)
                raise NotFound(f'"{request.name}" has no header "{header}".{hint}')
            held = others if value is None else others | {header: value}
        sign_ins = old.get("sign_ins", {})
        for url, sign_in in request.sign_ins.items():
            if sign_in is None and url not in sign_ins:
                hint = suggestion(url, sign_ins)
                raise NotFound(f'"{request.name}" has no sign-in to {url}.{hint}')
        sign_ins = {url: text for url, text in (sign_ins | request.sign_ins).items() if text}
        hosts = request.hosts or old.get("hosts", [])
        if not hosts and (held or not request.sign_ins):
            raise DefinitionError("a vault needs a host to send its secrets to. Add --host.")
        return old | {"name": request.name, "hosts": hosts, "secrets": held, "sign_ins": sign_ins}

    caller.require("admin")
    only_removes = not any([*request.hosts, *request.secrets.values(), *request.sign_ins.values()])
    exists = only_removes or (await caller.saved_definitions()).find(Vault, request.name)
    return await _save(caller, "vaults", request.name if exists else None, edit)


async def _save(
    caller: Caller, kind: str, name: str | None, edit: Callable[[Data], Data]
) -> SavedDefinition:
    """Read, edit, check and write in one transaction, so that no concurrent change is lost.

    Without a `name`, it creates one.
    """
    caller.require(scope_of_kind(kind, "write"))
    app = caller.app

    def change(tx: Transaction) -> SavedDefinition:
        old = None if name is None else _find(tx, app, kind, name)
        data = dict(edit(masked(old.definition).to_data() if old else {}))
        version = data.get("version")
        if version is not None and type(version) is not int:
            raise DefinitionError([Problem(("version",), "expected a whole number.")])
        if old:
            _require_version(old, version)
        can_spawn = data.pop("can_spawn", None) if kind == "agents" else None
        new = KINDS[kind].parse({key: data[key] for key in data if key not in _READ_ONLY})
        saved = tx.definitions.current(app)
        if old and new.name != name:
            message = "a name is an id, and cannot change. Create the new one instead."
            raise DefinitionError([Problem(("name",), message)])
        if not old and key_of(new) in saved.index:
            raise catalog.name_taken(saved.index[key_of(new)])

        warnings: list[str] = []
        new = catalog.admitted(caller, new, saved, warnings, trusted=False)
        try:
            catalog.save(tx, app, Definitions.of([new]))
        except DefinitionError as error:
            problems = (Problem(each.path[2:], each.message) for each in error.problems)
            raise DefinitionError(problems) from None
        shown = _read_one(tx, app, kind, new.name)
        if can_spawn and can_spawn != shown.can_spawn:
            warnings.append(KINDS[kind].refused["can_spawn"])
        shown.warnings = warnings + unknown_tool_warnings(new, saved)
        return shown

    return await caller.host.journal.write(definitions_lock(app), change)


def _mentions(definition: Definition, words: list[str]) -> bool:
    def texts(value: Any) -> Iterator[str]:
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                yield from texts(each)
        elif isinstance(value, str):
            yield value

    text = searchable("\n".join(texts(masked(definition).to_data())))
    return all(word in text for word in words)


def _find(tx: Transaction, app: str, kind: str, name: str) -> Saved:
    for found in tx.definitions.saved(app, kind, name, 1):
        if found.definition.name == name:
            return found
    hint = suggestion(name, tx.definitions.names(app, kind))
    raise NotFound(f'no {noun(kind)} named "{name[:80]}".{hint}')


def _require_version(saved: Saved, expected: int | None) -> None:
    if expected not in (None, saved.version):
        name = saved.definition.name
        message = f'"{name}" is now at version {saved.version}. Read it and try again.'
        raise Conflict(message, code="AGENT_VERSION_CONFLICT")


def _read_one(tx: Transaction, app: str, kind: str, name: str) -> SavedDefinition:
    return _shown(tx, app, kind, [_find(tx, app, kind, name)])[0]


def _shown(tx: Transaction, app: str, kind: str, rows: list[Saved]) -> list[SavedDefinition]:
    shown = [
        SavedDefinition(masked(row.definition).model_dump(mode="json"), row.version, row.updated)
        for row in rows
    ]
    if kind not in ("agents", "personas"):
        return shown
    related = tx.definitions.current(app, "teams", "http_tools", "mcp_servers")
    targets: dict[str, set[str]] = {}
    for team in related.teams:
        for relation in team.relations if team.delegation else ():
            if not relation.handoff:
                targets.setdefault(relation.source, set()).add(relation.target)
    for row, each in zip(rows, shown, strict=True):
        each.unknown_tools = unknown_tools(row.definition, related)
        if kind == "agents":
            each.can_spawn = sorted(targets.get(row.definition.name, ()))
    return shown


def _merged(old: Any, patch: Mapping[str, Any]) -> Data:
    """A patch that names every key also gives their order."""
    merged = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    if merged.keys() <= patch.keys():
        return {key: merged[key] for key in patch if key in merged}
    return merged


def _without(field: str, like: Data, missing: str, old: Data) -> Data:
    items = old.get(field, [])
    kept = [item for item in items if any(item[key] != like[key] for key in like)]
    if len(kept) == len(items):
        raise NotFound(missing)
    return old | {field: kept}
