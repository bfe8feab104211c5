"""What a turn's processes may touch. Every environment from the root down narrows it."""

import os
from dataclasses import dataclass
from functools import reduce

from retinue.core.records import Scope
from retinue.definitions.bundle import Definitions
from retinue.definitions.resources import Environment
from retinue.errors import RetinueError
from retinue.workspace import hosts


class SetupError(RetinueError):
    """A workspace, a sandbox or a program could not be set up."""

    code = "SETUP_FAILED"


@dataclass(frozen=True)
class Boundary:
    workspace: str
    sandbox: bool = False
    network: tuple[str, ...] | None = None
    """The hosts that may be reached. None leaves the network as it is."""
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    """What a sandbox shows besides the workspace."""

    @classmethod
    def of(cls, definitions: Definitions, scope: Scope) -> "Boundary":
        """What the scope inherited, narrowed by the environments that it names."""
        environments = [
            e for name in scope.environments if (e := definitions.find(Environment, name))
        ]
        policies = [p for p in (scope.network, *map(_hosts, environments)) if p is not None]
        shown = [
            tuple(resolved(path, each.folder) for path in each.readable)
            for each in environments
            if each.sandbox
        ]
        shown += [scope.readable] if scope.sandbox else []
        return cls(
            scope.workspace or os.getcwd(),
            bool(shown),
            reduce(hosts.common, policies) if policies else None,
            reduce(_common_folders, shown) if shown else (),
            (scope.git_folder,) if scope.git_folder else (),
        )

    @property
    def confined(self) -> bool:
        return self.sandbox or self.network is not None

    def check_unmoved(self) -> None:
        """Its folders were resolved once. A sandbox above may since have put a link in the way."""
        for folder in (self.workspace, *self.writable) if self.sandbox else ():
            if resolved(folder) != folder:
                raise SetupError(f"{folder} has become a link, which a sandbox does not follow.")


def resolved(path: str, folder: str | None = None) -> str:
    return os.path.realpath(os.path.join(folder or "", os.path.expanduser(path)))


def within(path: str, folder: str) -> bool:
    """Both must be resolved."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _hosts(environment: Environment) -> tuple[str, ...] | None:
    network = environment.network
    if isinstance(network, list):
        return tuple(network)
    return () if network == "none" or (network is None and environment.sandbox) else None


def _common_folders(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    inner = (max(a, b, key=len) for a in first for b in second if within(a, b) or within(b, a))
    return tuple(dict.fromkeys(inner))
