"""What happens in a session. Events are stored once, in order, and never change."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

from msgspec import Struct

from retinue.core.attachments import Attachment, LargeText
from retinue.core.interactions import Answer, Interaction
from retinue.core.outcomes import Outcome, OutcomeKind, Usage
from retinue.core.values import Value

Level = Literal["debug", "info", "warning", "error"]
Failure = Literal["overflow", "rejected", "timeout", "error"]


class Call(Value):
    """A tool call. `arguments` is always a JSON object; `fault` says why it must not run."""

    id: str
    name: str
    arguments: str = "{}"
    provider_id: str | None = None
    fault: str | None = None


class Event(Value, tag_field="type"):
    @property
    def type(self) -> str:
        return tag_of(type(self))


@cache
def tag_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


class TurnQueued(Event, tag="turn_queued"):
    """The turn waits for an earlier one, or for room under its parent's fan-out."""


class TurnStarted(Event, tag="turn_started"):
    pass


class TurnEnded(Event, tag="turn_ended"):
    outcome: Outcome


class Waiting(Event, tag="waiting"):
    """The turn began or ceased to wait for children or people, with nothing else to do."""

    waiting: bool


class Resumed(Event, tag="resumed"):
    """A process took up work that none had run from `since` on.

    It is of the whole tree, or job apart, unless a worker's loss held up this session `alone`.
    """

    since: float
    alone: bool = False


class Closed(Event, tag="closed"):
    pass


class Message(Event, tag="message"):
    """Input to the session."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    source: Literal["user", "parent", "child", "room", "runtime"] = "user"
    sender: str | None = None
    limit: str | None = None
    """Set when the model is told to wrap up: the limit that was reached."""
    shared: int = 0
    """How many characters at the start of the text its siblings are given too."""


class Saved(Value):
    """How many dollars less than at the list price a request cost."""

    cache: float = 0
    """It is negative when the request wrote more to the cache than it read."""
    batch: float = 0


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
    paused: bool = False
    """The provider broke off a long run of its hosted tools, and goes on if this is sent back."""
    prompt: str = ""
    """The hash under which all of the request but its history is kept. Empty if none was sent."""
    history: str = ""
    """A digest of the request's history, which shows whether that was rebuilt exactly."""
    bound_to: str = ""
    """For a model that signs it with its thinking: a digest of the request as it was sent."""
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    """Parts of the usage's input and output, where the provider says."""
    saved: Saved | None = None
    batched: bool = False
    output_limit: int = 0
    """The `max_tokens` that the request was sent with because a budget had room for no more."""
    complaint: str = ""
    """Of an answer that was judged before it was stored: why it was not accepted."""
    left_out: tuple[str, ...] = ()
    """What the request was sent without, since the provider had refused it."""
    reused: str = ""
    """If it was taken from an earlier tree, its session and place there."""
    context_tokens: int = 0
    """Of such a reply, which used none: how many tokens it and its request had."""


class ToolStarted(Event, tag="tool_started"):
    call_id: str
    tool: str


class ToolResult(Event, tag="tool_result"):
    call_id: str
    tool: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    error: bool = False
    seconds: float = 0
    data: Any = None
    """For clients and for the tool's own later calls. The model does not see it."""
    ends: Outcome | None = None
    """The tool returned this on the session's behalf."""
    whole: LargeText | None = None
    """Set when `text` is only the start of the result."""
    interrupted: bool = False
    """The turn ended before the call did, and `text` says so."""
    reused: bool = False
    """The tool did not run, since an earlier tree had this result."""
    sealed: str | None = None
    """If middleware changed the call or its result: each as the tool had it, encrypted."""
    label: str = ""
    """The id that the model is shown with it, by which it can attach it to a delegation."""
    complaint: str | None = None
    """Set if `ends` was judged before it was stored: why it was not accepted, or empty."""


class Aside(Event, tag="aside"):
    """A request whose reply is not in the history, such as one for a summary, or one that failed.

    What it cost is in a `Charged`.
    """

    reply: Reply
    failure: Failure | None = None
    error: str = ""
    sealed: str | None = None
    """The whole reply, encrypted, if middleware changed it or held it back."""


class Span(Value, tag_field="type", tag="span"):
    """A slice of the history, or else of the items of the session's previous request."""

    start: int
    end: int
    previous: bool = False


