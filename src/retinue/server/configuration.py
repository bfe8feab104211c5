"""Reading and changing saved definitions on a caller's behalf. Every interface goes through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from retinue.definitions.agents import Relation
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, KINDS, Definitions, namespace, noun
from retinue.definitions.capabilities import Capability
from retinue.errors import Conflict, DefinitionError, NotFound, Problem, suggestion
from retinue.journal import catalog
from retinue.journal.catalog import Saved
from retinue.journal.transaction import Transaction
from retinue.runtime.host import Host
from retinue.server.masking import masked, received
from retinue.server.paging import Page, page_of
from retinue.server.principals import Principal
from retinue.server.privileges import require_ordinary

Data = dict[str, Any]

AREAS = {
    "agents": "agents",
    "personas": "agents",
    "teams": "teams",
    "orchestrations": "teams",
    "models": "models",
    "mcp_servers": "mcp",
}
READ_ONLY = ("id", "version", "updated_at", "warnings")
"""Keys of an answer that may be sent back with a change."""


def scope_for(kind: str, access: str) -> str:
    return f"{AREAS[kind]}:{access}" if kind in AREAS else "admin"


def admitted(
    principal: Principal,
    new: Definition,
    saved: Definitions,
    warnings: list[str],
    *,
    trusted: bool = False,
) -> Definition:
    """A definition as it will be stored, if the caller may store it."""
    old = saved.find(type(new), new.name)
    new = received(new, old, warnings, trusted=trusted)
    if not principal.has("admin"):
        require_ordinary(new, old, saved)
    return new


@dataclass(frozen=True)
class Configuration:
    """`kind` is a key of `KINDS`. A definition comes back with its version and no secrets."""

    host: Host
    principal: Principal

    async def page(self, kind: str, limit: int = 100, cursor: str | None = None) -> Page[Data]:
        self.principal.require(scope_for(kind, "read"))

        def read(tx: Transaction) -> Page[Data]:
            rows = catalog.saved(tx, self.principal.app, kind, cursor or "", limit + 1)
            return page_of(self._shown(tx, rows), limit, lambda first_left: first_left["name"])

        return await self.host.journal.read(read)

    async def get(self, kind: str, name: str) -> Data:
        self.principal.require(scope_for(kind, "read"))
        return await self.host.journal.read(
            lambda tx: self._shown(tx, [self._find(tx, kind, name)])[0]
        )

    async def create(self, kind: str, data: Data) -> Data:
        return await self._save(kind, None, lambda _: data)

    async def replace(self, kind: str, name: str, data: Data) -> Data:
        """With a `version` in `data`, it is refused unless that is the saved one."""
        return await self._save(kind, name, lambda _: {"name": name} | data)

    async def patch(self, kind: str, name: str, data: Data) -> Data:
        """A JSON merge patch: null removes a value, and a list is replaced whole."""
        spellings = KINDS[kind].spellings
        patch = {spellings.get(key, key): value for key, value in data.items()}
        if patch.get("api_key", "") is None:
            patch["api_key"] = ""
        return await self._save(kind, name, lambda old: _merged(old, patch))

    async def delete(self, kind: str, name: str, version: int | None = None) -> None:
        self.principal.require(scope_for(kind, "write"))
        app = self.principal.app

        def change(tx: Transaction) -> None:
            catalog.require_version(name, self._find(tx, kind, name).version, version)
            catalog.delete(tx, app, kind, name)

        await self.host.journal.write(catalog.lock(app), change)

    async def add_relation(self, team: str, relation: Relation) -> Data:
        edge = relation.to_data()

        def add(old: Data) -> Data:
            edges = old.get("relations", [])
            return old if edge in edges else old | {"relations": [*edges, edge]}

        return await self._save("teams", team, add)

    async def remove_relation(self, team: str, source: str, target: str) -> Data:
        missing = f'"{team}" has no relation from "{source}" to "{target}".'
        edit = _without("relations", {"source": source, "target": target}, missing)
        return await self._save("teams", team, edit)

    async def set_capability(self, agent: str, capability: Capability) -> Data:
        """An agent has one capability of each type, so this replaces any of the same."""

        def bind(old: Data) -> Data:
            by_type = {each["type"]: each for each in old.get("capabilities", [])}
            by_type[capability.type] = capability.to_data()
            return old | {"capabilities": list(by_type.values())}

        return await self._save("agents", agent, bind)

    async def remove_capability(self, agent: str, type: str) -> Data:
        edit = _without("capabilities", {"type": type}, f'"{agent}" has no capability "{type}".')
        return await self._save("agents", agent, edit)

    async def _save(self, kind: str, name: str | None, edit: Callable[[Data], Data]) -> Data:
        """Read, edit, check and write in one transaction, so that no concurrent change is lost."""
        self.principal.require(scope_for(kind, "write"))
        app = self.principal.app

        def change(tx: Transaction) -> Data:
            old = self._find(tx, kind, name) if name is not None else None
            data = dict(edit(masked(old.definition).to_data() if old else {}))
            warnings: list[str] = []
            version = data.get("version")
            if version is not None and type(version) is not int:
                raise DefinitionError([Problem(("version",), "expected a whole number.")])
            if old:
                catalog.require_version(old.definition.name, old.version, version)
            can_spawn = data.pop("can_spawn", None) if kind == "agents" else None
            new = KINDS[kind].parse({k: v for k, v in data.items() if k not in READ_ONLY})
            saved = catalog.current(tx, app)
            if old and new.name != name:
                message = "a name is an id, and cannot change. Create the new one instead."
                raise DefinitionError([Problem(("name",), message)])
            if not old and (taken := saved.index.get((namespace(kind), new.name))):
                by = noun(KIND_OF[type(taken)])
                message = f'the name "{new.name}" is taken by a saved {by}. Choose another.'
                raise Conflict(message, code="NAME_TAKEN")
            new = admitted(self.principal, new, saved, warnings)
            try:
                catalog.save(tx, app, Definitions.of([new]))
            except DefinitionError as error:
                problems = (Problem(each.path[2:], each.message) for each in error.problems)
                raise DefinitionError(problems) from None
            shown = self._shown(tx, [self._find(tx, kind, new.name)])[0]
            if can_spawn and can_spawn != shown["can_spawn"]:
                warnings.append(KINDS[kind].refused["can_spawn"])
            return shown | ({"warnings": warnings} if warnings else {})

        return await self.host.journal.write(catalog.lock(app), change)

    def _find(self, tx: Transaction, kind: str, name: str) -> Saved:
        for found in catalog.saved(tx, self.principal.app, kind, name, 1):
            if found.definition.name == name:
                return found
        sql = "SELECT name FROM definitions WHERE app = ? AND kind = ?"
        names = [row[0] for row in tx.all(sql, self.principal.app, kind)]
        raise NotFound(f'no {noun(kind)} named "{name[:80]}".{suggestion(name, names)}')

    def _shown(self, tx: Transaction, rows: list[Saved]) -> list[Data]:
        shown: list[Data] = [
            masked(row.definition).model_dump(mode="json")
            | {"id": row.definition.name, "version": row.version, "updated_at": row.updated}
            for row in rows
        ]
        if rows and isinstance(rows[0].definition, KINDS["agents"]):
            teams = Definitions.of(
                row.definition for row in catalog.saved(tx, self.principal.app, "teams")
            ).teams
            targets: dict[str, set[str]] = {}
            for relation in (r for team in teams if team.delegation for r in team.relations):
                targets.setdefault(relation.source, set()).add(relation.target)
            for agent in shown:
                agent["can_spawn"] = sorted(targets.get(agent["name"], ()))
        return shown


def _merged(old: Any, patch: Mapping[str, Any]) -> Data:
    merged = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _without(field: str, like: Data, missing: str) -> Callable[[Data], Data]:
    def edit(old: Data) -> Data:
        items = old.get(field, [])
        kept = [item for item in items if any(item[key] != like[key] for key in like)]
        if len(kept) == len(items):
            raise NotFound(missing)
        return old | {field: kept}

    return edit
