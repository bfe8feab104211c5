"""What the operations on sessions' worktrees answer with."""

from typing import Literal

from retinue.core.views import View

WorktreeState = Literal["working", "uncommitted", "unmerged", "merged", "empty"]
"""A worktree that is `merged` or `empty` holds nothing that its target branch lacks."""

MergeStatus = Literal["merged", "empty", "conflict", "failed", "rejected", "blocked"]
"""`failed` is the check's or the set-up's verdict, and `rejected` that of a git hook."""


class ChangedFile(View):
    path: str
    added: int | None
    removed: int | None
    """Lines, or None for a binary file."""


class Changes(View):
    """What a session has changed since it parted from `into`, committed or not."""

    session_id: str
    branch: str
    into: str
    worktree: str | None
    """None once it is removed."""
    state: WorktreeState
    files: list[ChangedFile]
    patch: str
    is_cut: bool
    """The patch is only the start of a longer one."""
    uncommitted: list[str]
    withheld: list[str]
    """Files that the reader's deny rules keep from it."""
    version: str = ""
    """Names all of these changes, whichever paths are shown. A merge takes it as `seen`."""


class MergeReport(View):
    """Unless its status is `merged`, the branch `into` has not moved."""

    session_id: str
    branch: str
    into: str
    status: MergeStatus
    detail: str = ""
    commit: str | None = None
    conflicts: list[str] = []
    follow_up: int | None = None
    """The session's turn in which it puts that right, if it was sent back."""

    @property
    def has_landed(self) -> bool:
        return self.status in ("merged", "empty")

    def describe(self) -> str:
        heading = f"{self.status}: {self.branch} -> {self.into or '?'} (session {self.session_id})"
        sent = f"It went back to the session, as turn {self.follow_up}." if self.follow_up else ""
        return "\n".join(filter(None, (heading, self.detail, sent)))


class WorktreeView(View):
    session_id: str
    title: str
    """Empty when the session has been pruned."""
    branch: str
    into: str
    worktree: str
    repository: str
    state: WorktreeState
    removed: bool = False