class Edited(Event, tag="edited"):
    """The request for this reply held these items, and not the history as it stands."""

    reply_id: str
    items: tuple[Span | Message | Reply | ToolResult, ...]


class Prompted(Event, tag="prompted"):
    """What an agent's prompt functions gave for this turn."""

    agent: str
    text: str


class Compacted(Event, tag="compacted"):
    """From here on, the model sees `summary` and the last `kept` items of the earlier history."""

    summary: str
    kept: int
    usage: Usage | None = None
    seconds: float = 0
    was_cut: bool = False
    """Whether some result had been cut short, so that the model can still page through it."""
    task: tuple[Message, ...] = ()
    """What the turn was told, which follows the summary word for word."""


class SetAside(Event, tag="set_aside"):
    """From here on, the model sees a note in place of some items, or of their attachments.

    Each item is counted back from the end of the history, where the last is 1.
    """

    reason: str
    attachments_of: tuple[int, ...] = ()
    whole: tuple[int, ...] = ()
    cause: str = ""
    """The provider's words, for people alone: they may quote the very text that it rejects."""

    @property
    def explained(self) -> str:
        return f"{self.reason} {self.cause}".strip()


class Withdrawn(Event, tag="withdrawn"):
    """A fork replaces the task that came just before, so the model does not see that."""


class Delayed(Event, tag="delayed"):
    """No model answers. The turn tries again at `until`, and gives up at any `deadline`."""

    reason: str
    until: float
    deadline: float | None = None


class Charged(Event, tag="charged"):
    """Usage that belongs to no stored reply, such as what a coding agent reports."""

    usage: Usage
    model: str = ""
    cache_write_tokens: int = 0
    saved: Saved | None = None
    batched: bool = False

    @classmethod
    def for_reply(cls, reply: Reply) -> "Charged":
        """For one that was paid for, and is not kept."""
        usage = reply.usage or Usage()
        return cls(usage, reply.model, reply.cache_write_tokens, reply.saved, reply.batched)


class Mail(Event, tag="mail"):
    """Something was put in the inbox, or the last live child ended."""


class Asked(Event, tag="asked"):
    interaction: Interaction


class Answered(Event, tag="answered"):
    interaction_id: str
    answer: Answer


class AnswerReused(Event, tag="answer_reused"):
    """What a person said in an earlier tree held here too. See `RecordedTurn.answers`."""

    call_id: str
    tool: str
    answer: Answer
    question: str = ""
    """Of a workflow's `confirm`, which has no call and no tool."""


class Handoff(Event, tag="handoff"):
    """An orchestration passes text to a member, or an agent passes its session to another."""

    source: str | None
    target: str
    payload: str
    key: str = ""


class Log(Event, tag="log"):
    level: Level
    text: str


class Printed(Event, tag="printed"):
    """What the turn's program wrote, to either stream."""

    text: str


class ProgramStarted(Event, tag="program_started"):
    pass


class Returned(Event, tag="returned"):
    """The turn's program ran `retinue session return`."""

    outcome: Outcome


class Collected(Event, tag="collected"):
    """The turn's program was given the outcomes of these turns."""

    turns: tuple[str, ...]


class Checkout(Value):
    """A branch that is checked out in `folder`. It starts at `base`, the commit `origin` was at."""

    origin: str
    git_folder: str
    base: str
    prefix: str
    folder: str
    branch: str
    into: str = ""
    """The branch that its work is meant for. Without one, that which `origin` is on."""
    copy: tuple[str, ...] = ()
    setup: str = ""
    """How a checkout of it is made ready to work in."""
    hooks: str = ""
    """The folder of the user's git hooks, which the session's own changes cannot replace."""
    left_out: str = ""
    """The uncommitted changes of `origin`, which it started without."""


class Merged(Event, tag="merged"):
    """The session's branch moved `into` from the commit `before` to `after`."""

    into: str
    before: str
    after: str


class WorkspaceChosen(Event, tag="workspace_chosen"):
    asked: tuple[str, str, str]
    """What the agent declared. When that changes, the session's next turn chooses again."""
    workspace: str
    git_folder: str = ""
    worktree: Checkout | None = None


