"""Seeing what was sent, and running it again."""

from retinue.core import rerun_views, views
from retinue.service.operations.base import Count, Id, Operation


class ListRequests(Operation[views.Page[rerun_views.RequestView]]):
    """A session's requests to its model, oldest first."""

    id: Id
    limit: Count = 1000
    cursor: Count = 1
    """The number of the first."""
    bodies: bool = False
    """Each holds the history before it, so a page with bodies has at most 20."""


class GetRequest(Operation[rerun_views.RequestView]):
    """One request as it was sent."""

    id: Id
    number: Count


class Fork(Operation[views.TurnRef]):
    """Make a tree that is this session's up to a request, from which the session goes its own way.

    It answers with the new root, and the turn of it to wait for.
    """

    session: Id
    step: Count
    """The number of the request."""
    message: str | None = None
    """It replaces the task if that request is the first of a turn, and is added otherwise."""
    model: Id | None = None
    target: Id | None = None
    """An agent, as it is defined now, that takes the session's place."""
    id: Id | None = None
    """The same id again gives the same fork."""
    environ: dict[str, str] | None = None
    system_prompt: str | None = None
    """In place of the agent's own, for this session. No saved definition changes."""


class RunAgain(Operation[views.TurnRef]):
    """Give a root's inputs to a new tree, which has the definitions that are saved now."""

    session: Id
    afresh: bool = False
    """Reuse nothing: send every request, and run every tool."""
    id: Id | None = None
    """The same id again gives the same tree."""


class GetRecording(Operation[rerun_views.RecordingFile]):
    """A session and all below it, as a file that can be replayed."""

    id: Id
    withheld: bool = False
    """Include replies and results as they were before middleware changed them."""


class Compare(Operation[rerun_views.Comparison]):
    a: Id
    b: Id
