"""`Orchestration`: a strategy and its participants, declared in Python."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

from retinue.definitions.base import Definition
from retinue.definitions.code import Code
from retinue.definitions.limits import Limits
from retinue.definitions.models import ModelDefinition
from retinue.definitions.orchestrations import OrchestrationDefinition, Strategy
from retinue.host.middleware import Middleware
from retinue.library.declaration import Declaration, as_list, register_middleware
from retinue.library.runnable import Runnable

Member = Runnable | str


class Settings(TypedDict, total=False):
    max_concurrency: int
    rounds: int
    manager: Member
    judge: Member
    aggregator: Member
    router_agent: Member
    router_rules: Mapping[str, Member]
    default: Member
    model: str | ModelDefinition


class Orchestration(Runnable[Any, str]):
    """Takes the settings of an orchestration in a file, with objects wherever a file has names.

    Args:
        participants: Agents, orchestrations, workflows or their names, each alone or in a pair
            with its role.
    """

    def __init__(
        self,
        name: str,
        *,
        strategy: Strategy,
        participants: Iterable[Member | tuple[Member, str] | Mapping[str, Any]],
        description: str = "",
        limits: Limits | None = None,
        middleware: Iterable[Middleware | str] = (),
        **settings: Unpack[Settings],
    ) -> None:
        self.name = name
        self._uses: list[Runnable | Definition] = []
        self._code: Code = {}
        listed = [
            {"agent_name": each[0], "role": each[1]} if isinstance(each, tuple | list) else each
            for each in as_list(participants)
        ]
        self.definition = OrchestrationDefinition.parse(
            {
                "name": name,
                "description": description,
                "strategy": strategy,
                "participants": [self._by_name(each) for each in listed],
                "settings": self._by_name(settings),
                "limits": limits,
                "middleware": register_middleware(self._code, middleware, name),
            }
        )
        self.program  # noqa: B018  # a clash of names is reported here, not at the first run

    def __repr__(self) -> str:
        return f"Orchestration({self.name!r})"

    def declare(self, declaration: Declaration) -> None:
        if declaration.add(self, self.definition):
            declaration.code |= self._code
            for used in self._uses:
                declaration.target(used)

    def _by_name(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._by_name(item) for key, item in value.items()}
        if not isinstance(value, Runnable | Definition):
            return value
        self._uses.append(value)
        return value.name
