"""The four ways to give work to a session, and who can give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from retinue.core.attachments import Attachment
from retinue.core.events import Item
from retinue.core.records import Nested, Overrides, Recurring, Scope
from retinue.definitions.bundle import Definitions
from retinue.definitions.program import Program


class Work(msgspec.Struct, kw_only=True):
    """What `Start` and `Continue` share."""

    task: str
    attachments: tuple[Attachment, ...] = ()
    shared: int = 0
    """How many characters at the start of the task its siblings are given too."""
    program: Program | None = None
    """The definitions that hold the target, if they are not the caller's or the saved ones."""
    overrides: Overrides = msgspec.field(default_factory=Overrides)
    key: str | None = None
    """The same key again gives the same turn."""
    retry: bool = False
    """If that turn, or else the session's last, failed or was capped, go on from there."""
    blocking: bool = False
    """The caller waits for the outcome and consumes it, rather than being woken."""
    rerun: bytes = b""
    """What `overrides.reuse` is the hash of."""
    instructions: str = ""
    screened: str = ""
    blocked: str | None = None
    nested: Nested | None = None
    note: str = ""
    """See `Spec` for these five."""


class Start(Work, kw_only=True):
    """A turn in a new session."""

    target: str
    title: str = ""
    history: Sequence[Item] = ()
    """An earlier conversation, which the session begins with."""
    conversation: str | None = None
    """The caller's name for the child. If it already has one of that name, that one goes on."""
    replayed: Literal["keep", "continue"] | None = None
    """A workflow's call, which its key alone identifies. It says what becomes of the call if an
    earlier attempt of the workflow left it without a result."""
    position: int = 0
    """Of such a call: its number among those that the function makes itself."""
    approved: bool = False
    """It comes from a delegation tool, so a person has approved it if that is needed."""
    group: str | None = None
    """It is a job of this group. Past the fan-out cap it queues, as a blocking call does."""
    group_folder: str = ""
    """Outside a session, the folder that `group` belongs to."""
    folder: str = ""
    """That of the command which gives it. A key that a command used elsewhere is a conflict."""
    chat: bool = False
    interactive: bool = False
    """The program takes over this process's terminal."""


class Continue(Work, kw_only=True):
    """One more turn in a session, which queues behind any that is under way."""

    session: str
    target: str | None = None
    """What the caller takes the session to be with."""


class Join(Continue, kw_only=True):
    """A message that reaches the running turn at its next step, or else starts a turn."""


class Mirror(msgspec.Struct, kw_only=True):
    """A turn that only records a subagent which the caller's program has started itself.

    It runs in the caller's process and scope. Only the session cap applies. Nothing is delivered.
    """

    task: str
    name: str
    title: str
    conversation: str
    stoppable: bool


Dispatch = Start | Continue | Mirror


class Outsider(msgspec.Struct, frozen=True):
    """Someone who dispatches from outside any session."""

    app: str
    user: str | None = None
    """None goes on as the user of the tree, if it has one."""
    token: str | None = None
    may_take_over: bool = True
    """Whether a tree that has no user yet becomes this user's, rather than refusing."""
    captured: dict[str, str] = {}
    """See `Spec.captured`."""
    budgets: tuple[Recurring, ...] = ()
    """Those in force now, which go before any of their names in a session's older definitions."""
    sponsor: tuple[Scope, str] | None = None
    """The scope of the turn that pays, and its root. See `host/sponsors.py`."""


@dataclass(eq=False)
class TurnDefinitions:
    """The definitions that a new turn keeps, and the ids of the two snapshots that they are in."""

    own: str
    saved: str
    definitions: Definitions
