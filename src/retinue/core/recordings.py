"""A recording: all of a tree that another can reuse. It comes from the store or from a file."""

from typing import Literal

from retinue.core import events
from retinue.core.events import Message
from retinue.core.interactions import Answer
from retinue.core.outcomes import Outcome, Usage
from retinue.core.prompts import ModelSpec, StoredPrompt
from retinue.core.values import Value

RecordedEvent = (
    events.Message
    | events.Reply
    | events.ToolResult
    | events.Aside
    | events.Edited
    | events.Compacted
    | events.SetAside
    | events.Withdrawn
    | events.StepEnded
    | events.CallEnded
)


class Made(Value):
    """A call as middleware passed it on, and the result that middleware was given."""

    name: str
    arguments: str | None
    """None if a file leaves them out."""
    result: events.ToolResult | None


class RecordedProgram(Value):
    """What decides whether the turn of a command or a coding agent would be the same again."""

    input: str
    """A digest of what it was given: its task, attachments, model, permission mode and so on."""
    uses: dict[str, str]
    """By name, a digest of its own definition and of each that it could or did delegate to."""
    names: tuple[str, ...] = ()
    """The agents, tools and steps that were at work in it."""
    usage: Usage | None = None


class RecordedTurn(Value):
    input: int = 1
    """Which of the tree's inputs caused it, from 1. It is 0 for a person's message to a child."""
    cause: Literal["task", "retry", "mail"] = "task"
    key: str = ""
    """A digest of the call that dispatched it."""
    events: list[RecordedEvent] = []
    opening: int = 0
    """Which of the events is its task. Mail that an earlier turn left unread comes before it."""
    outcome: Outcome | None = None
    program: RecordedProgram | None = None
    not_run: tuple[str, ...] = ()
    """The calls that neither started nor were denied by a person."""
    answers: dict[str, dict[str, Answer]] = {}
    """What people said to approvals, by call and then by the tool that they were asked about.

    That is the call's own, or the one that would read what a delegation attaches."""
    unanswered: tuple[str, ...] = ()
    """The questions that a workflow asked and that no person answered."""
    made: dict[str, list[Made]] = {}
    """In a file, what stands for `ToolResult.sealed`."""
    stopped_by_parent: bool = False
    seconds: float = 0
    """How long it took, if its parent stopped or steered it."""
    settled: bool = False
    """It had ended before a fork's cut, so it ends in the same way, even if that is a failure."""

    def delegated_task(self) -> Message | None:
        """Its task, if a call dispatched it."""
        opening = self.events[self.opening] if self.key and self.events else None
        return opening if isinstance(opening, Message) else None


class RecordedSession(Value):
    id: str
    target: str
    engine: str = "loop"
    parent: str | None = None
    turns: list[RecordedTurn] = []
    agents: tuple[str, ...] = ()
    """Those that held it, if any is not named as its target is."""
    began_with: list[RecordedEvent] = []
    """An earlier conversation that it was given."""

    @property
    def first_task(self) -> str:
        said = (event for turn in self.turns for event in turn.events)
        return next((event.text for event in said if isinstance(event, events.Message)), "")

    def history(self) -> list[events.Event]:
        """Of all its turns. A `place` is an index into this."""
        own = (event for turn in self.turns for event in (events.TurnStarted(), *turn.events))
        return [*self.began_with, *own]


class Recording(Value):
    sessions: list[RecordedSession]
    """The root comes first, and each parent before its children."""
    prompts: dict[str, StoredPrompt] = {}
    default_model: ModelSpec | None = None
    """What agents that name no model had."""
    files: dict[str, bytes] = {}
    """By hash, what was attached to results, delegations, and messages to a running turn."""


class Cut(Value):
    """Where one session of a fork goes its own way."""

    session: str
    step: int
    message: str | None = None
    model: str | None = None
    snapshots: tuple[str, str] | None = None
    """Its `own` and `saved` from there on, if it gets another definition."""


class Rerun(Value):
    """What a new tree may take from an old one. The new tree holds it as a blob."""

    recording: Recording
    again: tuple[str, ...] = ()
    """The tools, steps and agents whose work is done again."""
    strict: bool = False
    """Nothing is sent, and any difference ends the run."""
    may_approve: bool = False
    """Whether its caller could give the approvals that the old tree was given."""
    cut: Cut | None = None
