"""Sessions and turns as they are stored, and what a turn is given."""

from operator import attrgetter
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from retinue.core.attachments import Attachment
from retinue.core.outcomes import Outcome, OutcomeKind, Usage
from retinue.core.prompts import ModelSpec
from retinue.core.values import Value

PermissionMode = Literal["read-only", "ask", "accept-edits", "unrestricted"]
PERMISSION_MODES: tuple[PermissionMode, ...] = get_args(PermissionMode)
"""From the narrowest to the widest."""

BATCH_FANOUT = 10_000
_USD = attrgetter("usd")

State = Literal[
    "QUEUED",
    "RUNNING",
    "WAITING",
    "NEEDS_INPUT",
    "AWAITING",
    "BACKGROUND_RUNNING",
    "FINISHED",
    "CLOSED",
]


class Recurring(Value):
    """A budget for all of an app's runs, or for each user's, that begins again every period."""

    name: str
    per: Literal["user", "app"]
    period: Literal["day", "month"]
    tokens: int | None = None
    usd: float | None = None


class Period(Value):
    """One day or month of a recurring budget, for an app or for one of its users."""

    budget: str
    length: str
    app: str
    user: str | None
    ends: float


class Budget(Value, gc=False):
    """A cap on a running total. `meter` names the total, usually by the turn that set the cap."""

    meter: str
    tokens: int | None = None
    usd: float | None = None
    period: Period | None = None
    root: str | None = None
    """The tree that the meter belongs to, if that is a sponsor's."""


class Grant(Value):
    """What one level of a tree lets run without an approval: by its mode, or by its allow rules."""

    mode: PermissionMode
    rules: tuple[str, ...] = ()


class Scope(Value, gc=False):
    """What a turn inherits from the turn that dispatched it. It only narrows down the tree."""

    depth: int = 5
    fanout: int = 16
    sessions: int = 200
    steps: int | None = None
    turn_seconds: float | None = None
    step_seconds: float | None = None
    context_tokens: int | None = None
    budgets: tuple[Budget, ...] = ()
    """The first belongs to the outside input that caused the turn."""
    recurring: tuple[Recurring, ...] = ()
    batch: bool = False
    """Its model requests go through the provider's batch API."""
    chosen_fanout: int | None = None
    """The lowest fan-out that anyone set. Only that binds children whose requests are batched."""
    own_keys: bool = False
    """Its tree came with provider keys, and may use no others."""
    permission_mode: PermissionMode = "ask"
    grants: tuple[Grant, ...] = ()
    """The last holds the turn's allow rules. A call must also pass all before it."""
    deny: tuple[str, ...] = ()
    model: str | None = None
    workspace: str = ""
    git_folder: str = ""
    """When the workspace is a worktree, the `.git` that it shares, which a sandbox must show."""
    environments: tuple[str, ...] = ()
    """Every environment named from the root down. All of them apply."""
    sandbox: bool = False
    network: tuple[str, ...] | None = None
    readable: tuple[str, ...] = ()
    """What they came to when the turn started. A child's own definitions cannot widen it."""
    vaults: tuple[str, ...] | None = None
    """What an ancestor narrowed vault access to, if any did."""
    middleware: tuple[tuple[str, str | None], ...] = ()
    """The path and folder of each, outermost first. A child only adds to them."""
    account: str | None = None
    queue: str | None = None
    """Which workers run it. Unlike the rest, a child may name any other."""
    reuse: str | None = None
    """The hash of the `Rerun` that it takes work from."""
    replaces: str | None = None
    """For a message that was regenerated or edited: the turn, in another tree, that it was."""

    @property
    def caps_usd(self) -> bool:
        """Whether a usd limit applies, so that every model needs a price."""
        caps: tuple[Budget | Recurring, ...] = (*self.budgets, *self.recurring)
        return not {None}.issuperset(map(_USD, caps))

    def fanout_for(self, *, batched: bool) -> int:
        """A batch can take hours, so by default it takes every item at once."""
        return (self.chosen_fanout or BATCH_FANOUT) if batched else self.fanout


class Overrides(Value, gc=False):
    """What a dispatch chose, over what its target declares."""

    limits: dict[str, Any] = {}
    model: str | None = None
    permission_mode: PermissionMode | None = None
    account: str | None = None
    workspace: str | None = None
    reuse: str | None = None
    reused_from: str | None = None
    """The session that `reuse` is a recording of, if that is in the store."""
    fork: str | None = None
    """A digest of the request that made the fork."""
    recorded_models: tuple[ModelSpec, ...] | None = None
    """Set for a replay, which connects to no model. The first is the default."""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """Rules that are added to the target's own."""
    batch: bool | None = None
    own_keys: bool = False
    worktree: bool = False
    base: str | None = None
    """The session gets a worktree, which starts from `base`."""


class Nested(Value):
    """Of a turn that a tool's own code began."""

    call: str
    has_own_deps: bool = False
    captured: dict[str, str] = {}
    """See `Spec.captured`."""


