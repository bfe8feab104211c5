"""Giving work to sessions and orchestrations, and collecting the outcomes."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from retinue.core import views
from retinue.core.records import PermissionMode
from retinue.core.results import RunResult
from retinue.service.operations.base import (
    Count,
    Folder,
    Id,
    Label,
    Name,
    Number,
    Operation,
    R,
    Seconds,
)

# Giving work


class Task(Operation[R], kw_only=True):
    """What every request that gives work has."""

    prompt: str
    id: Id | None = None
    """The same id again gives the same turn."""
    retry: bool = False
    """If that turn, or else the session's last, failed or was capped, go on from there."""
    user: Id | None = None
    instructions: str = ""
    """Added to the system prompt, for this turn."""
    images: list[str] = []
    """URLs, which may be data URLs."""
    files: list[str] = []
    """PDFs, text and images, as data:TYPE;name=NAME;base64 URLs or public addresses."""
    model: Id | None = None
    account: Id | None = None
    limits: dict[str, Any] = {}
    permission_mode: PermissionMode | None = None
    allow: list[str] = []
    deny: list[str] = []
    """Rules, which are added to the target's own."""
    batch: bool | None = None
    """Send model requests through the provider's batch API. A session keeps its last choice."""
    keys: dict[str, str] | None = None
    """Provider keys by variable, such as OPENAI_API_KEY. The tree then uses no others."""
    worktree: bool = False
    base: Id | None = None
    """Work in a git worktree, which starts from this branch, tag or commit."""
    folder: Folder = ""
    """The caller's working folder, in which a new session works."""
    environ: dict[str, str] | None = None
    """All of the caller's variables. Only those that its turns can use are kept."""


class Reusing(Task[R], kw_only=True):
    """Work that may take from an earlier run all that is the same."""

    reuse: Id | None = None
    """That run's session."""
    recording: str | None = None
    """In place of `reuse`, the text of a recording. Any difference from it is then an error."""
    rerun: list[Id] = []
    """Tools, steps and agents that do their work again."""


class StartSession(Reusing[views.TurnRef], kw_only=True):
    target: Id
    """A name or, from this machine, a file or MODULE:OBJECT in the caller's folder."""
    only_narrower: bool = False
    """A model chose these options, so they may not give the target more than it declares."""
    entry: Id | None = None
    """Which of a file's teams or agents."""
    kind: Literal["agents", "teams", "orchestrations"] | None = None
    """The target must be a saved definition of this kind."""
    title: str = ""
    chat: bool = False
    """Let the root answer while its background children work."""
    history: list[dict[str, Any]] = []
    """An earlier conversation to begin with, as Chat Completions messages."""


class SendMessage(Reusing[views.TurnRef], kw_only=True):
    session: Id
    target: Id | None = None
    """What the session must be with."""
    joins: bool = False
    """Reach a running turn at its next step, instead of queueing behind it."""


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


# Orchestration runs


class StartRun(Operation[views.RunSummary]):
    orchestration: Id
    input: str
    wait: bool = True
    """Answer when the run ends, or when only a person can move it."""
    id: Id | None = None
    user: Id | None = None
    batch: bool | None = None
    keys: dict[str, str] | None = None


class ListRuns(Operation[views.Page[views.RunSummary]]):
    limit: Count = 50
    cursor: Label | None = None
    orchestration: Label | None = None


class GetRun(Operation[views.RunDetails]):
    id: Id
