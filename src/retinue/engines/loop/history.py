"""A session's events as the model sees them: in a valid order, with oversized results capped."""

from typing import TypeVar

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import Attachment, content_hash
from retinue.core.events import (
    Call,
    Compacted,
    Event,
    Handoff,
    Item,
    Message,
    Reply,
    SetAside,
    ToolResult,
    ToolStarted,
    TurnStarted,
    Withdrawn,
)
from retinue.core.outcomes import Outcome
from retinue.host.turn import Turn
from retinue.models.prefix import Prefix
from retinue.tools import paging
from retinue.tools.tool import valid_name

Capped = TypeVar("Capped", Message, ToolResult)


class History:
    """Follows a list of events that grows. Only an event that says so changes what it has shown."""

    def __init__(self, events: list[Event], window: int | None) -> None:
        self._events, self._seen, self._room = events, 0, paging.batch_bytes(window)
        self._items: list[Item] = []
        self._calls: tuple[Call, ...] = ()
        self._results: dict[str, ToolResult] = {}
        self._answer: Outcome | None = None
        self._estimated = self._reported = 0
        self._digested = ""
        self._undigested: list[Item] = []
        self.has_attachments = False
        self.begun: set[str] = set()
        self.was_cut = False
        self.steps = self.steps_at_handoff = self.reminders = 0
        self.closing: str | None = None
        """The limit that the model was told to wrap up for, in this turn."""

    def following(self, events: list[Event]) -> "History":
        """A copy that goes on with a list that begins with all the events that this has seen."""
        copy = History.__new__(History)
        for name, value in vars(self).items():
            is_changed_in_place = isinstance(value, list | dict | set) and name != "_events"
            setattr(copy, name, value.copy() if is_changed_in_place else value)
        copy._events = events
        return copy

    def items(self) -> list[Item]:
        self._catch_up()
        return self._items

    def open_calls(self) -> list[Call]:
        self._catch_up()
        return [call for call in self._calls if call.id not in self._results]

    def answer(self) -> Outcome | None:
        """What the model last answered or returned, if nothing has been said to it since."""
        self._catch_up()
        return self._answer

    def tokens(self, overhead: int) -> int:
        """About how large the next request is: the provider's count, unless ours is higher."""
        self._catch_up()
        return max(self._estimated + overhead, self._reported)

    def digest(self) -> str:
        """Of what the items say, apart from ids and times. It extends the last request's."""
        self._catch_up()
        said = msgspec.json.encode([self._digested, *map(_meaning, self._undigested)])
        return content_hash(said)[:24]

    def _catch_up(self) -> None:
        if self._seen == len(self._events):
            return
        new, self._seen = self._events[self._seen :], len(self._events)
        reports: list[Message] = []
        for event in new:
            if type(event) is Message and event.source == "child":
                reports.append(event)
                continue
            if reports:
                self._show_reports(reports)
            self._add(event)
        if reports:
            self._show_reports(reports)

    def _show_reports(self, reports: list[Message]) -> None:
        """Those that arrive together are capped together."""
        self._show(*self._capped(reports))
        self._answer = None
        reports.clear()

    def _add_reply(self, reply: Reply) -> None:
        if reply.history:
            self._digested, self._undigested = reply.history, []
        self._show(reply)
        self._calls, self._results, self.begun = reply.calls, {}, set()
        self._answer = None if reply.calls or reply.paused else answer_in(reply)
        self._reported = reply.context_tokens or (reply.usage.tokens if reply.usage else 0)
        self.steps += 1

    def _add_result(self, result: ToolResult) -> None:
        """A step's results are shown together, in the order of its calls."""
        self._results[result.call_id] = result
        if len(self._results) == len(self._calls):
            self._answer = None
            for each in self._capped([self._results[call.id] for call in self._calls]):
                self._show(paging.labelled(each))
                self._answer = self._answer or each.ends

    def _add(self, event: Event) -> None:
        if type(event) is Reply:
            self._add_reply(event)
        elif type(event) is ToolStarted:
            self.begun.add(event.call_id)
        elif type(event) is ToolResult:
            self._add_result(event)
        else:
            self._add_other(event)

    def _add_other(self, event: Event) -> None:
        match event:
            case Message():
                self._show(event)
                self._answer = None
                if event.source == "runtime" and event.sender == "reminder":
                    self.reminders += 1
                self.closing = event.limit or self.closing
            case Compacted():
                kept = self._items[max(0, len(self._items) - event.kept) :]
                self._digested, self._undigested = "", []
                self.was_cut = self.was_cut or event.was_cut
                self._items, self._estimated, self._reported = [], 0, 0
                self._show(Message(event.summary, source="runtime"), *event.task, *kept)
            case SetAside():
                self._show_only(without(self._items, event))
            case Withdrawn():
                self._show_only(self._items[:-1])
            case Handoff():
                self.steps_at_handoff = self.steps
            case TurnStarted():
                self.steps_at_handoff = 0
                self.steps, self.reminders, self.closing, self._answer = 0, 0, None, None

    def _show_only(self, items: list[Item]) -> None:
        self._digested, self._undigested = "", []
        self._items, self._estimated, self._reported = [], 0, 0
        self._show(*items)

    def _show(self, *items: Item) -> None:
        self._items += items
        self._undigested += items
        for item in items:
            tokens = tokens_of(item)
            self._estimated += tokens
            self._reported += tokens
            if getattr(item, "attachments", ()):
                self.has_attachments = True

    def _capped(self, batch: list[Capped]) -> list[Capped]:
        sizes = [paging.size(item.text) for item in batch]
        if sum(sizes) <= min(paging.MAX_RESULT_BYTES, self._room):
            return batch
        share = min(paging.MAX_RESULT_BYTES, paging.fair_share(sizes, self._room))
        return [
            i if size <= share else self._cut(i, share)
            for i, size in zip(batch, sizes, strict=True)
        ]

    def _cut(self, item: Capped, share: int) -> Capped:
        self.was_cut = True
        shown = paging.head(item.text, share)
        note = f'read_result(id="{paging.reference(item)}", offset={len(shown)})'
        place = f"{len(shown)} of {paging.length(item)} characters"
        return replace(item, text=f"{shown}\n[Cut at {place}. For more: {note}]")