class Spec(Value, gc=False):
    """All that a turn was given."""

    task: str
    scope: Scope
    own: str = ""
    """The snapshot of the definitions that came with a file or an object."""
    saved: str = ""
    """The snapshot of the app's saved definitions."""
    overrides: Overrides = msgspec.field(default_factory=Overrides)
    attachments: tuple[Attachment, ...] = ()
    blocking: bool = False
    """Whether the parent waits in a call for the outcome, rather than being woken by it."""
    retry_of: str | None = None
    """For a retry, why the previous attempt ended."""
    stoppable: bool = True
    """False for a subagent that its program cannot stop by itself."""
    interactive: bool = False
    note: str = ""
    """What the model is told just before the task."""
    shared: int = 0
    """See `Message.shared`."""
    position: int = 0
    """Of a workflow's call: its number among those that the function makes itself."""
    pinned: bool = False
    """A fork gave the session other definitions than its parent's, which its later turns keep."""
    captured: dict[str, str] = {}
    """On an outside input: by path, a digest of the values that each function had closed over."""
    instructions: str = ""
    """Added to the prompt for this turn."""
    screened: str = ""
    """If middleware has seen the task, a digest of what it was given."""
    blocked: str | None = None
    """Why middleware refused the task, which is not stored. The turn only fails."""
    nested: Nested | None = None


class SessionRow(Struct, gc=False):
    id: str
    app: str
    root: str
    parent: str | None
    path: str
    """The ids from the root down to this session, joined by slashes."""
    target: str
    kind: str
    agent: str
    engine: str
    title: str
    team: str | None = None
    """The team that this session was delegated to in."""
    user_id: str | None = None
    principal: str | None = None
    """The token that started the tree."""
    conversation: str | None = None
    """The name under which the parent continues this session."""
    chat: int = 0
    """A root that may answer while its children work, and be woken later."""
    created: float = 0
    updated: float = 0
    state: State = "FINISHED"
    turns: int = 0
    running: int = 0
    """The number of the turn under way, or 0."""
    queued: int = 0
    """How many of its turns wait to start."""
    waiting: int = 0
    awaiting: int = 0
    closed: int = 0
    busy: int = 0
    """Whether it counts as live for its parent. For a root, whether the tree is not quiet."""
    children: int = 0
    live: int = 0
    """How many children are busy."""
    asks: int = 0
    """Pending interactions in the subtree."""
    mailed: int = 0
    """Whether its inbox has ever held anything. Most never do, and so need no look."""
    owner: str | None = None
    """On a root, or a job apart: the process that runs it."""
    apart: int = 0
    """On a job of a group: whether it has an owner of its own. See `tree/owners.py`."""
    served: int = 0
    """On a root: whether a server started it, and so may resume it."""
    placed: int = 0
    """On a root: whether workers run its turns one by one, so that it has no owner."""
    restored: int = 0
    """On a root: it was live when its backup was made, so it waits for a person to resume it."""
    barrier: str | None = None
    barrier_deadline: float | None = None
    history_start: int = 0
    """The `seq` before which a compaction has replaced all that the model would be shown."""
    source: str | None = None
    folder: str | None = None
    """On a root or a job: the MODULE:OBJECT that a command ran, and the folder that it ran in."""
    holders: str | None = None
    """Once it has had a handoff: the agents that lead from its target to `agent`, with spaces."""
    outcome: OutcomeKind | None = None
    """Of its latest turn, once that has ended."""
    search: str | None = None
    """On a root that was given a title: that, in the form that a search compares."""
    sponsor: str | None = None
    """The tree whose middleware or the like began this one. Users are not shown such trees."""

    @property
    def has_work(self) -> bool:
        return bool(self.busy or self.queued)

    @property
    def is_group(self) -> bool:
        return self.kind == "group"

    @property
    def depth(self) -> int:
        return self.path.count("/")

    @property
    def lineage(self) -> list[str]:
        return self.path.split("/")


class TurnRow(Struct, kw_only=True, gc=False):
    id: str
    root: str
    session: str
    number: int
    chain: int
    """The number of the turn that this one retries or was woken for, else its own."""
    origin: str
    """The turn that came from outside the tree and caused this one, or else its own id."""
    user_id: str | None = None
    parent: str | None = None
    """The parent of the turn's session."""
    parent_turn: str | None = None
    key: str | None = None
    job_group: str | None = None
    job_round: Literal["reported", "past"] | None = None
    """Whether a wait has reported its whole group, and whether that has since started afresh."""
    state: Literal["queued", "running", "done"] = "queued"
    epoch: int = 0
    """Rises whenever the turn changes owner. Writes under an older epoch are refused."""
    crashes: int = 0
    """How often its process was lost while `crashed_at` was the `seq` of its last progress."""
    crashed_at: int = 0
    created: float = 0
    started: float | None = None
    ended: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    requests: int = 0
    usd: float | None = None
    usd_is_partial: int = 0
    reused: int = 0
    saved_usd: float = 0
    spec: Spec
    outcome: Outcome | None = None

    @property
    def usage(self) -> Usage:
        """Of this turn alone, without its children."""
        counts = (self.input_tokens, self.output_tokens, self.cached_tokens, self.requests)
        return Usage(*counts, self.usd, bool(self.usd_is_partial), self.reused, self.saved_usd)


class JobGroup(Struct):
    """The jobs that one user started under one name and folder, from outside any session."""

    session: str
    app: str
    user_id: str | None
    folder: str
    name: str
    limits: dict[str, Any]
    scope: Scope
    """What its jobs inherit, as a turn's children inherit that turn's."""


def turn_id(session: str, number: int) -> str:
    return f"{session}.{number}"
