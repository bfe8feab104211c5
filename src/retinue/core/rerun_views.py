"""What the operations on requests, recordings and pairs of trees answer with."""

from typing import Any

from retinue.core.outcomes import Usage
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