def resumed(turn: Turn, window: int | None) -> tuple[History, Prefix]:
    """A turn's history and its encoding, which go on from the last turn's if that is at hand."""
    past, spec = turn.past, turn.row.spec
    if turn.row.number == 1:
        return History(turn.events, window), Prefix()
    key = (spec.own, spec.saved, spec.scope.model, window)
    earlier, prefix = past.built.get(key) or (History([], window), Prefix())
    stored = earlier.following(past.events)
    stored.items()
    past.built = {key: (stored, prefix)}
    return stored.following(turn.events), prefix


def attachments_of(item: Item) -> tuple[Attachment, ...]:
    return () if isinstance(item, Reply) else item.attachments


def without(items: list[Item], left_out: SetAside) -> list[Item]:
    items = list(items)
    for back in left_out.attachments_of:
        item = items[-back]
        text = f"{item.text}\n[What was attached here is not shown: {left_out.reason}]"
        items[-back] = replace(item, text=text.lstrip(), attachments=())
    for back in left_out.whole:
        item, note = items[-back], f"[This is not shown: {left_out.reason}]"
        if isinstance(item, Reply):
            calls = tuple(Call(call.id, valid_name(call.name)) for call in item.calls)
            items[-back] = Reply(item.id, note, calls)
        else:
            items[-back] = replace(item, text=note, attachments=())
    return items


def _meaning(item: Item) -> tuple[object, ...]:
    if isinstance(item, Reply):
        return "reply", item.text, [(call.name, call.arguments) for call in item.calls]
    if isinstance(item, ToolResult):
        return "result", item.text, item.attachments, item.error
    return "message", item.text, item.attachments


def tokens_of(item: Item) -> int:
    size = paging.size(item.text) + 16
    if isinstance(item, Reply):
        for call in item.calls:
            size += len(call.arguments) + len(call.name) + 40
        return size // 4
    return size // 4 + (sum(each.tokens for each in item.attachments) if item.attachments else 0)


def answer_in(reply: Reply) -> Outcome:
    if reply.truncated:
        cause = "the model's output limit cut its answer off. Raise max_tokens in model_settings."
        return Outcome("limit-reached", reply.text, cause)
    return Outcome("result", reply.text)
