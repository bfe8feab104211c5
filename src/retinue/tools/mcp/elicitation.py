"""What an MCP server asks of a person, as a form."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from pydantic import TypeAdapter

from retinue.core.interactions import Interaction, Question
from retinue.tools.tool import ToolContext

ATTEMPTS = 3

_SCALARS = {"boolean": bool, "integer": int, "number": float}


@dataclass(eq=False)
class _Caller:
    context: ToolContext
    questions: set["asyncio.Task[types.ElicitResult]"] = field(default_factory=set)


_current: ContextVar[_Caller | None] = ContextVar("caller", default=None)


class Callers:
    """The calls in flight on one connection, any of which may be why the server asks."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._calling: list[_Caller] = []

    @contextmanager
    def calling(self, context: ToolContext) -> Iterator[None]:
        self._calling.append(caller := _Caller(context))
        token = _current.set(caller)
        try:
            yield
        finally:
            _current.reset(token)
            self._calling.remove(caller)
            for question in caller.questions:
                question.cancel()

    async def elicit(self, context: Any, params: Any) -> types.ElicitResult:
        # Older protocols do not say which call a question belongs to. Then it goes to the newest
        # that has none open, which is in the same tree and so reaches the same person.
        if (caller := _current.get()) not in self._calling:
            caller = min(reversed(self._calling), key=lambda c: len(c.questions), default=None)
        if not caller:
            return types.ElicitResult(action="cancel")
        caller.questions.add(question := asyncio.create_task(self._ask(caller.context, params)))
        try:
            await asyncio.wait([question])
        finally:
            caller.questions.discard(question)
            question.cancel()
        return types.ElicitResult(action="cancel") if question.cancelled() else question.result()

    async def _ask(self, ctx: ToolContext, params: Any) -> types.ElicitResult:
        prompt = ctx.turn.plan.pool.redact(
            f'The MCP server "{self._server}" asks: {params.message}'
        )
        if isinstance(params, types.ElicitRequestURLParams):
            request = Interaction("approval", f"{prompt} Open {params.url}", self._server, {})
            return types.ElicitResult(
                action="accept" if (await ctx.ask(request)).approved else "decline"
            )
        schema, complaint = params.requested_schema, ""
        fields, required = schema.get("properties", {}), schema.get("required", ())
        questions = tuple(_question(name, each, name in required) for name, each in fields.items())
        for _ in range(ATTEMPTS):
            answer = await ctx.ask(Interaction("form", prompt + complaint, questions=questions))
            if not answer.approved:
                return types.ElicitResult(action="decline")
            try:
                return types.ElicitResult(action="accept", content=_typed(answer.values, fields))
            except ValueError as error:
                complaint = f"\n{error}"
        return types.ElicitResult(action="cancel")


def _question(name: str, schema: dict[str, Any], required: bool) -> Question:
    label = ": ".join(filter(None, (schema.get("title"), schema.get("description")))) or name
    required = required and schema.get("default") is None
    if schema.get("type") == "boolean":
        return Question(name, label, "select", ("true", "false"), required)
    many = schema.get("type") == "array"
    choices = schema.get("items", {}) if many else schema
    titled = choices.get("oneOf") or choices.get("anyOf") or ()
    options = choices.get("enum") or [each["const"] for each in titled if "const" in each]
    if not options:
        return Question(name, label, required=required)
    return Question(
        name, label, "multiselect" if many else "select", tuple(map(str, options)), required
    )


def _typed(values: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """A form's answers are text, and the server wants them as its schema says."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    content = {n: each["default"] for n, each in fields.items() if each.get("default") is not None}
    for name, value in values.items():
        kind = str(fields[name].get("type"))
        try:
            content[name] = (
                TypeAdapter(_SCALARS[kind]).validate_python(value) if kind in _SCALARS else value
            )
        except ValueError:
            raise ValueError(f'"{name}" takes a value of the type {kind}.') from None
        for fault in Draft202012Validator(fields[name], registry=Registry()).iter_errors(
            content[name]
        ):
            raise ValueError(f'"{name}": {fault.message}.')
    return content
