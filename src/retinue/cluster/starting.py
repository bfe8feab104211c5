"""The host of a server or a worker, on whichever database is configured."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from retinue import settings
from retinue.assembly import new_host
from retinue.definitions.code import search_first
from retinue.errors import DefinitionError, Refused
from retinue.host.host import Host
from retinue.library.declaration import program_of


def served_host(queues: Sequence[str] | None = None, imports: Sequence[str] = ()) -> Host:
    """`queues` are those that it takes turns from: by default "default", and none if empty."""
    try:
        settings.takeover_seconds()
        settings.drain_seconds()
    except ValueError as error:
        raise Refused(str(error)) from None
    host = new_host(settings.database_url(), served=True)
    if host.journal.database.shared:
        from retinue.cluster.host import ClusterHost

        host = ClusterHost(host.journal.url, ["default"] if queues is None else queues)
    elif queues is not None:
        raise Refused(
            "workers and queues need PostgreSQL. Set RETINUE_DATABASE_URL=postgresql://HOST/NAME."
        )
    for name in imports:
        things = _module_values(name)
        declared = [t for t in things if not isinstance(t, type) and hasattr(type(t), "declare")]
        for thing in declared:
            host.shared.code.update(program_of([thing]).code)
    return host


def _module_values(name: str) -> list[Any]:
    folder = os.getcwd()
    if name.endswith(".py"):
        folder, name = os.path.split(os.path.abspath(name[:-3]))
    search_first(folder, name.partition(".")[0])
    try:
        return list(vars(import_module(name)).values())
    except Exception as error:
        raise DefinitionError(f'cannot import "{name}": {type(error).__name__}: {error}') from error