TaskStatus = Literal["pending", "in_progress", "completed", "failed", "cancelled"]


class Task(Value):
    id: int
    title: str = ""
    description: str = ""
    status: TaskStatus = "pending"
    priority: str = "normal"
    parent_id: int | None = None
    depends_on: tuple[int, ...] = ()
    deleted: bool = False


class TaskChanged(Event, tag="task_changed"):
    """One entry of the session's task list, as a call left it."""

    call_id: str
    task: Task


class Raised(Value):
    """An exception: the import path of its class, and its message."""

    type: str
    message: str
    attributes: dict[str, Any] = {}
    """Those that JSON holds, with `args` among them."""


class CallEnded(Event, tag="call_ended"):
    """A workflow was handed a child's outcome, or the `error` that refused the call."""

    key: str
    name: str
    turn: str | None = None
    outcome: OutcomeKind | None = None
    error: Raised | None = None
    position: int = 0
    """Its number among what the function asks for itself, or 0 if one of its tasks asked."""
    busy_rounds: dict[str, int] = {}
    """By the key of an earlier outcome that kept the function busy for unusually long: how many
    rounds of the event loop a replay gives it to react to that one."""


class CallCancelled(Event, tag="call_cancelled"):
    """A workflow gave up a call after this many seconds."""

    key: str
    seconds: float


class StepEnded(Event, tag="step_ended"):
    """A workflow's step raised `error`, or returned the JSON `value`, of the class `value_type`."""

    key: str
    name: str
    value: str = "null"
    value_type: str | None = None
    error: Raised | None = None
    position: int = 0
    inputs: dict[str, str] | None = None
    """A digest of each thing that it depends on. None if it was not recorded, or it has a key."""
    changed: dict[str, str] = {}
    """The new digest of each of those that changed while it ran."""
    restores: dict[str, tuple[str, str | None]] = {}
    """Of those that JSON can hold: the new value and its class."""
    busy_rounds: dict[str, int] = {}
    """As in `CallEnded`."""
    late: bool = False
    """It ended after the function had stopped waiting for it."""
    sealed: str | None = None
    """If a secret was removed from `value` or the error's message, that text as it was."""
    given: str = ""
    """A digest of a question, or of the arguments of a step with a key, for other trees' reuse."""
    reused: str = ""
    """If it was taken from an earlier tree, its session and place there."""


class ReusedWhole(Event, tag="reused_whole"):
    """The turn's program did not run, since an earlier tree had its outcome."""

    work: str
    uses: dict[str, str]
    names: tuple[str, ...]
    """As in `RecordedProgram`."""


class AccountChosen(Event, tag="account_chosen"):
    account: str


class ConversationSaved(Event, tag="conversation_saved"):
    """How far a coding agent's own record of the conversation has got."""

    conversation: str = ""
    """The program's id for it. Empty until its model has replied."""
    heard: int = 0
    """How many of the session's messages it holds."""
    answered: bool = False


class Instructed(Event, tag="instructed"):
    """A coding agent's conversation holds the instructions that have this digest."""

    digest: str


class AnswerUsed(Event, tag="answer_used"):
    """A coding agent was given the answer to the interaction with this key."""

    key: str


class UsageReported(Event, tag="usage_reported"):
    """The running total that a coding agent gave for one of its conversations."""

    conversation: str
    total: Usage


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
    | Resumed
    | Closed
    | Message
    | Reply
    | ToolStarted
    | ToolResult
    | Aside
    | Edited
    | Prompted
    | Compacted
    | SetAside
    | Withdrawn
    | Delayed
    | Charged
    | Mail
    | Asked
    | Answered
    | AnswerReused
    | Handoff
    | Log
    | Printed
    | ProgramStarted
    | Returned
    | Collected
    | WorkspaceChosen
    | Merged
    | TaskChanged
    | CallEnded
    | CallCancelled
    | StepEnded
    | ReusedWhole
    | AccountChosen
    | ConversationSaved
    | Instructed
    | AnswerUsed
    | UsageReported
)


class Entry(Struct):
    """An event in its place. `seq` rises in commit order within a tree, and is 0 for a delta."""

    seq: int
    session_id: str
    turn: int
    time: float
    event: Event


def printed(events: Iterable[Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, Printed))
