"""The request of each operation, and the type of its answer.

The command line imports this to talk to another process, so it imports no more than `core`.
"""

import re
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from msgspec import Meta, Struct

from retinue.core import views
from retinue.core.events import Level
from retinue.core.interactions import PendingInteraction
from retinue.core.records import PermissionMode, State
from retinue.core.results import RunResult

R = TypeVar("R")

Id = Annotated[str, Meta(min_length=1, max_length=1000, pattern="^[^\0]*$")]
Label = Annotated[str, Meta(max_length=1000, pattern="^[^\0]*$")]
Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$(?!\n)")]
Folder = Annotated[str, Meta(max_length=4096, pattern="^[^\0]*$")]
Number = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Position = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]


class Operation(Struct, Generic[R], forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """`R` is what it answers with."""


def name_of(operation: type[Operation[Any]]) -> str:
    """As in an address: `ListSessions` is `list-sessions`."""
    return re.sub("(?<=.)(?=[A-Z])", "-", operation.__name__).lower()


def answer_type(operation: type[Operation[Any]]) -> Any:
    (base,) = vars(operation)["__orig_bases__"]
    return get_args(base)[0]


# Giving work


class Task(Operation[R], kw_only=True):
    """What every request that gives work has."""

    prompt: str
    id: Id | None = None
    """The same id again gives the same turn."""
    retry: bool = False
    """If that turn, or else the session's last, failed or was capped, go on from there."""
    user: Id | None = None
    images: list[str] = []
    """URLs, which may be data URLs."""
    files: list[str] = []
    """PDFs, text and images, as data:TYPE;name=NAME;base64 URLs or public addresses."""
    model: Id | None = None
    account: Id | None = None
    limits: dict[str, Any] = {}
    permission_mode: PermissionMode | None = None
    folder: Folder = ""
    """The caller's working folder, in which a new session works."""
    environ: dict[str, str] | None = None
    """All of the caller's variables. Only those that its turns can use are kept."""


class StartSession(Task[views.TurnRef], kw_only=True):
    target: Id
    kind: Literal["agents", "teams", "orchestrations"] | None = None
    """The target must be a saved definition of this kind."""
    title: str = ""
    chat: bool = False
    """Let the root answer while its background children work."""


class SendMessage(Task[views.TurnRef], kw_only=True):
    session: Id
    target: Id | None = None
    """What the session must be with."""
    joins: bool = False
    """Reach a running turn at its next step, instead of queueing behind it."""
    replaces: Id | None = None
    """The id of an earlier message. The model forgets that one and all that followed."""


class OpenChat(Operation[views.SessionRef]):
    """Make a session with a saved agent, which waits for its first message."""

    agent: Id
    title: Label = ""
    user: Id | None = None


class Resume(Operation[bool]):
    """Run a suspended or restored tree here. It answers whether this process now runs it."""

    id: Id


class ReturnResult(Operation[views.TurnRef]):
    result: Annotated[str, Meta(max_length=10_000_000)]
    then: Literal["finish", "await"]
    until_group: Name | None = None
    barrier_timeout: Annotated[float, Meta(gt=0, le=10**9)] | None = None


# Collecting outcomes


class Locate(Operation[views.Located]):
    """Name the turn to wait for, so that a collector that reconnects waits for the same one."""

    id: Id
    turn: Number | None = None
    next: bool = False
    """The turn after `turn`, or after the last one that has ended."""


class Wait(Operation[RunResult]):
    id: Id
    turn: Number | None = None
    timeout: Seconds | None = None
    attended: bool = False
    """Go on waiting when only a person can move the tree."""
    quiet: bool = False
    """Also wait for the work that the turn leaves running, and give the last outcome."""


class GetResult(Operation[RunResult]):
    """The latest outcome, or that of one turn, without waiting."""

    id: Id
    turn: Number | None = None


# Reading


class ListSessions(Operation[views.Page[views.SessionView]]):
    """Roots or, inside a session, its children. Newest first."""

    limit: Count = 50
    cursor: Label | None = None
    state: State | None = None
    target: Label | None = None
    user: Label | None = None
    agent: Label | None = None
    """Anywhere in the tree."""
    search: Label | None = None
    """In the id, the title or any task."""


class GetSession(Operation[views.SessionStatus]):
    id: Id


class GetTree(Operation[list[views.SessionView]]):
    """A session and all below it, depth first."""

    id: Id


class Inspect(Operation[views.SessionDetails]):
    id: Id


class ListMessages(Operation[views.Page[views.MessageView]]):
    id: Id
    below: Id | None = None
    """A session that it must be below."""
    limit: Count = 1000
    cursor: Position = 0


class GetAttachment(Operation[views.AttachmentContent]):
    id: Id
    seq: Position
    """Of the event that has it."""
    index: Number


class ListEvents(Operation[views.EventPage]):
    """Wait for more of a subtree's events."""

    id: Id
    after: Position | None = None
    """By default, from the start of `turn`, or of the session's latest."""
    turn: Number | None = None
    timeout: Seconds = 30


class ListLogs(Operation[views.Page[views.LogLine]]):
    """Newest first. Those of one subtree come with what its programs printed."""

    id: Id | None = None
    level: Level = "info"
    limit: Count = 200
    cursor: Position = 0


# Steering


class Stop(Operation[views.Stopped]):
    id: Id
    below: Id | None = None
    """A session that it must be below."""


class Close(Operation[views.Stopped]):
    id: Id


class Discard(Operation[views.Stopped]):
    """Close it as unwanted. A parent that discards a child gets no more of its reports."""

    id: Id


class Adopt(Operation[views.SessionRef]):
    id: Id


class ListPending(Operation[list[PendingInteraction]]):
    """What waits for a person, oldest first."""

    id: Id | None = None
    """Only in this session and below."""


class Respond(Operation[views.Responded]):
    id: Id
    answer: Any
    session: Id | None = None
    """A session that it must be in or below."""


# Keeping and erasing


class Backup(Operation[views.BackedUp]):
    folder: Annotated[Folder, Meta(min_length=1)]
    """A new or empty one, on the machine that has the store open."""


class Delete(Operation[views.ErasedTree]):
    """Stop a tree and erase it."""

    id: Id


class Forget(Operation[views.Forgotten]):
    """Erase all of one user's trees, memories and room posts."""

    user: Id
    dry_run: bool = False


class Prune(Operation[list[views.ErasedTree]]):
    """Erase the trees that have ended, and the chats, that have been still for that many days."""

    days: Annotated[float, Meta(ge=0, le=10**6)] = 30
    dry_run: bool = False


# Jobs and rooms


class RunJob(Task[views.Job], kw_only=True):
    agent: Id | None = None
    """Without one, the prompt is a shell command."""
    title: str = ""
    group: Name | None = None


class ListJobs(Operation[list[views.Job]]):
    group: Name | None = None
    folder: Folder = ""


class GetJob(Operation[views.JobReport]):
    id: Id


class WaitForJobs(Operation[list[views.JobReport]]):
    """Every job's report, failures first, once all have ended or the wait cannot go on."""

    id: Id | None = None
    group: Name | None = None
    folder: Folder = ""
    timeout: Seconds | None = None
    attended: bool = False


class StopJobs(Operation[views.JobsStopped]):
    group: Name
    folder: Folder = ""


class JoinRoom(Operation[views.RoomPlace]):
    room: Name
    session: Id | None = None
    """Which session joins, if not the caller."""


class PostToRoom(Operation[views.RoomPlace]):
    room: Name
    text: Annotated[str, Meta(max_length=1_000_000, pattern="^[^\0]*$")]
    id: Id | None = None


class ReadRoom(Operation[list[views.RoomPost]]):
    """The posts past `after`, or else the latest."""

    room: Name
    after: Position | None = None
    count: Count = 100


# Orchestration runs


class StartRun(Operation[views.RunSummary]):
    orchestration: Id
    input: str
    wait: bool = True
    """Answer when the run ends, or when only a person can move it."""
    id: Id | None = None
    user: Id | None = None


class ListRuns(Operation[views.Page[views.RunSummary]]):
    limit: Count = 50
    cursor: Label | None = None
    orchestration: Label | None = None


class GetRun(Operation[views.RunDetails]):
    id: Id


# Definitions

Kind = Literal[
    "models",
    "mcp_servers",
    "http_tools",
    "environments",
    "vaults",
    "personas",
    "agents",
    "teams",
    "orchestrations",
]
"""Workflows are code, and are saved from Python or a file."""


class ListDefinitions(Operation[views.Page[views.SavedDefinition]]):
    kind: Kind
    limit: Count = 100
    cursor: Label | None = None


class GetDefinition(Operation[views.SavedDefinition]):
    kind: Kind
    name: Id


class CreateDefinition(Operation[views.SavedDefinition]):
    kind: Kind
    fields: dict[str, Any]


class ReplaceDefinition(Operation[views.SavedDefinition]):
    """With a `version` among the fields, it is refused unless that is the saved one."""

    kind: Kind
    name: Id
    fields: dict[str, Any]


class PatchDefinition(Operation[views.SavedDefinition]):
    """A JSON merge patch: null removes a value, and a list is replaced whole."""

    kind: Kind
    name: Id
    fields: dict[str, Any]


class DeleteDefinition(Operation[None]):
    kind: Kind
    name: Id
    version: int | None = None


class AddRelation(Operation[views.SavedDefinition]):
    team: Id
    source: Id
    target: Id


class RemoveRelation(Operation[views.SavedDefinition]):
    team: Id
    source: Label
    target: Label


class SetCapability(Operation[views.SavedDefinition]):
    """An agent has one capability of each type, so this replaces any of the same."""

    agent: Id
    capability: dict[str, Any]


class RemoveCapability(Operation[views.SavedDefinition]):
    agent: Id
    type: Id


class SetVault(Operation[views.SavedDefinition]):
    """Create or change a vault. A secret or a sign-in of null removes it."""

    name: Id
    hosts: list[str] = []
    secrets: dict[str, str | None] = {}
    sign_ins: dict[str, str | None] = {}


class ImportDefinitions(Operation[views.ImportReport]):
    """Create or replace all the definitions in a YAML file, or none."""

    content: bytes = b""
    source: Label = "body"
    """What errors call the content."""
    path: Folder = ""
    """In place of `content`, a file or folder on this machine."""
    dry_run: bool = False
    allow_removals: bool = False


class ExportDefinitions(Operation[dict[str, Any]]):
    """All that the caller may read, without the values of secrets."""


class VerifyModel(Operation[views.Verdict]):
    """Send a saved model one small request."""

    name: Id


# Tokens, memories and knowledge


class CreateToken(Operation[views.NewToken]):
    scopes: list[str]
    name: str = ""
    user: Id | None = None
    """Whom it acts as. By default, itself."""
    expires: float | str | None = None
    """How long it lasts: seconds, or text such as 90s, 15m, 1h or 30d."""


class ListTokens(Operation[list[views.Token]]):
    pass


class RevokeToken(Operation[None]):
    id: Id
    """Its id, or the token itself."""


class ListMemories(Operation[list[views.Memory]]):
    """Newest first, or those that match a query."""

    agent: Id
    user: Id | None = None
    query: str = ""


class ForgetMemories(Operation[int]):
    agent: Id
    ids: list[Id] | None
    """Null forgets all."""
    user: Id | None = None


class MoveMemories(Operation[int]):
    """Give a user what an agent remembers of another, or of runs that had none."""

    agent: Id
    to: Id
    user: Id | None = None


class AddDocuments(Operation[views.Added]):
    collection: Id
    paths: list[Folder]
    embedding_model: Id | None = None


class ListDocuments(Operation[list[views.Source]]):
    collection: Id


class SearchDocuments(Operation[list[views.Passage]]):
    collection: Id
    query: str
    count: Annotated[int, Meta(ge=1, le=1000)] = 5
    embedding_model: Id | None = None


class RemoveDocument(Operation[None]):
    collection: Id
    document: Folder
    """Its name, or its path."""


class StoreGraph(Operation[int]):
    """It answers with the number of entities."""

    name: Id
    content: bytes
    source: Label = "body"
