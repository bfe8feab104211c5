"""Turning Python objects into definitions that can be stored, and the code that cannot."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from typing_extensions import TypeVar

from retinue.core.results import RunResult
from retinue.definitions.base import Definition
from retinue.definitions.bundle import Definitions, key_of
from retinue.definitions.captures import fingerprint
from retinue.definitions.code import Code, register
from retinue.definitions.program import Program
from retinue.errors import DefinitionError
from retinue.host.middleware import as_middleware

Deps = TypeVar("Deps", default=Any, contravariant=True)
Output = TypeVar("Output", default=Any, covariant=True)


class Declarable(Protocol):
    @property
    def name(self) -> str: ...

    def declare(self, declaration: "Declaration") -> None:
        """Add this and all that it uses, as something that can be dispatched to by name."""


class Target(Declarable, Protocol[Deps, Output]):
    """What can be run, with the types that it takes and gives."""

    async def run(self, task: str, *, deps: Deps = ...) -> RunResult[Output]: ...


class Declaration:
    def __init__(self, named: Mapping[str, Declarable] | None = None) -> None:
        self.code: Code = {}
        self.named: Mapping[str, Declarable] = named or {}
        """What the names in `handoffs` stand for, since a cycle cannot be made of objects."""
        self._added: dict[tuple[str, str], tuple[Any, Definition]] = {}

    def add(self, source: object, definition: Definition) -> bool:
        """Returns whether it is new. `source` is the object that the definition came from."""
        key = key_of(definition)
        if known := self._added.get(key):
            if known[0] is not source and not (source is definition and known[1] == definition):
                raise DefinitionError(
                    f'two different things are named "{definition.name}". Rename one.'
                )
            return False
        self._added[key] = (source, definition)
        return True

    def target(self, target: Declarable | Definition | str) -> str:
        if isinstance(target, str):
            return target
        if isinstance(target, Definition):
            self.add(target, target)
        elif hasattr(target, "declare"):
            target.declare(self)
        else:
            raise DefinitionError(f"{target!r} is not an agent, orchestration, workflow or name.")
        return target.name

    def sources(self) -> dict[str, Any]:
        """The agents, orchestrations and workflows that were added, by name."""
        added = (source for source, _ in self._added.values())
        return {source.name: source for source in added if hasattr(source, "declare")}

    def program(self) -> Program:
        return Program(Definitions.of(each for _, each in self._added.values()), self.code)


def program_of(
    things: Iterable[Declarable | Definition], named: Mapping[str, Declarable] | None = None
) -> Program:
    declaration = Declaration(named)
    for thing in things:
        declaration.target(thing)
    return declaration.program()


def objects_of(things: Iterable[Declarable | Definition]) -> dict[str, Declarable]:
    declaration = Declaration()
    for thing in things:
        declaration.target(thing)
    return declaration.sources()


def register_middleware(code: Code, given: Any, owner: str) -> list[str]:
    paths = []
    for place, member in enumerate(as_list(given), 1):
        if isinstance(member, str):
            paths.append(member)
            continue
        as_middleware(member, f'the middleware {member!r} of "{owner}"')
        fingerprint(member)  # now, before any call changes what it holds
        paths.append(register(code, member, f"{owner} middleware {place}"))
    return paths


def as_list(given: Any) -> list[Any]:
    """One item without its brackets is a list of one."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Definition)
    return list(given) if several else [given]
