"""An app's saved definitions, and the immutable snapshots of definitions that turns keep."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, KINDS, Definitions, namespace, noun
from retinue.definitions.checks import check
from retinue.definitions.models import ModelDefinition
from retinue.errors import Conflict, DefinitionError, NotFound, suggestion
from retinue.journal.events import to_json
from retinue.journal.secrets import protect
from retinue.journal.transaction import Transaction


@dataclass(frozen=True)
class Saved:
    definition: Definition
    version: int
    updated: float


def lock(app: str) -> str:
    """What to give `Journal.write` for a change to an app's definitions."""
    return f"definitions of {app}"


def saved(
    tx: Transaction, app: str, kind: str | None = None, start: str = "", limit: int = 2**31
) -> list[Saved]:
    """In order of name, from the name `start` on."""
    rows = tx.all(
        "SELECT kind, body, version, updated FROM definitions "
        "WHERE app = ? AND kind = coalesce(?, kind) AND name >= ? ORDER BY name LIMIT ?",
        *(app, kind, start, limit),
    )
    return [Saved(KINDS[row[0]].parse(msgspec.json.decode(row[1])), *row[2:]) for row in rows]


def current(tx: Transaction, app: str) -> Definitions:
    return Definitions.of(each.definition for each in saved(tx, app))


def require_version(name: str, version: int, expected: int | None) -> None:
    if expected not in (None, version):
        message = f'"{name}" is now at version {version}. Read it and try again.'
        raise Conflict(message, code="AGENT_VERSION_CONFLICT")


def save(tx: Transaction, app: str, new: Definitions) -> None:
    """Create or replace definitions, all or none."""
    for definition, version in changes(tx, app, new):
        _write(tx, app, definition, version)


def changes(tx: Transaction, app: str, new: Definitions) -> list[tuple[Definition, int]]:
    """Check what `save` is given, and return what it would write, with each new version."""
    old = {_key(each.definition): each for each in saved(tx, app)}
    for definition in new.each():
        before = old.get(_key(definition))
        if before and type(before.definition) is not type(definition):
            kind = noun(KIND_OF[type(before.definition)])
            message = f'the name "{definition.name}" is taken by a saved {kind}. Choose another.'
            raise Conflict(message, code="NAME_TAKEN")
    others = [each.definition for key, each in old.items() if key not in new.index]
    check(new, Definitions.of(others))
    _check_dependants(others, new.each(), "this change")
    defaults = {model.kind for model in new.models if model.default}
    demoted = [
        model.model_copy(update={"default": False})
        for model in others
        if isinstance(model, ModelDefinition) and model.default and model.kind in defaults
    ]
    pairs = ((each, old.get(_key(each))) for each in (*new.each(), *demoted))
    return [
        (each, before.version + 1 if before else 1)
        for each, before in pairs
        if not before or before.definition != each
    ]


def delete(tx: Transaction, app: str, kind: str, name: str) -> None:
    everything = current(tx, app)
    if name not in (names := everything.names(kind)):
        raise NotFound(f'no {noun(kind)} named "{name}".{suggestion(name, names)}')
    key = (namespace(kind), name)
    _check_dependants([d for d in everything.each() if _key(d) != key], (), f'deleting "{name}"')
    tx.execute("DELETE FROM definitions WHERE app = ? AND namespace = ? AND name = ?", app, *key)
    tx.execute("DELETE FROM apps WHERE name = ?", app)


def known_snapshot(tx: Transaction, app: str) -> str | None:
    """The id of the snapshot of what is saved now, unless none was taken since the last save."""
    if found := tx.value("SELECT snapshot FROM apps WHERE name = ?", app):
        return str(found)
    return None if tx.one("SELECT 1 FROM definitions WHERE app = ? LIMIT 1", app) else ""


def take_snapshot(tx: Transaction, app: str) -> str:
    """Snapshots are taken on first use, so that a run of saves stores only the last."""
    if (found := known_snapshot(tx, app)) is not None:
        return found
    id, body = encode_snapshot(current(tx, app))
    store_snapshot(tx, id, body)
    return id


def remember_snapshot(tx: Transaction, app: str) -> str:
    """Take one and keep it until the next save. This needs the app's `lock`."""
    id = take_snapshot(tx, app)
    tx.execute("INSERT INTO apps (name, snapshot) VALUES (?, ?) ON CONFLICT DO NOTHING", app, id)
    return id


def encode_snapshot(definitions: Definitions) -> tuple[str, str]:
    protected = Definitions.of(each.with_secrets(protect) for each in definitions.each())
    body = to_json(protected.to_data())
    return hashlib.sha256(body.encode()).hexdigest()[:32], body


def store_snapshot(tx: Transaction, id: str, body: str) -> None:
    tx.execute("INSERT INTO snapshots (id, body) VALUES (?, ?) ON CONFLICT DO NOTHING", id, body)


def read_snapshot(tx: Transaction, id: str) -> Definitions:
    body = tx.value("SELECT body FROM snapshots WHERE id = ?", id) if id else "{}"
    return Definitions.parse(msgspec.json.decode(body))


def _key(definition: Definition) -> tuple[str, str]:
    return namespace(KIND_OF[type(definition)]), definition.name


def _check_dependants(kept: list[Definition], new: Iterable[Definition], change: str) -> None:
    dependants = Definitions.of(kept)
    try:
        check(dependants, Definitions.of(new))
    except DefinitionError as error:
        kind, position, *_ = error.problems[0].path
        name = getattr(dependants, str(kind))[position].name
        message = f'{change} would break the {noun(str(kind))} "{name}". Change that first.'
        raise Conflict(message, code="IN_USE") from None


def _write(tx: Transaction, app: str, definition: Definition, version: int) -> None:
    body = to_json(definition.with_secrets(protect).to_data())
    tx.execute(
        "INSERT INTO definitions (app, namespace, name, kind, version, updated, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (app, namespace, name) DO UPDATE "
        "SET version = excluded.version, updated = excluded.updated, body = excluded.body",
        *(app, *_key(definition), KIND_OF[type(definition)], version, tx.now, body),
    )
    tx.execute("DELETE FROM apps WHERE name = ?", app)
