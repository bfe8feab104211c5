"""Queries of an app's saved definitions."""

import msgspec

from retinue.core.values import to_json
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, KINDS, Definitions, key_of
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.secrets import protect
from retinue.journal.statements import Queries


class Saved(msgspec.Struct, frozen=True):
    definition: Definition
    version: int
    updated: float


def definitions_lock(app: str) -> str:
    """What to give `Journal.write` for a change to an app's definitions."""
    return f"definitions of {app}"


_ONE = "app = ? AND namespace = ? AND name = ?"


class DefinitionQueries(Queries):
    def saved(
        self, app: str, kind: str | None = None, start: str = "", limit: int = 2**31
    ) -> list[Saved]:
        """In order of name, from the name `start` on."""
        rows = self._tx.all(
            "SELECT kind, body, version, updated FROM definitions "
            "WHERE app = ? AND kind = coalesce(?, kind) AND name >= ? ORDER BY name LIMIT ?",
            *(app, kind, start, limit),
        )
        return [
            Saved(KINDS[kind].parse(msgspec.json.decode(body)), version, updated)
            for kind, body, version, updated in rows
        ]

    def current(self, app: str, *kinds: str) -> Definitions:
        """Those of these kinds, or all."""
        rows = (
            [row for kind in kinds for row in self.saved(app, kind)] if kinds else self.saved(app)
        )
        return Definitions.of(row.definition for row in rows)

    def names(self, app: str, kind: str) -> list[str]:
        return self._tx.column("SELECT name FROM definitions WHERE app = ? AND kind = ?", app, kind)

    def write(self, app: str, definition: Definition, version: int) -> None:
        body = to_json(definition.with_secrets(protect).to_data())
        self._tx.execute(
            "INSERT INTO definitions (app, namespace, name, kind, version, updated, body) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (app, namespace, name) DO UPDATE "
            "SET version = excluded.version, updated = excluded.updated, body = excluded.body",
            *(app, *key_of(definition), KIND_OF[type(definition)], version, self._tx.now, body),
        )
        self._forget_snapshot(app)

    def delete(self, app: str, definition: Definition) -> None:
        self._tx.execute(f"DELETE FROM definitions WHERE {_ONE}", app, *key_of(definition))
        self._forget_snapshot(app)

    def imported_parts(self, app: str, definition: Definition) -> set[str]:
        """The list items and rows that the last import gave it."""
        sql = f"SELECT imported FROM definitions WHERE {_ONE}"
        return msgspec.json.decode(self._tx.value(sql, app, *key_of(definition)), type=set[str])

    def note_imported_parts(self, app: str, definition: Definition, parts: set[str]) -> None:
        sql = f"UPDATE definitions SET imported = ? WHERE {_ONE}"
        self._tx.execute(sql, to_json(sorted(parts)), app, *key_of(definition))

    def origins(self, app: str) -> dict[tuple[str, str], str]:
        """The folder that each was applied from, by its key."""
        sql = "SELECT namespace, name, origin FROM definitions WHERE app = ? AND origin IS NOT NULL"
        return {(namespace, name): origin for namespace, name, origin in self._tx.all(sql, app)}

    def note_origin(self, app: str, definition: Definition, folder: str) -> None:
        sql = f"UPDATE definitions SET origin = ? WHERE {_ONE}"
        self._tx.execute(sql, folder, app, *key_of(definition))

    def known_snapshot(self, app: str) -> str | None:
        """The id of the snapshot of what is saved, unless none was taken since the last save."""
        snapshot, has_any = self._tx.one(
            "SELECT (SELECT snapshot FROM apps WHERE name = ?), "
            "EXISTS (SELECT 1 FROM definitions WHERE app = ?)",
            *(app, app),
        )
        return str(snapshot) if snapshot else None if has_any else ""

    def remember_snapshot(self, app: str, id: str, body: bytes) -> None:
        BlobQueries(self._tx).keep(f"app {app}", id, body)
        sql = "INSERT INTO apps (name, snapshot) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._tx.execute(sql, app, id)

    def _forget_snapshot(self, app: str) -> None:
        self._tx.execute("DELETE FROM apps WHERE name = ?", app)
        BlobQueries(self._tx).release(f"app {app}")
