"""A caller's own files and code: a target that is a file, and the code that a request would run."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from retinue.core.records import SessionRow
from retinue.definitions.agents import AgentDefinition, Team
from retinue.definitions.base import Definition
from retinue.definitions.bundle import SHELL_JOB, Definitions
from retinue.definitions.checks import check, code_paths
from retinue.definitions.models import PROVIDERS
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.definitions.program import Program, import_target
from retinue.errors import DefinitionError, Refused
from retinue.host.host import Host
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller

_FILE_ENDINGS = (".yaml", ".yml", ".json", ".md", ".py", "/")


class Source(msgspec.Struct):
    """What a file or a MODULE:OBJECT gives to one dispatch. Nothing of it is saved."""

    target: str
    program: Program
    warnings: list[str]


def is_object(target: str, folder: str) -> bool:
    """Whether it is MODULE:OBJECT rather than provider:model."""
    module, colon, _ = target.rpartition(":")
    if not colon or target.partition(":")[0] in PROVIDERS or not re.fullmatch(r"[^:]+", module):
        return False
    top = os.path.join(folder, module.partition(".")[0])
    return "." in module or os.path.isfile(f"{top}.py") or os.path.isdir(top)


def is_file(target: str) -> bool:
    """No saved name has a dot or starts with a slash."""
    looks_so = target.lower().endswith(_FILE_ENDINGS) or target.startswith((".", "/"))
    return looks_so and target.partition(":")[0] not in PROVIDERS


async def load(caller: Caller, target: str, entry: str | None, folder: str) -> Source | None:
    """None for a target that is a name. `entry` chooses among a file's teams and agents."""
    if is_object(target, folder):
        found = import_target(target, folder)
        program = Program(found.program.definitions, found.program.code, (target, folder))
        return Source(found.name, program, [])
    if not is_file(target):
        if entry:
            raise Refused(f'--target chooses within a file, and "{target}" is none.')
        return None
    if target.endswith(".py"):
        raise DefinitionError(f"name the agent in that file, as in {target}:lead.")
    from retinue.definitions.files import read_path

    saved = await caller.saved_definitions()
    loaded = read_path(os.path.normpath(os.path.join(folder, target))).usable(saved)
    with loaded.located():
        check(loaded.definitions, saved)
    definitions = loaded.definitions
    return Source(entry or definitions.default_target(), Program(definitions), loaded.warnings)


def import_source(host: Host, top: SessionRow) -> None:
    """Load the Python object that a command began a tree or job with. If that fails, the dispatch
    says what is missing, unless it needs no code here."""
    if top.source and top.folder and top.id not in host.trees:
        with suppress(DefinitionError):
            host.shared.code.update(import_target(top.source, top.folder).program.code)


async def code_folders(caller: Caller, request: operations.Operation[Any]) -> list[str]:
    """Where the Python code is that a request's work may run. Nothing is imported."""
    saved, found = await caller.saved_definitions(), set[str]()
    if isinstance(request, operations.StartSession | operations.RunJob):
        target = (
            (request.agent or SHELL_JOB)
            if isinstance(request, operations.RunJob)
            else request.target
        )
        if is_object(target, request.folder):
            return [target]
        if source := await load(caller, target, request.entry, request.folder):
            target, saved = source.target, source.program.definitions.over(saved)
        return sorted(_folders(saved, target))
    ids = [request.session] if isinstance(request, operations.SendMessage) else []
    for id in request.ids if isinstance(request, operations.MergeChanges) else ids:
        with suppress(Refused):  # the operation itself says what is wrong
            root, own = await caller.read_session(id, _root_and_snapshot)
            definitions = (await caller.host.shared.snapshots.get(own)).definitions.over(saved)
            found |= {root.source} if root.source else _folders(definitions, root.target)
    return sorted(found)


def _root_and_snapshot(tx: Transaction, session: SessionRow) -> tuple[SessionRow, str]:
    """Of the top of its tree, or of its job, since what it reports may wake those above it."""
    above = (each for each in map(tx.session, session.lineage) if not each.is_group)
    top = next(above, session)
    return top, tx.last_turn(top).spec.own if top.turns else ""


def _folders(definitions: Definitions, target: str) -> set[str]:
    try:
        first = definitions.target(target)
    except (Refused, DefinitionError):
        return set()
    reached = list(_reachable(definitions, [first.definition, *filter(None, [first.team])]))
    found = {getattr(each, "folder", None) or "" for each in reached if any(code_paths(each))}
    if not found and any(map(_can_run_retinue, reached)):  # and so dispatch to anything saved
        return {""} if any(any(code_paths(each)) for each in definitions.each()) else set()
    return found


def _reachable(definitions: Definitions, pending: list[Definition]) -> Iterator[Definition]:
    seen = set(map(id, pending))
    while pending:
        yield (definition := pending.pop())
        keys: list[tuple[str, str]] = []
        if isinstance(definition, Team):
            members = (definition.entry_agent, *(each.target for each in definition.relations))
            keys = [("targets", name) for name in members]
        elif isinstance(definition, OrchestrationDefinition):
            teams = [t.name for t in definitions.teams if t.entry_agent in definition.members()]
            keys = [("targets", name) for name in (*definition.members(), *teams)]
        elif isinstance(definition, AgentDefinition) and definition.persona:
            keys = [("personas", definition.persona)]
        for other in filter(None, map(definitions.index.get, keys)):
            if id(other) not in seen:
                seen.add(id(other))
                pending.append(other)


def _can_run_retinue(definition: Definition) -> bool:
    return getattr(definition, "engine", "loop") != "loop" or "shell" in getattr(
        definition, "tools", ()
    )
