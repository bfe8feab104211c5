"""Fitting a request to one model, and fitting it again when a rejection names a part of ours."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from retinue.core.attachments import content_hash
from retinue.core.events import Item
from retinue.definitions.models import ModelSettings
from retinue.models.caching import CachePlan, plan_cache
from retinue.models.claude import ANSWER_TOKENS
from retinue.models.connection import Connection
from retinue.models.families import Family, budget_for
from retinue.models.protocol import Fitted, FittedTool, ModelError, Prompt, Request
from retinue.models.schemas import OutputFormat, output_format, tool_schema

_NAME = attrgetter("name")
_ABOUT_OUTPUT = (
    r"(?i)response_?format|text\.?format|json.?schema|output_?config(?!\.effort)|response.?mime"
    r"|structured.output|output.format|grammar|schema is too complex"
)
_ABOUT_SIGNATURES = (
    r"(?i)invalid .?signature|thought.signature|encrypted content.* (verified|decrypted)"
)
_ABOUT_LIMIT = r"(?i)max_?(output_?|completion_?)?tokens|in the completion"


def output_allowance(settings: ModelSettings, usual: ModelSettings) -> int:
    """How much output a request reserves. `settings` go over the model's `usual` ones."""
    if chosen := settings.max_tokens or usual.max_tokens:
        return chosen
    effort = settings.reasoning_effort or usual.reasoning_effort
    thinking = settings.thinking_tokens or usual.thinking_tokens
    return ANSWER_TOKENS + (thinking or (budget_for(effort) if effort else 0))


def writes_freely(family: Family, settings: ModelSettings) -> bool:
    """Whether it thinks without being asked to, and is sent no limit on its output."""
    thinks = family.maker in ("openai", "google") and family.thinking != "none"
    return thinks and not settings.max_tokens


def _output_limit(request: Request, family: Family) -> int:
    """The room that the budgets leave, where the model might otherwise write more."""
    room, settings = request.output_limit, request.settings
    if not room or (family.max_output and room >= family.max_output):
        return 0
    is_tight = writes_freely(family, settings) or room < output_allowance(settings, settings)
    return room if is_tight else 0


@cache
def _optional_fields(codec: Any) -> list[tuple[str, list[str], str]]:
    """Each one's dotted name, the objects that it lies in, and its own name."""
    paths = {field: field.split(".") for field in codec.OPTIONAL}
    return [(field, path[:-1], path[-1]) for field, path in paths.items()]


class Fitting:
    def __init__(
        self,
        request: Request,
        items: Sequence[Item],
        connection: Connection,
        codec: Any,
        refused: set[str],
        is_batched: bool,
    ) -> None:
        self.request, self._items, self._connection = request, items, connection
        self._codec, self._refused, self._is_batched = codec, refused, is_batched
        self._optional: list[str] = []
        """The optional fields in the last payload."""
        self._without_thinking = False
        self.output: OutputFormat | None = None
        self._limit = _output_limit(request, connection.family)
        self.fitted = Fitted()
        """Of the last payload."""
        self.cache = self._cache_plan()
        self.release_siblings: Callable[[bool], object] = bool
        """Lets the requests go that wait for this one, and says whether its response began."""

    def payload(self) -> bytes:
        request, connection = self.request, self._connection
        tools = [
            FittedTool(t.name, t.description, tool_schema(t.parameters)) for t in request.tools
        ]
        bindings = request.prefix.bindings
        items = bindings.without_refused(self._items)
        settings, bound_to = request.settings, ""
        if self._limit:
            settings = settings.model_copy(update={"max_tokens": self._limit})
        if connection.family.binds_thinking:
            opening = msgspec.json.encode([connection.origin, request.system, tools])
            items = bindings.sendable(opening, items)
            bound_to = bindings.digest
        prompt = Prompt(
            request.system,
            items,
            tools,
            settings,
            request.tool_choice(),
            None,
            request.search,
            request.prefix,
            self.cache,
            caches_history=not self._is_batched or settings.cache_life == "long",
            varying=request.varying,
        )
        forces_call = prompt.forces_call
        if forces_call and not connection.family.forced_calls:
            raise ModelError("this model cannot be made to call a tool. Remove tool_choice.")
        self.output = prompt.output = None if forces_call else self._output()
        body: dict[str, Any] = self._codec.encode(prompt, connection)
        if self._is_batched:
            body = {name: v for name, v in body.items() if name not in ("stream", "stream_options")}
        self._optional, left_out = [], (*self._refused, *bindings.refused)
        self.fitted = Fitted(
            bound_to, left_out, self._limit, bool(self.output and self.output.wrapped)
        )
        for field, above, last in _optional_fields(self._codec):
            holder = body
            for name in above:
                holder = holder.get(name, {})
            if field in self._refused:
                holder.pop(last, None)
            elif last in holder:
                self._optional.append(field)
        body |= request.settings.extra_body
        return msgspec.json.encode(body)

    def leave_out(self, rejection: str) -> bool:
        """Returns whether the next payload lacks something that the rejection names."""
        for field in self._optional:
            if re.search(self._codec.OPTIONAL[field], rejection, re.IGNORECASE):
                self._refused.add(field)
                return True
        if self.output and re.search(_ABOUT_OUTPUT, rejection):
            self._refused.add(self._output_key())
            return True
        if not self._without_thinking and re.search(_ABOUT_SIGNATURES, rejection):
            self._without_thinking = True
            return self.request.prefix.bindings.refuse(self._items)
        return False

    def drop_limit(self, rejection: str) -> bool:
        """A budget's room may be more than the model can be asked for. Returns whether it was."""
        if (
            self._limit
            and not self.request.settings.max_tokens
            and re.search(_ABOUT_LIMIT, rejection)
        ):
            self._limit = 0
            return True
        return False

    def _cache_plan(self) -> CachePlan:
        """A model on the user's own machine costs nothing, so nothing waits for its cache."""
        request, connection = self.request, self._connection
        if not (connection.definition.cache_control and connection.provider.price_list):
            return CachePlan()
        plans = request.prefix.cache_plans
        key = (connection.name, request.system, *map(_NAME, request.tools))
        if key not in plans:
            tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
            opening = (connection.name, request.system.removesuffix(request.varying), tools)
            plans[key] = plan_cache(
                opening, request.varying, self._items, connection.family.cache_minimum
            )
        return plans[key]

    def _output(self) -> OutputFormat | None:
        schema, family = self.request.output_schema, self._connection.family
        if not schema or self._output_key() in self._refused:
            return None
        support = (family.native_output, self._connection.provider.native_output)
        if "never" in support or (self.request.tools and "without-tools" in support):
            return None
        return output_format(
            schema, all_required=self._connection.provider.format in ("chat", "responses")
        )

    def _output_key(self) -> str:
        """A provider may refuse one schema, or one beside tools, and take another."""
        return content_hash(
            msgspec.json.encode([self.request.output_schema, bool(self.request.tools)])
        )
