"""A knowledge graph: entities that JSON Schemas describe, and the references between them.

Every entity has an `id`. A property whose schema has `x-ref: TYPE` holds the id of an entity of
that type, or a list of such ids.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import Field, JsonValue

from retinue.definitions.base import Fields, Name
from retinue.errors import DefinitionError, Problem, suggestion

Entity = dict[str, Any]
Key = tuple[str, str]
"""An entity's type and id."""


class GraphConfig(Fields):
    graph: Name | None = Field(
        default=None, description="A stored graph. By default, the agent's name."
    )
    entity_types: dict[Name, dict[str, JsonValue]] = Field(
        default={}, description="Or the graph itself."
    )
    entities: dict[Name, list[dict[str, JsonValue]]] = {}


class Graph:
    def __init__(self, config: GraphConfig) -> None:
        self.types: dict[str, dict[str, Any]] = config.entity_types
        self.entities: dict[str, list[Entity]] = config.entities

    @cached_property
    def by_key(self) -> dict[Key, Entity]:
        return {(kind, str(e.get("id"))): e for kind, all in self.entities.items() for e in all}

    @cached_property
    def referrers(self) -> dict[Key, list[tuple[str, Key]]]:
        found: dict[Key, list[tuple[str, Key]]] = {}
        for key, entity in self.by_key.items():
            for field, target in self.links(key[0], entity):
                found.setdefault(target, []).append((field, key))
        return found

    def fields(self, kind: str) -> dict[str, str | None]:
        """The properties of a type, each with the type that it refers to, if any."""
        fields: dict[str, str | None] = {}
        for name, schema in self.types[kind].get("properties", {}).items():
            parts = (schema, schema.get("items")) if isinstance(schema, dict) else ()
            refs = (part["x-ref"] for part in parts if isinstance(part, dict) and "x-ref" in part)
            fields[name] = next(map(str, refs), None)
        return fields

    def links(self, kind: str, entity: Entity) -> Iterator[tuple[str, Key]]:
        for field, target in self.fields(kind).items():
            if target and (value := entity.get(field)) is not None:
                ids = value if isinstance(value, list) else [value]
                yield from ((field, (target, str(id))) for id in ids)

    def check(self) -> None:
        if problems := list(self._type_problems()) or list(self._entity_problems()):
            raise DefinitionError(problems)

    def _type_problems(self) -> Iterator[Problem]:
        from jsonschema import Draft202012Validator, SchemaError

        for kind, schema in self.types.items():
            try:
                Draft202012Validator.check_schema(schema)
            except SchemaError as error:
                yield Problem(
                    ("entity_types", kind, *error.path), f"not a JSON Schema: {error.message}"
                )
                continue
            for field, target in self.fields(kind).items():
                if target and target not in self.types:
                    yield self._no_type(("entity_types", kind, "properties", field), target)
        yield from (self._no_type(("entities", k), k) for k in self.entities if k not in self.types)

    def _no_type(self, path: tuple[str, ...], kind: str) -> Problem:
        return Problem(path, f'no entity type "{kind}".{suggestion(kind, self.types)}')

    def _entity_problems(self) -> Iterator[Problem]:
        from jsonschema import Draft202012Validator
        from referencing import Registry
        from referencing.exceptions import Unresolvable

        for kind, entities in self.entities.items():
            validator = Draft202012Validator(
                self.types[kind], registry=Registry()
            )  # fetches nothing
            for position, entity in enumerate(entities):
                path = ("entities", kind, position)
                if not isinstance(entity.get("id"), str | int):
                    yield Problem(path, 'an entity needs an "id".')
                elif self.by_key[kind, str(entity["id"])] is not entity:
                    yield Problem(path, f'two {kind} entities have the id "{entity["id"]}".')
                try:
                    for error in validator.iter_errors(entity):
                        yield Problem((*path, *error.path), f"{error.message[:300]}.")
                except (Unresolvable, RecursionError):
                    yield Problem(
                        ("entity_types", kind), 'a "$ref" must lead to a part of this schema.'
                    )
                    break
                for field, (target, id) in self.links(kind, entity):
                    if (target, id) not in self.by_key:
                        yield Problem((*path, field), f'no {target} has the id "{id}".')
