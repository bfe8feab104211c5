"""What happens in a session. Events are stored once, in order, and never change."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

OutcomeKind = Literal[
    "result",
    "failed",
    "api-error",
    "failed-unreturned",
    "abandoned",
    "hangup",
    "adopted",
    "limit-reached",
    "pending",
]


class Value(Struct, omit_defaults=True):
    def to_data(self) -> dict[str, Any]:
        """Plain JSON values, with every field present."""
        return {name: _plain(getattr(self, name)) for name in self.__struct_fields__}


def _plain(value: Any) -> Any:
    if isinstance(value, Value):
        return value.to_data()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class Usage(Value, omit_defaults=False):
    """`input_tokens` includes the cached ones. `usd` is None when no price is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    requests: int = 0
    usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        priced = self.usd is not None or other.usd is not None
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.requests + other.requests,
            (self.usd or 0) + (other.usd or 0) if priced else None,
        )


class Outcome(Value):
    """How a turn ended. Unless it is a result, `error` is the cause and `output` partial work."""

    kind: OutcomeKind
    output: str = ""
    error: str | None = None
    then: Literal["finish", "await"] | None = None
    """An explicit return: `finish` stops live work, and `await` leaves it running."""
    until_group: str | None = None
    """With `await`: wake the session once, when every job of this group has ended."""
    barrier_seconds: float | None = None
    stopped: tuple[str, ...] = ()
    """The children that were still live, and ended with this turn."""
    changes: str = ""
    """The branch and diff of its worktree, when `output` is typed and so cannot hold them."""


class Call(Value):
    """A tool call. `arguments` is always a JSON object; `fault` says why it must not run."""

    id: str
    name: str
    arguments: str = "{}"
    provider_id: str | None = None
    fault: str | None = None


class Question(Value):
    id: str
    label: str
    type: Literal["text", "select", "multiselect"] = "text"
    options: tuple[str, ...] = ()
    required: bool = True


class Interaction(Value):
    """An approval or a form that waits for a person. `path` names the agents from the root."""

    kind: Literal["approval", "form"]
    prompt: str = ""
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    questions: tuple[Question, ...] = ()
    call_id: str | None = None
    id: str = ""
    session_id: str = ""
    root_id: str = ""
    path: tuple[str, ...] = ()
    created: float = 0
    deadline: float | None = None


class Answer(Value):
    approved: bool
    """For a form, whether it was answered at all."""
    comment: str = ""
    values: dict[str, str | list[str]] = {}
    by: str = ""


class Event(Value, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def to_data(self) -> dict[str, Any]:
        return {"type": self.type, **super().to_data()}


class TurnQueued(Event, tag="turn_queued"):
    """The turn waits for an earlier one, or for room under its parent's fan-out."""


class TurnStarted(Event, tag="turn_started"):
    pass


class TurnEnded(Event, tag="turn_ended"):
    outcome: Outcome


class Waiting(Event, tag="waiting"):
    """The turn began or ceased to wait for children or people, with nothing else to do."""

    waiting: bool


class Closed(Event, tag="closed"):
    pass


class Message(Event, tag="message"):
    """Input to the session. An image is a URL, often a data URL."""

    text: str
    images: tuple[str, ...] = ()
    source: Literal["user", "parent", "child", "room", "runtime"] = "user"
    sender: str | None = None


class Reply(Event, tag="reply"):
    """One whole model reply. `opaque` goes back unchanged, and only to `origin`."""

    id: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    opaque: Any = None
    origin: str = ""
    model: str = ""
    usage: Usage | None = None
    seconds: float = 0
    truncated: bool = False


class ToolStarted(Event, tag="tool_started"):
    call_id: str
    tool: str


class ToolResult(Event, tag="tool_result"):
    call_id: str
    tool: str
    text: str
    images: tuple[str, ...] = ()
    error: bool = False
    seconds: float = 0
    data: Any = None
    """For clients and for the tool's own later calls. The model does not see it."""
    ends: Outcome | None = None
    """The tool returned this on the session's behalf."""


class Compacted(Event, tag="compacted"):
    """From here on, the model sees `summary` and the last `kept` items of the earlier history."""

    summary: str
    kept: int
    usage: Usage | None = None
    seconds: float = 0


class Charged(Event, tag="charged"):
    """Usage that belongs to no stored reply, such as what a coding agent reports."""

    usage: Usage


class Mail(Event, tag="mail"):
    """Something was put in the inbox, or the last live child ended."""


class Asked(Event, tag="asked"):
    interaction: Interaction


class Answered(Event, tag="answered"):
    interaction_id: str
    answer: Answer


class Handoff(Event, tag="handoff"):
    source: str | None
    target: str
    payload: str
    key: str = ""


class Note(Event, tag="note"):
    """An engine's own checkpoint, such as a workflow's step or a program's conversation id."""

    kind: str
    data: Any = None


class Log(Event, tag="log"):
    level: Literal["debug", "info", "warning", "error"]
    text: str


class Delta(Event, tag="delta"):
    """Part of the reply `reply_id` as it arrives. Never stored. `reset` withdraws the reply."""

    reply_id: str
    text: str = ""
    kind: Literal["text", "reasoning", "reset"] = "text"
    offset: int = 0


class Requested(Event, tag="requested"):
    """A model request is about to be sent. Only observers see it."""

    reply_id: str
    model: str


Item = Message | Reply | ToolResult
"""What a model is shown."""

StoredEvent = (
    TurnQueued
    | TurnStarted
    | TurnEnded
    | Waiting
    | Closed
    | Message
    | Reply
    | ToolStarted
    | ToolResult
    | Compacted
    | Charged
    | Mail
    | Asked
    | Answered
    | Handoff
    | Note
    | Log
)


class Entry(Struct):
    """An event in its place. `seq` rises in commit order within a tree, and is 0 for a delta."""

    seq: int
    session_id: str
    turn: int
    time: float
    event: Event


_encode = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder(StoredEvent).decode


def to_json(value: Any) -> str:
    return _encode(value).decode()


def storable(text: str) -> str:
    """Replace lone surrogates, as in undecodable file names, which JSON cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
