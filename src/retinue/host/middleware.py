"""Middleware: what users subclass, and the chain of it that applies to a turn."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from retinue.core.attachments import Attachment
from retinue.core.events import Reply
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.core.round_trips import typed_json
from retinue.core.values import storable
from retinue.definitions.bundle import Target
from retinue.errors import DefinitionError, RetinueError, near_miss
from retinue.host.plan import Plan
from retinue.models.protocol import Request

Deps = TypeVar("Deps", default=Any, covariant=True)

Needs = TypeVar("Needs", default=Any, contravariant=True)

_METHODS = ("on_input", "around_model", "around_tool", "on_output")


@dataclass(frozen=True, slots=True)
class RunContext(Generic[Deps]):
    """Given to middleware, prompt functions and output validators."""

    deps: Deps
    user: str | None
    agent: str
    session_id: str
    """Empty in `on_input` for a child that does not exist yet."""
    depth: int
    """0 at the root."""


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = ""


@dataclass(slots=True)
class ToolOutput:
    """What a call came to. The model is shown `text` and `attachments`."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    error: bool = False
    data: Any = None
    consumes: tuple[str, ...] = ()
    """The child turns whose outcomes this result puts in the history."""
    ends: Outcome | None = None


class Middleware(Generic[Needs]):
    """Override any of the four methods. Each may raise `Blocked`.

    It applies to the agent, workflow or orchestration that has it, and to all below that.
    """

    best_effort = False
    """Run even with members that it cannot see inside, such as coding agents."""
    streams = False
    """Let readers see a reply as it is written, before `around_model` has had it."""

    async def on_input(self, ctx: RunContext[Needs], text: str) -> str | None:
        """A task or message, before it is stored. Return other text, or None to keep it."""
        return None

    async def around_model(
        self,
        ctx: RunContext[Needs],
        request: Request,
        proceed: Callable[[Request], Awaitable[Reply]],
    ) -> Reply | str:
        """One request. What this returns is stored as the reply."""
        return await proceed(request)

    async def around_tool(
        self,
        ctx: RunContext[Needs],
        call: ToolCall,
        proceed: Callable[[ToolCall], Awaitable[ToolOutput]],
    ) -> Any:
        """One call, before any approval. Return its output, or anything that a tool may."""
        return await proceed(call)

    async def on_output(self, ctx: RunContext[Needs], output: Any) -> Any:
        """An answer, before it is stored or streamed. Return another, or None to keep it."""
        return None


class Chain:
    """The methods that a scope's middleware overrides, outermost first."""

    def __init__(self, members: list[Middleware]) -> None:
        self.members = members
        self.inputs, self.models, self.tools, self.outputs = (
            [getattr(each, name) for each in members if _overrides(each, name)] for name in _METHODS
        )
        self.holds_text = bool(self.outputs) or any(
            _overrides(each, "around_model") and not each.streams for each in members
        )
        """Whether a reply must pass before any of it is streamed."""

    async def screened(self, context: RunContext, text: str) -> str:
        for method in self.inputs:
            given = await _result(method(context, text))
            if not isinstance(given, str | None):
                raise TypeError(f"{method.__qualname__} must return text or None.")
            text = text if given is None else given
        return text

    async def checked(self, context: RunContext, text: str, type: TypeAdapter[Any] | None) -> str:
        for method in reversed(self.outputs):
            name = getattr(method, "__qualname__", "on_output")
            text = await revised(text, type, partial(method, context), name)
        return text


def wrapped(
    methods: list[Callable[..., Any]],
    context: RunContext,
    innermost: Callable[[Any], Awaitable[Any]],
    normal: Callable[[Any], Any],
) -> Callable[[Any], Awaitable[Any]]:
    """`normal` gives what a method returns the type that the one around it expects."""

    async def layer(method: Callable[..., Any], proceed: Any, given: Any) -> Any:
        returned = await _result(method(context, given, proceed))
        if returned is None:
            raise TypeError(f"{method.__qualname__} returned nothing. Return what proceed gave.")
        return normal(returned)

    for method in reversed(methods):
        innermost = partial(layer, method, innermost)
    return innermost


async def revised(
    text: str, type: TypeAdapter[Any] | None, revise: Callable[[Any], Any], name: str
) -> str:
    """An answer, after a function has had its typed value, and perhaps changed or replaced that."""
    value = type.validate_json(text) if type else text
    returned = await _result(revise(value))
    value = value if returned is None else returned
    gave = f"{name} gave a value of the type {value.__class__.__name__}"
    if not type:
        if not isinstance(value, str):
            raise RetinueError(f"{gave}, and this answer is text. Return text, or None to keep it.")
        return storable(value)
    if value == type.validate_json(text):
        return text
    try:
        changed = typed_json(value, type, round_trip=True)
        type.validate_json(changed)  # an attribute that was set has not been validated
    except ValidationError as error:  # whose own words would quote the answer
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        raise RetinueError(f"{gave}, which does not fit the output type ({cause}).") from None
    return changed


def chain_of(plan: Plan, scope: Scope) -> Chain:
    """Raises `MissingCode` if this process lacks any of it."""

    def build() -> Chain:
        members = (plan.once(("member", *p), partial(_load, plan, *p)) for p in scope.middleware)
        return Chain(list({id(member): member for member in members}.values()))

    return plan.once(("middleware", scope.middleware), build)


def require_applicable(plan: Plan, target: Target, scope: Scope) -> None:
    """Only the input of another program passes through Retinue."""
    members = chain_of(plan, scope).members
    if target.engine in ("loop", "orchestration", "workflow"):
        return
    for member in members:
        unseen = [name for name in _METHODS[1:] if _overrides(member, name)]
        if unseen and not member.best_effort:
            raise DefinitionError(
                f'{type(member).__name__}.{unseen[0]} cannot be applied to "{target.name}", which '
                f"runs its own {target.engine} program. Remove that member, or set "
                "best_effort = True on the middleware."
            )


def as_middleware(found: Any, name: str) -> Middleware:
    """A misspelt method would guard nothing, so it is refused."""
    member = found() if isinstance(found, type) and issubclass(found, Middleware) else found
    if not isinstance(member, Middleware):
        raise DefinitionError(f"{name} is not a Middleware. Subclass retinue.Middleware.")
    missing = [method for method in _METHODS if not _overrides(member, method)]
    for own in dir(member):
        is_suspect = own.startswith(("on_", "around_")) and own not in _METHODS
        if is_suspect and callable(getattr(member, own)) and (hint := near_miss(own, missing)):
            raise DefinitionError(f"{type(member).__name__}.{own} would never be called.{hint}")
    return member


def _load(plan: Plan, path: str, folder: str | None) -> Middleware:
    return as_middleware(plan.object(path, folder), f'"{path}"')


def _overrides(member: Middleware, name: str) -> bool:
    return getattr(getattr(member, name), "__func__", None) is not getattr(Middleware, name)


async def _result(returned: Any) -> Any:
    """An async method may also return `proceed(...)` without awaiting it."""
    while inspect.isawaitable(returned):
        returned = await returned
    return returned
