"""What operations answer with. These types also give the JSON and the OpenAPI document."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import msgspec

from retinue.core.events import Delta, Level, StoredEvent
from retinue.core.interactions import PendingInteraction
from retinue.core.outcomes import OutcomeKind, Usage
from retinue.core.records import Scope, State
from retinue.core.results import RunResult
from retinue.core.values import Value, to_json

T = TypeVar("T")


class View(Value, omit_defaults=False):
    pass


class Page(View, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


def page_of(rows: list[T], limit: int, cursor_of: Callable[[T], str]) -> Page[T]:
    """`rows` were read with one to spare. The next page starts at that one."""
    return Page(rows[:limit], cursor_of(rows[limit]) if len(rows) > limit else None)


class SessionView(View):
    """A session and its latest turn. `usage` is its own, and `total` includes its subtree."""

    session_id: str
    id: str
    parent_id: str | None
    root_id: str
    depth: int
    target: str
    agent: str
    kind: str
    engine: str
    title: str
    user: str | None
    state: State
    turns: int
    started_at: float
    ended_at: float | None
    outcome: OutcomeKind | None
    error: str | None
    summary: str
    usage: Usage
    total: Usage
    operations: tuple[Literal["stop"], ...]
    suspended: bool
    """It has work, and no process runs its tree."""
    outage: str | None
    """Why it, or a session below it, is waiting for its provider."""
    reused_from: str | None
    """On a root: the session that it was forked from, or began by reusing."""


class SessionStatus(SessionView):
    """A session, and whatever keeps it from moving."""

    pending_interactions: list[PendingInteraction]
    no_worker: str | None
    """Why no worker can take its turn."""


class EventView(View):
    """An event in its place. `seq` rises within a tree, and is 0 for a delta."""

    seq: int
    time: float
    session_id: str
    turn: int
    agent: str
    depth: int
    event: StoredEvent | Delta

    def to_data(self) -> dict[str, Any]:
        """The form in which events are shown: the place and the event's fields, side by side."""
        data = super().to_data()
        data |= data.pop("event")
        for name in ("opaque", "sealed"):
            data.pop(name, None)
        return data


class SessionDetails(SessionStatus):
    scope: Scope | None
    model: str | None
    """A coding agent's is its own, and known once it has replied."""
    account: str | None
    events: list[EventView]


class EventPage(View):
    events: list[EventView]
    after: int
    """What to ask for next."""
    over: bool
    """The turn, or else all work, has ended."""
    suspended: bool


class ToolCallView(View):
    call_id: str
    tool: str
    arguments: dict[str, Any]


class _Said(View, tag_field="role"):
    seq: int
    turn: int
    time: float
    content: str

    @property
    def text(self) -> str:
        return self.content

    def _parts(self, images: list[str], files: list[str]) -> str | list[dict[str, Any]]:
        attached = [
            *({"type": "image_url", "image_url": {"url": url}} for url in images),
            *({"type": "file", "file": {"file_data": url}} for url in files),
        ]
        return [{"type": "text", "text": self.content}, *attached] if attached else self.content


class UserMessage(_Said, tag="user"):
    images: list[str]
    files: list[str]
    source: str
    """Where the input came from: user, parent, child, room or runtime."""
    sender: str | None
    id: str | None = None
    """Of a message that began a root's turn: the id with which a web chat regenerates it."""
    role: ClassVar[Literal["user"]] = "user"

    def to_chat(self) -> dict[str, Any]:
        """As a message of Chat Completions."""
        return {"role": "user", "content": self._parts(self.images, self.files)}


class AssistantMessage(_Said, tag="assistant"):
    reasoning: str
    tool_calls: list[ToolCallView]
    model: str
    reused: bool
    role: ClassVar[Literal["assistant"]] = "assistant"

    def to_chat(self) -> dict[str, Any]:
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.tool, "arguments": to_json(call.arguments)},
            }
            for call in self.tool_calls
        ]
        said = {"role": "assistant", "content": self.content}
        return {**said, "tool_calls": calls} if calls else said


class ToolMessage(_Said, tag="tool"):
    images: list[str]
    files: list[str]
    call_id: str
    tool: str
    error: bool
    data: Any
    reused: bool
    role: ClassVar[Literal["tool"]] = "tool"

    def to_chat(self) -> dict[str, Any]:
        content = self._parts(self.images, self.files)
        return {"role": "tool", "tool_call_id": self.call_id, "content": content}


MessageView = UserMessage | AssistantMessage | ToolMessage


class AttachmentContent(View):
    media_type: str
    content: bytes


class LogLine(View):
    seq: int
    time: float
    session_id: str
    turn: int
    agent: str
    depth: int
    level: Level | Literal["output"]
    text: str


class SessionRef(View):
    session_id: str


class TurnRef(SessionRef):
    turn: int


