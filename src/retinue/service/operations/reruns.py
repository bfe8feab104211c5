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
