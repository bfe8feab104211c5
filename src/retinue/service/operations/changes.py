"""Requests about the work in sessions' worktrees."""

from typing import Annotated

from msgspec import Meta

from retinue.core.changes import Changes, MergeReport, WorktreeView
from retinue.service.operations.base import Folder, Id, Operation

Text = Annotated[str, Meta(min_length=1, max_length=100_000, pattern="^[^\0]*$")]


class GetChanges(Operation[Changes]):
    """A session's diff. Inside a session, that of any other in its tree."""

    id: Id
    paths: list[Folder] = []
    """Only these files or folders, from the repository's root or from `folder`."""
    folder: Folder = ""


class MergeChanges(Operation[list[MergeReport]]):
    """Land sessions' branches, one at a time. One that cannot land does not hold up the rest."""

    ids: Annotated[list[Id], Meta(min_length=1, max_length=1000)]
    squash: bool = False
    verify: Text | None = None
    """A shell command that must pass on the merged result."""
    into: Id | None = None
    """By default, the branch that each worktree came from."""
    message: Text | None = None
    send_back: bool = False
    """After a conflict, a failed check or a hook's rejection, give the session a follow-up."""
    folder: Folder = ""
    environ: dict[str, str] | None = None
    """The caller's variables, for the check's PATH and the follow-up's keys."""
    seen: Annotated[list[Id], Meta(max_length=1000)] | None = None
    """The `version` of each one's changes as they were read. Any other is `blocked`."""


class ListWorktrees(Operation[list[WorktreeView]]):
    """Those on this machine, oldest first."""


class RemoveWorktrees(Operation[list[WorktreeView]]):
    """Without ids, remove those that are merged or empty. With ids, those, whatever they hold."""

    ids: list[Id] = []
