"""Noting what each request held, so that it can be shown or reused without a copy being stored.

A request is its prompt, which is stored once, and the history. Where it held something other than
the history, only the difference is stored. `sent_requests` puts them together again.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import content_hash
from retinue.core.events import (
    Aside,
    Charged,
    Delta,
    Edited,
    Failure,
    Item,
    Reply,
    Span,
    ToolResult,
)
from retinue.core.prompts import ModelSpec, StoredPrompt, ToolSpec
from retinue.core.values import storable, to_json
from retinue.engines.loop.fallbacks import Fallbacks
from retinue.engines.loop.history import History
from retinue.engines.loop.opening import HashedPrompt, Opening
from retinue.host.turn import Turn
from retinue.journal.secrets import seal
from retinue.models.protocol import ContextOverflow, ModelError, Rejected, Request, new_reply_id

_FAILURES: dict[Failure, type[Exception]] = {
    "overflow": ContextOverflow,
    "rejected": Rejected,
    "timeout": TimeoutError,
    "error": ModelError,
}


class _Exchange(msgspec.Struct):
    items: Sequence[Item]
    reply: Reply
    """A copy, as the model gave it."""


class RequestLog:
    """Each reply that `reply` gives must then be passed to `answered` or to `put_aside`."""

    def __init__(
        self,
        turn: Turn,
        history: History,
        models: Fallbacks,
        specs: Sequence[ModelSpec],
        opening: Opening,
    ) -> None:
        self._turn, self._history, self._models = turn, history, models
        self._specs, self._opening, self._window = tuple(specs), opening, turn.window
        self._latest: HashedPrompt | None = None
        self._open: list[_Exchange] = []
        self._previous: Sequence[Item] = ()

    async def reply(self, request: Request) -> Reply:
        items, hashed, reuse = request.items, self._prompt_of(request), self._turn.reuse
        hash = hashed.hash
        earlier = await reuse.reply(hash, hashed.prompt, items) if reuse else None
        if isinstance(earlier, Aside):
            earlier.reply.prompt = hash
            self._record_aside(items, earlier)
            if earlier.reply.usage:
                self._turn.record(Charged.for_reply(earlier.reply))
            raise _FAILURES[earlier.failure or "error"](earlier.error)
        if earlier and earlier.text and request.emit:
            request.emit(Delta(earlier.id, earlier.text))
        try:
            reply = earlier or await self._models.reply(request)
        except (ModelError, TimeoutError) as error:
            unanswered = Reply(new_reply_id(), model=self._models.model.name, prompt=hash)
            cause = self._turn.plan.redact(storable(str(error)))
            self._record_aside(items, Aside(unanswered, _failure_of(error), cause))
            raise
        reply.prompt = hash
        self._open.append(_Exchange(items, replace(reply)))
        return reply

    def answered(self, reply: Reply) -> None:
        """Call it just before the reply is added to the history."""
        if exchange := self._close(reply):
            self._note_items(exchange.items, reply)
        else:
            reply.prompt, reply.history = "", self._history.digest()

    def put_aside(self, reply: Reply | None = None) -> None:
        """For a reply that does not join the history, or with none, for all that are left."""
        if exchange := self._close(reply):
            self._record_aside(exchange.items, Aside(replace(exchange.reply, opaque=None)))
        if reply and reply.usage:
            self._turn.record(Charged.for_reply(reply))

    def _close(self, used: Reply | None) -> _Exchange | None:
        """The exchange that gave this very reply. Any other was changed or dropped on its way,
        perhaps because it must not be seen."""
        found = None
        for exchange in self._open:
            given = exchange.reply
            is_its_source = used is not None and used.id == given.id
            if used and is_its_source and (used.text, used.calls) == (given.text, given.calls):
                found = exchange
                continue
            shown = replace(given, text="", calls=(), reasoning="", opaque=None)
            self._record_aside(exchange.items, Aside(shown, sealed=seal(to_json(given))))
            if given.usage and not (used and is_its_source and used.usage):
                self._turn.record(Charged.for_reply(given))
        self._open.clear()
        return found

    def _record_aside(self, items: Sequence[Item], aside: Aside) -> None:
        self._note_items(items, aside.reply)
        self._turn.record(aside)

    def _note_items(self, items: Sequence[Item], reply: Reply) -> None:
        reply.history = self._history.digest()
        history = [*self._opening.preset, *self._history.items()]
        if items != history:
            self._turn.record(Edited(reply.id, _edits(items, history, self._previous)))
        self._previous = items

    def _prompt_of(self, request: Request) -> HashedPrompt:
        """It is the same for most requests of a turn, and for most turns of an agent."""
        forces_call = request.first_step and request.settings.tool_choice is not None
        parts = (
            request.system,
            [(tool.name, tool.description, tool.parameters) for tool in request.tools],
            (request.settings, request.output_schema, request.may_call, forces_call),
            (self._specs, self._window, request.varying),
        )
        if self._latest and self._latest.parts == parts:
            return self._latest
        found = self._opening.usual_prompt
        if not found or found.parts != parts:
            prompt = StoredPrompt(
                self._specs,
                request.system,
                self._opening.preset,
                tuple(map(_spec_of, request.tools)),
                request.settings.to_data(),
                request.output_schema,
                request.may_call,
                forces_call,
                self._window,
                request.varying,
            )
            content = msgspec.json.encode(prompt)
            found = HashedPrompt(parts, prompt, content, content_hash(content))
            if not request.varying and not self._turn.scope.middleware:
                self._opening.usual_prompt = found
        self._turn.keep_prompt(found.hash, found.content)
        self._latest = found
        return found


def _failure_of(error: Exception) -> Failure:
    return next(name for name, kind in _FAILURES.items() if isinstance(error, kind))


def _spec_of(tool: Any) -> ToolSpec:
    spec = ToolSpec(tool.name, tool.description, tool.parameters)
    if (origin := getattr(tool, "origin", "")).startswith("mcp "):
        spec.server, spec.instructions = origin.split()[1], tool.instructions
    return spec


def _edits(
    items: Sequence[Item], history: Sequence[Item], previous: Sequence[Item]
) -> tuple[Span | Item, ...]:
    """Slices of the two lists where they have the items, and the items themselves elsewhere."""
    sources = {False: history, True: previous}
    places = {
        _label(item): (is_previous, place)
        for is_previous, source in sources.items()
        for place, item in reversed(list(enumerate(source)))
    }
    edits: list[Span | Item] = []
    for item in items:
        last = edits[-1] if edits else None
        if isinstance(last, Span) and item in sources[last.previous][last.end : last.end + 1]:
            last.end += 1
        elif (found := places.get(_label(item))) and sources[found[0]][found[1]] == item:
            edits.append(Span(found[1], found[1] + 1, found[0]))
        else:
            edits.append(item)
    return tuple(edits)


def _label(item: Item) -> tuple[str, str]:
    if isinstance(item, Reply):
        return item.id, item.text
    return item.call_id if isinstance(item, ToolResult) else "", item.text
