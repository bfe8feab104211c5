"""What a callable tells a model: its name, its description and the parameters left to fill."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import MethodType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from retinue.host.middleware import RunContext
from retinue.tools.tool import ToolContext

CONTEXTS = (ToolContext, RunContext)
"""The runtime fills a parameter of these types. A model that could would choose its own user."""

_CONTEXT_AS_TEXT = re.compile(r"""['"]?(\w+\.)*(Optional\[)?(\w+\.)*(?P<kind>Tool|Run)Context\b""")
_PARAMETER_SECTIONS = re.compile(
    r"^(Args|Arguments|Parameters|Params):\n(([ \t].*)?\n)+"  # Google
    r"|^Parameters\n-+\n((?!.+\n-{3,}\n).*\n)+"  # NumPy
    r"|^[:@](param|type) .*\n([ \t].*\n)*",  # Sphinx and Epydoc
    re.MULTILINE,
)


class Signature(msgspec.Struct):
    """It sees through partials, decorators, methods and callable objects."""

    layers: list[Any]
    """The callable, and then each that it wraps."""

    @classmethod
    def of(cls, function: Any) -> "Signature":
        return cls(list(_layers(function)))

    @property
    def inner(self) -> Any:
        return self.layers[-1]

    @property
    def name(self) -> str:
        """The outermost that somebody chose. `tool()` has none of its own to give a partial."""
        names = (getattr(layer, "__name__", None) for layer in self._authored())
        return next(filter(None, names), type(self.inner).__name__)

    @property
    def traits(self) -> dict[str, Any]:
        """Those of a callable object may be declared on its class or on its `__call__`."""
        holders = (*self.layers, *(type(layer).__call__ for layer in self.layers))
        declared = (getattr(holder, "tool_traits", None) for holder in holders)
        return dict(next(filter(None, declared), {}))

    @property
    def is_async(self) -> bool:
        code = _code_of(self.layers[0])
        return inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)

    def parameters(self) -> list[inspect.Parameter]:
        """Without those that the developer bound, and with their hints resolved."""
        partials = (layer for layer in self.layers if isinstance(layer, functools.partial))
        bound = {name for partial in partials for name in partial.keywords}
        return [
            parameter.replace(annotation=self._hint(parameter))
            for parameter in inspect.signature(self._callable()).parameters.values()
            if parameter.name not in bound
        ]

    def documentation(self) -> tuple[str, dict[str, str | None]]:
        """All that the docstring says besides the parameters, and what it says of each."""
        texts = [_docstring(layer) for layer in self._authored()]
        text = next(filter(None, texts), "")
        if "\n" not in text.strip():
            return text.strip(), {}
        import docstring_parser

        notes = {param.arg_name: param.description for param in docstring_parser.parse(text).params}
        if notes:
            text = _PARAMETER_SECTIONS.sub("", f"{text}\n")
        return text.strip(), notes

    def _callable(self) -> Any:
        """A partial that `update_wrapper` has named would show its bound arguments again."""
        first = next(
            layer
            for layer in self.layers
            if isinstance(layer, functools.partial | MethodType)
            or hasattr(layer, "__signature__")
            or layer is self.inner
        )
        if isinstance(first, functools.partial):
            return functools.partial(first.func, *first.args, **first.keywords)
        return first

    def _authored(self) -> Iterator[Any]:
        for layer in self.layers:
            if not getattr(layer, "__qualname__", "").startswith("tool.<locals>."):
                yield layer

    def _hint(self, parameter: inspect.Parameter) -> Any:
        """One at a time, so that a hint which the model never sees need not resolve."""
        hint = parameter.annotation
        if hint is parameter.empty:
            return Any
        if isinstance(hint, str) and (named := _CONTEXT_AS_TEXT.match(hint)):
            return ToolContext if named["kind"] == "Tool" else RunContext
        code = inspect.unwrap(_code_of(self.inner))
        module = sys.modules.get(getattr(code, "__module__", None) or "")
        names = getattr(code, "__globals__", None) or getattr(module, "__dict__", {})
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = get_type_hints(holder, names, include_extras=True)["hint"]
        return next((kind for kind in CONTEXTS if _is_context(kind, hint)), hint)


def _layers(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)


def _code_of(layer: Any) -> Any:
    is_object = not (inspect.isroutine(layer) or isinstance(layer, type | functools.partial))
    return layer.__call__ if is_object else layer


def _docstring(layer: Any) -> str:
    if layer.__doc__ == functools.partial.__doc__:  # also a decorator's copy of it
        return ""
    code = _code_of(layer)
    if code is layer:
        return inspect.getdoc(layer) or ""
    parts = (layer.__doc__, code.__doc__ if inspect.ismethod(code) else None)
    return "\n\n".join(inspect.cleandoc(part) for part in parts if part)


def _is_context(kind: type, hint: Any) -> bool:
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):
        return any(_is_context(kind, each) for each in get_args(hint))
    return kind in (hint, origin)
