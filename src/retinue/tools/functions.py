"""Python functions as tools. The schema comes from type hints and the docstring."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_origin, get_type_hints, overload

import docstring_parser
from pydantic import Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from retinue.definitions.code import path_of
from retinue.errors import DefinitionError
from retinue.threads import in_thread
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, parser_of, schema_of

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, name: str = ..., confirm: bool = ..., idempotent: bool = ..., read_only: bool = ...
) -> Callable[[F], F]: ...
@overload
def tool(
    function: F,
    /,
    *,
    name: str = ...,
    confirm: bool = ...,
    idempotent: bool = ...,
    read_only: bool = ...,
) -> F: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str = "",
    confirm: bool = False,
    idempotent: bool = False,
    read_only: bool = False,
) -> Any:
    """Declare how a function behaves as a tool. A plain function needs no decorator.

    Args:
        name: What the model calls it. By default, the function's name.
        confirm: A person must approve each call.
        idempotent: A call that was in flight at a crash may run again.
        read_only: It changes nothing, so a read-only session may call it.
    """
    if isinstance(function, str):
        raise TypeError(f'give the name by keyword: @tool(name="{function}").')
    traits = {"name": name, "confirm": confirm, "idempotent": idempotent, "read_only": read_only}

    def declare(function: F) -> F:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        chosen: Any = async_wrapper if inspect.iscoroutinefunction(function) else wrapper
        functools.update_wrapper(chosen, function)
        chosen.tool_traits = traits
        return cast(F, chosen)

    return declare(function) if function else declare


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
    inner: Any = function.func if isinstance(function, functools.partial) else function
    described: Any = inner if inspect.isroutine(inner) else inner.__call__
    traits = dict(getattr(inner, "tool_traits", {}))
    name = traits.pop("name", "") or getattr(inner, "__name__", type(inner).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    notes = {param.arg_name: param.description for param in docstring.params}
    try:
        hints = get_type_hints(described, include_extras=True)
        bound = function.keywords if isinstance(function, functools.partial) else ()
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name not in bound
        ]
        context = [p.name for p in parameters if _is_context(hints.get(p.name))]
        # Fields go by position, so that a parameter may be called "json", "copy" or "_id".
        fields: dict[str, Any] = {
            f"field{position}": _field(p, hints.get(p.name, Any), notes.get(p.name))
            for position, p in enumerate(parameters)
            if p.name not in context
        }
        arguments = create_model(name, __base__=Arguments, **fields)
        schema = schema_of(arguments)
    except (NameError, TypeError, PydanticUserError) as error:
        cause = str(error).splitlines()[0]
        raise DefinitionError(
            f'cannot describe the parameters of the tool "{name}": {cause}'
        ) from None
    names = {field: info.alias or field for field, info in arguments.model_fields.items()}
    is_async = inspect.iscoroutinefunction(described)

    async def call(ctx: ToolContext, values: Arguments) -> Output:
        given = {names[field]: value for field, value in values.__dict__.items()}
        if context:
            ctx.deps = await ctx.turn.dependencies()
            given |= dict.fromkeys(context, ctx)
        result = function(**given) if is_async else await in_thread(lambda: function(**given))
        return _output(await result if inspect.isawaitable(result) else result)

    description = (docstring.description or "").strip()
    aliases = (getattr(inner, "__name__", name), path_of(inner))
    origin = f"{path_of(inner)} {name}"
    return Tool(name, description, schema, parser_of(arguments), call, origin, aliases, **traits)


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or get_origin(hint) is ToolContext


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f'"{parameter}" cannot be passed by name. Give each parameter a name.')
    named = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    if isinstance(default, FieldInfo):
        return Annotated[hint, default], named
    return Annotated[hint, named], default


def _output(result: Any) -> Output:
    if isinstance(result, Output):
        return result
    if isinstance(result, str):
        return Output(result)
    return Output(
        "Done." if result is None else to_json(result, fallback=str, bytes_mode="base64").decode()
    )
