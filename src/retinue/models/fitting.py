"""Fitting a request to one model, and fitting it again when a rejection names a part of ours."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from retinue.core.attachments import content_hash
from retinue.core.events import Item
from retinue.models.caching import CachePlan, plan_cache
from retinue.models.connection import Connection
from retinue.models.protocol import FittedTool, ModelError, Prompt, Request
from retinue.models.schemas import OutputFormat, output_format, tool_schema

_ABOUT_OUTPUT = re.compile(
    r"response_?format|text\.?format|json.?schema|output_?config(?!\.effort)|response.?mime"
    r"|structured.output|output.format|grammar|schema is too complex",
    re.IGNORECASE,
)
_ABOUT_SIGNATURES = re.compile(
    r"invalid .?signature|thought.signature|encrypted content.* (verified|decrypted)", re.IGNORECASE
)


class Fitting:
    def __init__(
        self,
        request: Request,
        items: Sequence[Item],
        connection: Connection,
        codec: Any,
        refused: set[str],
    ) -> None:
        self.request, self._items, self._connection = request, items, connection
        self._codec, self._refused = codec, refused
        self._optional: list[str] = []
        """The optional fields in the last payload."""
        self._without_thinking = False
        self.output: OutputFormat | None = None
        self.bound_to = ""
        self.cache = self._cache_plan()
        self.release_siblings: Callable[[bool], object] = bool
        """Lets the requests go that wait for this one, and says whether its response began."""
        self.left_out: tuple[str, ...] = ()
        """What the last payload lacked: optional fields, and the thinking of replies, by id."""

    def payload(self) -> bytes:
        request, connection = self.request, self._connection
        tools = [
            FittedTool(t.name, t.description, tool_schema(t.parameters)) for t in request.tools
        ]
        bindings = request.prefix.bindings
        items = bindings.without_refused(self._items)
        if connection.family.binds_thinking:
            opening = msgspec.json.encode([connection.origin, request.system, tools])
            items = bindings.sendable(opening, items)
            self.bound_to = bindings.digest
        prompt = Prompt(
            request.system,
            items,
            tools,
            request.settings,
            request.tool_choice(),
            None,
            request.search,
            request.prefix,
            self.cache,
            caches_history=True,
            varying=request.varying,
        )
        if prompt.forces_call and not connection.family.forced_calls:
            raise ModelError("this model cannot be made to call a tool. Remove tool_choice.")
        self.output = prompt.output = None if prompt.forces_call else self._output()
        body: dict[str, Any] = self._codec.encode(prompt, connection)
        self._optional, self.left_out = [], (*self._refused, *bindings.refused)
        for field in self._codec.OPTIONAL:
            *above, last = field.split(".")
            holder = body
            for name in above:
                holder = holder.get(name, {})
            if field in self._refused:
                holder.pop(last, None)
            elif last in holder:
                self._optional.append(field)
        return msgspec.json.encode(body | request.settings.extra_body)

    def leave_out(self, rejection: str) -> bool:
        """Returns whether the next payload lacks something that the rejection names."""
        for field in self._optional:
            if re.search(self._codec.OPTIONAL[field], rejection, re.IGNORECASE):
                self._refused.add(field)
                return True
        if self.output and _ABOUT_OUTPUT.search(rejection):
            self._refused.add(self._output_key())
            return True
        if not self._without_thinking and _ABOUT_SIGNATURES.search(rejection):
            self._without_thinking = True
            return self.request.prefix.bindings.refuse(self._items)
        return False

    def _cache_plan(self) -> CachePlan:
        """A model on the user's own machine costs nothing, so nothing waits for its cache."""
        request, connection = self.request, self._connection
        if not (connection.definition.cache_control and connection.provider.price_list):
            return CachePlan()
        plans = request.prefix.cache_plans
        key = (connection.name, request.system, *(tool.name for tool in request.tools))
        if key not in plans:
            tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
            opening = (connection.name, request.system, tools)
            plans[key] = plan_cache(opening, self._items, connection.family.cache_minimum)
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
