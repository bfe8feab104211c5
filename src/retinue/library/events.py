"""What a stream gives: a class for each event that an application usually shows."""

import re
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import msgspec
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from retinue.core import events
from retinue.core.interactions import Interaction
from retinue.core.results import RunResult
from retinue.core.views import EventView
from retinue.engines.final_value import final_text

Output = TypeVar("Output", default=Any, covariant=True)

_OPEN_FENCE = re.compile(r"\A```[\w+-]*\s*")
_GROWTH = 1.02
"""A partial answer is parsed again when it has grown by this much, which keeps the work linear."""


@dataclass
class RunEvent:
    """Something that happened in a tree. `event` is the record that it comes from."""

    type: str
    session_id: str
    agent: str
    depth: int
    seq: int = 0
    event: events.Event | None = None
    result: RunResult | None = None

    @property
    def text(self) -> str:
        """Of a delta of the answer, a message, a reply or a tool result."""
        if isinstance(self.event, events.Delta) and self.event.kind != "text":
            return ""
        return getattr(self.event, "text", "")


class TextDelta(RunEvent):
    """More `text` of the reply that a model is writing."""

    event: events.Delta


class TextWithdrawn(RunEvent):
    """The deltas of that reply no longer count: its request failed, or middleware changed it."""

    event: events.Delta


@dataclass(kw_only=True)
class ToolCalled(RunEvent):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    """As the model gave them. Empty if the stream began after its reply."""


@dataclass(kw_only=True)
class ToolReturned(RunEvent):
    """Its `text` is what the model is told."""

    call_id: str
    tool: str
    error: bool


@dataclass(kw_only=True)
class HandedOff(RunEvent):
    source: str | None
    target: str


@dataclass(kw_only=True)
class InputNeeded(RunEvent):
    interaction: Interaction


class OtherEvent(RunEvent):
    """Any other, such as the start of a turn. Its `type` says which."""


@dataclass(kw_only=True)
class PartialOutput(RunEvent, Generic[Output]):
    """The typed answer so far. Its last string or list may be unfinished."""

    output: Output


@dataclass(kw_only=True)
class Finished(RunEvent, Generic[Output]):
    """The last event of a stream."""

    result: RunResult[Output]

    @property
    def output(self) -> Output:
        return self.result.output


TreeEvent: TypeAlias = (
    TextDelta | TextWithdrawn | ToolCalled | ToolReturned | HandedOff | InputNeeded | OtherEvent
)
StreamEvent: TypeAlias = TreeEvent | PartialOutput[Output] | Finished[Output]


class EventReader:
    """Gives each event of one stream its class."""

    def __init__(self) -> None:
        self._open_calls: dict[str, str] = {}

    def read(self, view: EventView) -> TreeEvent:
        event = view.event
        place = (event.type, view.session_id, view.agent, view.depth, view.seq, event)
        match event:
            case events.Delta(kind="text"):
                return TextDelta(*place)
            case events.Delta(kind="reset"):
                return TextWithdrawn(*place)
            case events.Reply():
                self._open_calls |= {call.id: call.arguments for call in event.calls}
            case events.ToolStarted(id, tool):
                arguments = msgspec.json.decode(self._open_calls.get(id, "{}"))
                return ToolCalled(*place, call_id=id, tool=tool, arguments=arguments)
            case events.ToolResult(id, tool):
                self._open_calls.pop(id, None)
                return ToolReturned(*place, call_id=id, tool=tool, error=event.error)
            case events.Handoff(source, target):
                return HandedOff(*place, source=source, target=target)
            case events.Asked(interaction):
                return InputNeeded(*place, interaction=interaction)
        return OtherEvent(*place)


class WholeText:
    """Deltas are live only, so a reader can miss some. A reply's record makes up for those."""

    def __init__(self) -> None:
        self._shown: dict[str, list[str]] = {}

    def with_missed(self, event: TreeEvent) -> list[TreeEvent]:
        if isinstance(event, TextDelta):
            self._shown.setdefault(event.event.reply_id, []).append(event.text)
        elif isinstance(event, TextWithdrawn):
            self._shown.pop(event.event.reply_id, None)
        if not isinstance(reply := event.event, events.Reply):
            return [event]
        place = ("delta", event.session_id, event.agent, event.depth, 0)
        shown, missed = "".join(self._shown.pop(reply.id, ())), list[TreeEvent]()
        if not reply.text.startswith(shown):
            shown = ""
            missed.append(TextWithdrawn(*place, events.Delta(reply.id, kind="reset")))
        if rest := reply.text[len(shown) :]:
            missed.append(TextDelta(*place, events.Delta(reply.id, rest, offset=len(shown))))
        return [*missed, event]


class PartialReader:
    """Follows one session's deltas, and gives its answer whenever that is valid and has changed."""

    def __init__(self, type: TypeAdapter[Any]) -> None:
        self._type = type
        self._parts: list[str] = []
        self._parsed_size = 0
        self._latest: list[Any] = []

    def read(self, delta: TextDelta) -> PartialOutput | None:
        if not delta.event.offset:
            self._parts, self._parsed_size = [], 0
        self._parts.append(delta.text)
        size = delta.event.offset + len(delta.text)
        if size < self._parsed_size * _GROWTH:
            return None
        self._parsed_size = size
        text = _OPEN_FENCE.sub("", final_text("".join(self._parts)))
        try:
            output = self._type.validate_json(text, experimental_allow_partial="trailing-strings")
        except ValidationError:
            return None
        if self._latest == [output]:
            return None
        self._latest = [output]
        return PartialOutput("partial", delta.session_id, delta.agent, delta.depth, output=output)
