"""Reading, steering and erasing sessions."""

from typing import Annotated, Any

from msgspec import Meta

from retinue.core import views
from retinue.core.events import Level
from retinue.core.interactions import PendingInteraction
from retinue.core.outcomes import OutcomeKind
from retinue.core.records import State
from retinue.service.operations.base import (
    Count,
    Folder,
    Id,
    Label,
    Number,
    Operation,
    Position,
    Seconds,
)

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
    """A run's id, or words that are each in the id, the title or some task."""
    outcomes: Annotated[tuple[OutcomeKind, ...], Meta(max_length=20)] = ()
    """The latest turn ended as one of these."""
    since: float | None = None
    until: float | None = None
    """Unix times. It began at or after `since`, and before `until`."""
    folder: Folder | None = None
    """Started in this folder, or below it."""
    one_per_chat: bool = False
    """Leave out the trees whose chat has gone on in a fork."""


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
    whole_chat: bool = False
    """Also every other tree that has carried its chat."""


class Forget(Operation[views.Forgotten]):
    """Erase all of one user's trees, memories and room posts."""

    user: Id
    dry_run: bool = False


class Prune(Operation[list[views.ErasedTree]]):
    """Erase the trees that have ended, and the chats, that have been still for that many days."""

    days: Annotated[float, Meta(ge=0, le=10**6)] = 30
    dry_run: bool = False
