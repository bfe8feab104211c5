"""Python functions as tools. The schema comes from type hints and the docstring."""

import functools
import inspect
import warnings
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning

from retinue.definitions.code import path_of
from retinue.errors import DefinitionError, suggestion
from retinue.host.middleware import RunContext
from retinue.threads import in_thread
from retinue.tools.nesting import RunningCall
from retinue.tools.results import collected, output_of
from retinue.tools.signatures import CONTEXTS, Signature
from retinue.tools.tool import Arguments, Condition, Output, Tool, ToolContext, parser_of, schema_of

F = TypeVar("F", bound=Callable[..., Any])

_SCHEMAS_BY_NAME = ("properties", "$defs")
_DATA = ("default", "const", "enum", "examples")


class Traits(TypedDict, total=False):
    name: str
    confirm: bool | Condition
    final: bool
    idempotent: bool
    read_only: bool


@overload
def tool(function: F, /, **traits: Unpack[Traits]) -> F: ...
@overload
def tool(**traits: Unpack[Traits]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **traits: Unpack[Traits]) -> Any:
    """Declare how a function behaves as a tool. A plain function needs no decorator.

    Args:
        name: What the model calls it. By default, the function's name.
        confirm: A person must approve each call, or each for which `(ctx, arguments)` is true.
        final: Its result is the turn's answer, with no further request to the model.
        idempotent: A call that was in flight at a crash may run again.
        read_only: It changes nothing, so a read-only session may call it.
    """
    if isinstance(function, str):
        raise TypeError(f'give the name by keyword: @tool(name="{function}").')
    for key in traits.keys() - Traits.__optional_keys__:
        raise TypeError(f'unknown argument "{key}".{suggestion(key, Traits.__optional_keys__)}')

    def declare(function: F) -> F:
        if isinstance(function, type):  # whose instances are the tools
            cast(Any, function).tool_traits = traits
            return function

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        chosen: Any = async_wrapper if inspect.iscoroutinefunction(function) else wrapper
        is_function = inspect.isroutine(function)
        functools.update_wrapper(chosen, function, updated=("__dict__",) if is_function else ())
        chosen.tool_traits = traits
        return cast(F, chosen)

    return declare if function is None else declare(function)


def function_tool(function: Any) -> Tool:
    """A schema takes milliseconds to build, so it is kept for a function that outlives its runs."""
    lasting = inspect.isfunction(function) and "<locals>" not in function.__qualname__
    return _remembered(function) if lasting else _described(function)


@functools.lru_cache(1024)
def _remembered(function: Any) -> Tool:
    return _described(function)


def _described(function: Any) -> Tool:
    if not callable(function):
        raise DefinitionError(f"a tool is a function or a name, and {function!r} is neither.")
    signature = Signature.of(function)
    traits = signature.traits
    name = traits.pop("name", "") or signature.name
    description, notes = signature.documentation()
    try:
        parameters = signature.parameters()
        # Fields go by position, so that a parameter may be called "json", "copy" or "_id".
        fields: dict[str, Any] = {
            f"field{position}": _field(parameter, notes.get(parameter.name))
            for position, parameter in enumerate(parameters)
            if parameter.annotation not in CONTEXTS
        }
        arguments = create_model(name, __base__=Arguments, **fields)
        with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
            schema = schema_of(arguments)  # a default with no JSON form is left out of it
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError, PydanticUserError) as e:
        cause = str(e).splitlines()[0]
        raise DefinitionError(
            f'cannot describe the parameters of the tool "{name}": {cause}'
        ) from None
    takes_context, is_async = len(fields) < len(parameters), signature.is_async

    async def call(ctx: ToolContext, values: Arguments) -> Output:
        if takes_context:
            ctx.deps = await ctx.turn.dependencies()
        invoke = _applied(function, parameters, values, ctx)
        with RunningCall(ctx):
            result = invoke() if is_async else await in_thread(lambda: _finished(invoke()))
            while inspect.isawaitable(result):
                result = await result
            result = await collected(result) if isinstance(result, AsyncIterator) else result
        return output_of(result)

    path = path_of(signature.inner)
    origin, aliases = f"{path} {name}", (signature.name, path)
    parse = parser_of(arguments, may_merge=_has_mapping_or_set(schema))
    return Tool(name, description, schema, parse, call, origin, aliases, **traits)


def _has_mapping_or_set(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_has_mapping_or_set, schema))
    if not isinstance(schema, dict):
        return False
    is_mapping = schema.get("additionalProperties", False) is not False
    if is_mapping or "patternProperties" in schema or "uniqueItems" in schema:
        return True
    return any(
        _has_mapping_or_set(list(part.values()) if keyword in _SCHEMAS_BY_NAME else part)
        for keyword, part in schema.items()
        if keyword not in _DATA
    )


def _applied(
    function: Any, parameters: list[inspect.Parameter], values: Arguments, ctx: ToolContext
) -> Callable[[], Any]:
    by_position, by_name = [], {}
    for position, parameter in enumerate(parameters):
        field, default = f"field{position}", parameter.default
        has_own_default = default is not parameter.empty and not isinstance(default, FieldInfo)
        value: Any
        if parameter.annotation is ToolContext:
            value = ctx
        elif parameter.annotation is RunContext:
            value = RunContext(
                ctx.deps, ctx.user, ctx.agent, ctx.session_id, ctx.turn.session.depth
            )
        elif has_own_default and field not in values.model_fields_set:
            value = default  # not pydantic's copy of it, which would be another sentinel
        else:
            value = getattr(values, field)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            by_position.append(value)
        else:
            by_name[parameter.name] = value
    return functools.partial(function, *by_position, **by_name)


def _finished(result: Any) -> Any:
    """The output, unless the event loop has yet to produce the result."""
    is_pending = inspect.isawaitable(result) or isinstance(result, AsyncIterator)
    return result if is_pending else output_of(result)


def _field(parameter: inspect.Parameter, note: str | None) -> tuple[Any, Any]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        stars = "*" if parameter.kind is parameter.VAR_POSITIONAL else "**"
        raise TypeError(
            f'"{stars}{parameter.name}" cannot be passed by name. Give each parameter a name.'
        )
    named = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    if isinstance(default, FieldInfo):
        return Annotated[parameter.annotation, default], named
    return Annotated[parameter.annotation, named], default
