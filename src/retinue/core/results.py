"""A turn's outcome as the code that asked for it gets it."""

from typing import Any, Generic

from typing_extensions import TypeVar

from retinue.core.interactions import PendingInteraction
from retinue.core.outcomes import OutcomeKind, Usage
from retinue.core.values import Portable
from retinue.errors import RetinueError

Output = TypeVar("Output", default=Any, covariant=True)


class RunResult(Portable, Generic[Output], omit_defaults=True):
    """`usage` covers the turn and all that it caused. Without a result, `output` is partial."""

    session_id: str
    turn: int
    outcome: OutcomeKind
    output: Output
    error: str | None
    usage: Usage
    interactions: list[PendingInteraction] = []
    branch: str | None = None
    worktree: str | None = None
    """Where its changes are, if it has a worktree and made any."""
    failed_calls: int = 0
    """Of a workflow or orchestration that went on without them. A retry continues those."""
    blocked: bool = False
    """Middleware failed the turn, and `error` is its reason."""
    agent: str | None = None
    """Who answered, in a session that has had a handoff."""
    budget: str | None = None
    """The name of the budget across runs that ended it as `limit-reached`, if one did."""


class TurnFailed(RetinueError):
    """A run had an outcome other than `result`."""

    code = "TURN_FAILED"

    def __init__(self, result: RunResult, target: str = "") -> None:
        cause = f"{target} failed ({result.outcome})" if target else result.outcome
        super().__init__(f"{cause}: {result.error}")
        self.result = result
        self.interactions = result.interactions

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,), {"args": self.args, **vars(self)}


class NeedsInput(TurnFailed):
    """The run waits for people. It goes on when its `interactions` are answered."""
