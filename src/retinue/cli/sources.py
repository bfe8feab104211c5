"""What FILE or MODULE:OBJECT stands for, and finding a run's Python object again to resume it."""

import os
import re

from retinue.definitions.code import import_object
from retinue.errors import DefinitionError
from retinue.journal.events import Note
from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.library.declaration import Declarable
from retinue.library.runtime import Runtime
from retinue.library.session import Session


async def load_target(runtime: Runtime, source: str, name: str | None) -> Declarable | str:
    if source.endswith(".py"):
        raise DefinitionError(f"name the agent in that file, as in {source}:lead.")
    if not os.path.exists(source) and re.fullmatch(r"[\w-]+", source):
        raise DefinitionError(
            f'no file "{source}". For a saved agent or team, use: retinue request {source} "TASK"'
        )
    if os.path.exists(source) or ":" not in source:
        definitions = await runtime.load(source)
        return name or definitions.default_target()
    return _import_target(source, os.getcwd())


async def remember_source(runtime: Runtime, root: str, source: str) -> None:
    note = Note("source", [source, os.getcwd()])
    await runtime.host.journal.write(root, lambda tx: tx.append(root, root, 0, note))


async def restore_source(runtime: Runtime, session: Session, source: str | None = None) -> None:
    """Import the code of a session's tree. `source` replaces the remembered one."""

    def remembered(tx: Transaction, row: SessionRow) -> list[str] | None:
        entries = tx.entries("session = ? AND turn = 0 AND type = 'note' ORDER BY seq", row.root)
        notes = [entry.event for entry in entries if isinstance(entry.event, Note)]
        return next((note.data for note in reversed(notes) if note.kind == "source"), None)

    if place := [source, os.getcwd()] if source else await session.read(remembered):
        program = runtime.program_for(_import_target(*place))
        runtime.host.code.update(program.code if program else {})


def _import_target(source: str, folder: str) -> Declarable:
    module, _, attribute = source.rpartition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.normpath(os.path.join(folder, module[:-3])))
    target: Declarable = import_object(f"{module}:{attribute}", folder)
    if isinstance(target, type) or not hasattr(target, "declare"):
        raise DefinitionError(f"{source} is not an agent, orchestration or workflow.")
    return target
