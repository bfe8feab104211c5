"""`@workflow`: a durable strategy of the user's own."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, overload

from typing_extensions import TypeVar

from retinue.definitions.captures import fingerprint
from retinue.definitions.code import Code, path_of
from retinue.definitions.limits import Limits
from retinue.definitions.orchestrations import WorkflowDefinition
from retinue.engines.output_types import returned_by
from retinue.engines.workflow import require_signature
from retinue.engines.workflow.context import WorkflowContext
from retinue.host.middleware import Middleware
from retinue.library.declaration import Declaration, register_middleware
from retinue.library.runnable import Runnable

Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", default=Any, covariant=True)
Function = Callable[[WorkflowContext[Deps], str], Awaitable[Output]]


class Workflow(Runnable[Deps, Output]):
    def __init__(
        self,
        function: Function[Deps, Output],
        name: str | None = None,
        description: str | None = None,
        limits: Limits | None = None,
        middleware: Iterable[Middleware | str] = (),
    ) -> None:
        self.name = name or str(getattr(function, "__name__", function))
        require_signature(function, self.name)
        self.function = self.__wrapped__ = function
        fingerprint(function)  # now, before any run changes what it has closed over
        self.output_type = returned_by(function)
        summary = (function.__doc__ or "").strip().partition("\n\n")[0]
        path = path_of(function)
        self._code: Code = {}
        self.definition = WorkflowDefinition.parse(
            {
                "name": self.name,
                "description": description or " ".join(summary.split()),
                # Functions from one factory share a path, so their names tell them apart.
                "function": f"{path}<{self.name}>" if "<" in path else path,
                "limits": limits,
                "middleware": register_middleware(self._code, middleware, self.name),
            }
        )
        self.program  # noqa: B018  # from here on, it cannot be changed

    def __repr__(self) -> str:
        return f"Workflow({self.name!r})"

    def declare(self, declaration: Declaration) -> None:
        declaration.add(self, self.definition)
        declaration.code |= self._code
        declaration.code[self.definition.function] = self.function


@overload
def workflow(function: Function[Deps, Output], /) -> Workflow[Deps, Output]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    description: str | None = None,
    limits: Limits | None = None,
    middleware: Iterable[Middleware | str] = (),
) -> Callable[[Function[Deps, Output]], Workflow[Deps, Output]]: ...
def workflow(function: Function | None = None, /, **options: Any) -> Any:
    """Make `async def name(ctx, task)` something that runs like an agent and survives crashes.

    Its docstring describes it to an agent that delegates to it. A return annotation types
    `result.output`.
    """
    return Workflow(function, **options) if function else partial(Workflow, **options)
