"""What the operations on requests, recordings and pairs of trees answer with."""

from typing import Any, Literal

from retinue.core.outcomes import OutcomeKind, Usage
from retinue.core.views import ToolCallView, View


class RequestView(View):
    """One request to a model, and what came of it."""

    number: int
    """Among those of its session, from 1. It is the `step` of a fork."""
    turn: int
    seq: int
    """Of the event that holds its reply."""
    time: float
    model: str
    body: dict[str, Any] | None
    """In the provider's format, without headers. None unless it was asked for."""
    inexact: str | None
    """Why `body` may differ from what was sent."""
    aside: bool
    """Its reply is not in the conversation: it is a summary, it failed, or middleware took it."""
    reused: bool
    """It was not sent, since an earlier run had its reply."""
    text: str
    tool_calls: list[ToolCallView]
    error: str | None
    usage: Usage | None


class RecordingFile(View):
    text: str
    """YAML."""
    sessions: int
    requests: int
    warnings: list[str]


class Side(View):
    """One of two trees that are compared. Its outcome is that of its latest turn."""

    session_id: str
    target: str
    outcome: OutcomeKind
    output: str
    error: str | None
    seconds: float
    """For how long its turns ran."""
    sessions: int
    usage: Usage


class Parting(View):
    """The first difference between two trees."""

    kind: Literal["request", "reply", "step", "outcome", "session"]
    """A `reply` differs although its request is the same. A `session` is in only one tree."""
    agent: str
    a: str | None
    b: str | None
    """The session in each."""
    step: int | None
    """The number of the request."""
    diff: str


class Comparison(View):
    a: Side
    b: Side
    parting: Parting | None
    """None if they did the same, apart from ids, times and the order in which siblings ended.

    What an unfinished tree has yet to do, or to get an answer to, is not compared."""