class Located(TurnRef):
    served: bool
    """A server or the daemon runs its tree, and not a process in the foreground."""


class Stopped(SessionRef):
    stopped: bool
    """Whether there was any work."""


class Responded(View):
    interaction: PendingInteraction
    suspended: str | None
    """Why the turn does not go on, if no process runs its tree."""
    cannot_resume: bool
    """This process resumes such trees, and lacks something that this one needs."""
    for_daemon: bool
    """A command dispatched the tree, so the daemon goes on with it."""


class ErasedTree(SessionRef):
    target: str
    title: str


class Forgotten(View):
    user: str
    trees: list[ErasedTree]
    memories: int


class BackedUp(View):
    folder: str
    trees: int
    live: int
    """How many of them wait, in the copy, for a person to resume them."""


class Job(View):
    job_id: str
    session_id: str
    group: str
    target: str
    title: str
    state: Literal["queued", "running", "done", "failed"]
    started_at: float
    ended_at: float | None


if TYPE_CHECKING:

    class JobReport(RunResult[str], Job): ...

else:  # a struct can take fields from only one base
    JobReport = msgspec.defstruct(
        "JobReport",
        [(each.name, each.type) for each in msgspec.structs.fields(RunResult[str])],
        bases=(Job,),
        module=__name__,
        namespace={"__doc__": "Without a result, `output` is all that it has printed or said."},
    )


class JobsStopped(View):
    group: str
    stopped: list[str]


class RoomPlace(View):
    room: str
    seq: int
    session_id: str | None = None


class RoomPost(View):
    seq: int
    time: float
    sender: str
    session_id: str | None
    text: str


class RunSummary(View):
    """The latest input to an orchestration. `run_id` is also its session's id."""

    run_id: str
    orchestration: str
    status: Literal["running", "needs_input", "completed", "failed"]
    outcome: OutcomeKind | None
    strategy: str | None
    input: str
    output: str
    error: str | None
    started_at: float
    ended_at: float | None
    duration_ms: int
    """Of all its attempts, without the time in which no process ran it."""
    usage: Usage
    failed_calls: int
    suspended: bool


class HandoffView(View):
    source: str | None = msgspec.field(name="from")
    """None for the run's input."""
    to: str
    payload: str
    time: float
    seconds: float
    """How much of the run's duration had passed."""


class ContributionView(View):
    agent: str
    role: str
    session_id: str
    outcome: OutcomeKind
    output: str
    error: str | None
    time: float | None


class RunDetails(RunSummary):
    handoffs: list[HandoffView]
    contributions: list[ContributionView]


class SavedDefinition(View):
    """A definition as a file would hold it, without its secrets."""

    fields: dict[str, Any]
    version: int
    updated_at: float
    can_spawn: list[str] | None = None
    """Of an agent: the targets of its relations."""
    unknown_tools: list[str] = []
    """Names that only an MCP server could stand behind, which is not known until it is started."""
    warnings: list[str] = []

    def to_data(self) -> dict[str, Any]:
        """The form in which it is shown, and may be sent back."""
        data = self.fields | {"id": self.fields["name"], "version": self.version}
        data["updated_at"] = self.updated_at
        if self.can_spawn is not None:
            data["can_spawn"] = self.can_spawn
        notes = {"unknown_tools": self.unknown_tools, "warnings": self.warnings}
        return data | {name: texts for name, texts in notes.items() if texts}


class CatalogEntry(View):
    kind: str
    name: str
    description: str
    version: int
    updated_at: float
    origin: str | None
    """The folder that it was applied from. Only an admin is told."""


class FieldChange(View):
    field: str
    before: Any
    after: Any


class Change(View):
    kind: str
    name: str
    action: Literal["create", "update", "unchanged"]
    fields: list[FieldChange]


class ImportReport(View):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]
    removals: list[str]
    """What was added outside any file, and the import takes away."""


class Verdict(View):
    ok: bool
    model: str
    duration_ms: int
    error: str | None
    embedding_dim: int | None


class ListedTool(View):
    name: str
    description: str
    read_only: bool


class McpVerdict(View):
    ok: bool
    name: str
    duration_ms: int
    error: str | None
    tools: list[ListedTool]


class Token(View):
    id: str
    name: str
    scopes: list[str]
    user: str | None
    """None for a token that acts as itself."""
    created: float
    expires: float | None
    revoked: float | None


class NewToken(Token):
    token: str
    """It is not stored, so it cannot be shown again."""


class Passage(View):
    source: str
    place: str
    text: str


class Source(View):
    """A document or a memory in a collection."""

    name: str
    digest: str
    passages: int
    created: float


class Added(View):
    added: list[str] = []
    unchanged: list[str] = []
    errors: list[str] = []
    """One for each document that was left out, naming it and the cause."""
    warnings: list[str] = []
    """One for each document that was added without some of its pages."""


class Memory(View):
    id: str
    stored: str
    text: str
