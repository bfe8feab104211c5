"""Jobs and rooms."""

from typing import Annotated

from msgspec import Meta

from retinue.core import views
from retinue.service.operations.base import Count, Folder, Id, Name, Operation, Position, Seconds
from retinue.service.operations.work import Task


class RunJob(Task[views.Job], kw_only=True):
    agent: Id | None = None
    """Without one, the prompt is a shell command."""
    entry: Id | None = None
    """If `agent` is a file, which of its teams or agents."""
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
