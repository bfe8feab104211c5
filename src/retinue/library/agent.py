"""`Agent`: an agent declared in Python."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack, cast

from typing_extensions import TypeForm, TypeVar

import retinue.engines.loop  # noqa: F401  # loaded now, so that the first turn does not stall
from retinue.definitions.agents import AgentDefinition, Relation, Team
from retinue.definitions.base import Definition
from retinue.definitions.captures import fingerprint
from retinue.definitions.code import Code, register
from retinue.definitions.models import OBJECT_PREFIX, ModelDefinition
from retinue.errors import DefinitionError
from retinue.host.middleware import Middleware, RunContext
from retinue.library.agent_fields import AgentFields, Returns
from retinue.library.declaration import Declaration, as_list, register_middleware
from retinue.library.runnable import Runnable
from retinue.models.pool import unnamed_model
from retinue.models.protocol import Model
from retinue.tools.functions import function_tool

Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", default=str, covariant=True)

_UNSET: Any = None
_TEXT = cast(type[str], None)
"""Unset too. pyright takes the type of the output from it."""

AnyModel = str | Model | ModelDefinition
PromptPart = (
    str | Callable[[RunContext[Deps]], Returns[str | None]] | Callable[[], Returns[str | None]]
)


class Agent(Runnable[Deps, Output]):
    """Takes every field of an agent in a file, with objects wherever a file has names.

    Args:
        system_prompt: Text, or a list of texts and of functions that take a `RunContext`. Each
            function is called once a turn, and its text follows the fixed text.
        tools: Functions, and names of built-in tools.
        delegates: Agents, orchestrations and workflows that it may hand work to.
        handoffs: Agents that may take its session over. A name allows a cycle.
        deps_type: The type of a run's `deps`. If it is a class, a run must have some.
        output_type: Any type that pydantic can validate. `result.output` is then one.
        output_validator: Takes `(ctx, output)`, and returns the output or raises `Retry`.
    """

    def __init__(
        self,
        name: str,
        *,
        model: AnyModel | None = None,
        system_prompt: PromptPart[Deps] | Sequence[PromptPart[Deps]] = "",
        tools: Iterable[Callable[..., Any] | Definition | str] | Literal["all", "none"] = (),
        delegates: Iterable[Runnable | str] = (),
        handoffs: Iterable["Agent[Any, Any] | str"] = (),
        deps_type: TypeForm[Deps] = _UNSET,
        output_type: TypeForm[Output] = _TEXT,  # type: ignore[assignment]
        output_validator: Callable[[RunContext[Deps], Output], Returns[Output | None]]
        | None = None,
        middleware: Iterable[Middleware[Deps] | str] = (),
        fallback_models: Iterable[AnyModel] = (),
        background: bool = True,
        delegation: bool = True,
        tool_prefix: Literal["spawn", "transfer_to"] = "spawn",
        dedupe_tools: bool = False,
        **more: Unpack[AgentFields],
    ) -> None:
        fields: dict[str, Any] = {**more, "output_validator": output_validator}
        fields["middleware"] = middleware
        if system_prompt or "system" not in fields:
            fields["system_prompt"] = system_prompt
        self.deps_type: Any = deps_type
        self.name = name
        self.output_type: Any = output_type
        self.delegates = tuple(as_list(delegates))
        self.handoffs = tuple(as_list(handoffs))
        self._engine = fields.get("engine", "loop")
        self._code: Code = {}
        self._uses: list[Definition] = []
        if "mcp_servers" in fields:
            fields["mcp_servers"] = _servers(fields["mcp_servers"])
        for key in ("persona", "environment", "mcp_servers", "vaults"):
            if key in fields:
                fields[key] = self._by_name(fields[key])
        for key in fields.keys() & {"skills", "plugins", "repository"}:
            fields[key] = _as_text(fields[key])
        self._take_functions(fields)
        if model is not None:
            fields["model"] = self._model(model, "model")
        if output_type is not None:
            fields["output_type"] = register(self._code, output_type, f"{name} output")
        fields["fallback_models"] = [
            self._model(m, f"fallback {i}") for i, m in enumerate(as_list(fallback_models))
        ]
        fields["tools"] = tools if isinstance(tools, str) else self._tools(as_list(tools))
        self.definition = AgentDefinition.parse({"name": name, **fields})
        self._team = Team.parse(
            {
                "name": f"{name[:59]}-team",
                "entry_agent": name,
                "background": background,
                "delegation": delegation,
                "tool_prefix": tool_prefix,
                "dedupe_tools": dedupe_tools,
            }
        )
        self.program  # noqa: B018  # a clash of names is reported here, not at the first run

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def declare(self, declaration: Declaration) -> None:
        if relations := list(self._relations(declaration, set())):
            declaration.add(self, self._team.model_copy(update={"relations": relations}))

    def _relations(self, declaration: Declaration, seen: set[str]) -> Iterable[Relation]:
        declaration.add(self, self.definition)
        if self.name in seen:
            return
        seen.add(self.name)
        declaration.code |= self._code
        for used in self._uses:
            declaration.target(used)
        for child in self.delegates:
            if isinstance(child, Agent):
                yield from child._relations(declaration, seen)
            target = child.name if isinstance(child, Agent) else declaration.target(child)
            yield Relation.parse({"source": self.name, "target": target})
        for holder in self.handoffs:
            if isinstance(holder, str):
                known = declaration.named.get(holder)
            elif not isinstance(known := holder, Agent):
                raise DefinitionError(f'"{self.name}" can hand off only to agents, not {holder!r}.')
            if isinstance(known, Agent):
                yield from known._relations(declaration, seen)
            name = holder if isinstance(holder, str) else holder.name
            yield Relation.parse({"source": self.name, "target": name, "handoff": True})

    def _take_functions(self, fields: dict[str, Any]) -> None:
        """Put their paths in place of prompt functions, the validator and middleware."""
        parts = as_list(fields.get("system_prompt") or ())
        for part in parts:
            if not isinstance(part, str) and not callable(part):
                raise DefinitionError(f"a system_prompt holds text and functions, not {part!r}.")
        if "system_prompt" in fields:
            fields["system_prompt"] = "\n\n".join(part for part in parts if isinstance(part, str))
        if functions := list(filter(callable, parts)):
            fields["prompt_functions"] = [
                self._function(each, f"prompt {place}") for place, each in enumerate(functions, 1)
            ]
        if callable(validator := fields.get("output_validator")):
            fields["output_validator"] = self._function(validator, "validator")
        given = fields.get("middleware") or ()
        fields["middleware"] = register_middleware(self._code, given, self.name)

    def _function(self, function: Callable[..., Any], role: str) -> str:
        fingerprint(function)  # now, before any call changes what it has closed over
        return register(self._code, function, f"{self.name} {role}")

    def _by_name(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._by_name(item) for item in value]
        if not isinstance(value, Definition):
            return value
        self._uses.append(value)
        return value.name

    def _model(self, model: AnyModel, role: str) -> str:
        if isinstance(model, str) and ":" in model and self._engine == "loop":
            unnamed_model(model)  # a wrong provider is reported here, not at the first run
        if isinstance(model, str | ModelDefinition):
            return str(self._by_name(model))
        if not hasattr(model, "reply"):
            raise DefinitionError(
                f'the model of "{self.name}" must be a name, such as "openai:gpt-5".'
            )
        return OBJECT_PREFIX + register(self._code, model, f"{self.name} {role}")

    def _tools(self, tools: Iterable[Any]) -> list[str]:
        paths, names = [], set()
        for tool in tools:
            if isinstance(tool, str | Definition):
                paths.append(self._by_name(tool))
                continue
            if (name := function_tool(tool).name) in names:
                raise DefinitionError(
                    f'"{self.name}" has two tools named "{name}". Use @tool(name=...).'
                )
            names.add(name)
            paths.append(self._function(tool, name))
        return paths


def _servers(given: Any) -> list[Any]:
    from retinue.definitions.mcp_files import is_mcp_file, read_mcp_file

    servers, warnings = list[Any](), list[str]()
    for each in as_list(given):
        servers += read_mcp_file(Path(each).expanduser(), warnings) if is_mcp_file(each) else [each]
    for warning in warnings:
        logging.getLogger("retinue").warning("%s", warning)
    return servers


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    return str(value) if isinstance(value, Path) else value
