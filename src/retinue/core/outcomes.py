"""How a turn ended, and what it used."""

from typing import Literal

from retinue.core.values import Value

OutcomeKind = Literal[
    "result",
    "failed",
    "api-error",
    "failed-unreturned",
    "abandoned",
    "hangup",
    "adopted",
    "limit-reached",
    "pending",
]


class Usage(Value, omit_defaults=False, gc=False):
    """`input_tokens` includes the cached ones. `usd` is None when no price is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    requests: int = 0
    usd: float | None = None
    usd_is_partial: bool = False
    """Some of the tokens have no known price, so the cost is at least `usd`."""
    reused: int = 0
    """Requests that were not sent, since an earlier run had their replies. No other field counts
    them."""
    saved_usd: float = 0
    """What those had cost, as far as prices are known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def savings(self) -> str:
        """As in "reused 22 of 24 requests, saved $0.41". Empty if none was reused."""
        if not self.reused:
            return ""
        total, usd = self.reused + self.requests, self.saved_usd
        saved = f", saved ${usd:,.{2 if usd >= 0.01 else 4}f}" if usd else ""
        return f"reused {self.reused:,} of {total:,} request{'s' * (total > 1)}{saved}"

    def __add__(self, other: "Usage") -> "Usage":
        priced = self.usd is not None or other.usd is not None
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.requests + other.requests,
            (self.usd or 0) + (other.usd or 0) if priced else None,
            priced and (self._has_unpriced_tokens or other._has_unpriced_tokens),
            self.reused + other.reused,
            self.saved_usd + other.saved_usd,
        )

    @property
    def _has_unpriced_tokens(self) -> bool:
        return self.usd_is_partial or (self.usd is None and self.tokens > 0)


class Outcome(Value, gc=False):
    """How a turn ended. Unless it is a result, `error` is the cause and `output` partial work."""

    kind: OutcomeKind
    output: str = ""
    error: str | None = None
    then: Literal["finish", "await"] | None = None
    """An explicit return: `finish` stops live work, and `await` leaves it running."""
    until_group: str | None = None
    """With `await`: wake the session once, when every job of this group has ended."""
    barrier_seconds: float | None = None
    stopped: tuple[str, ...] = ()
    """The children that were still live, and ended with this turn."""
    changes: str = ""
    """The branch and diff of its worktree, when `output` is typed and so cannot hold them."""
    branch: str | None = None
    worktree: str | None = None
    """Where its changes are, if it has a worktree and made any."""
    failed_calls: int = 0
    """How many of a workflow's or orchestration's calls, at any depth, gave no result."""
    meter: str = ""
    """Of the budget that had no room for its next request, if that ended it."""
    blocked: bool = False
    """Middleware failed the turn, and `error` is its reason."""
    agent: str | None = None
    """Who ended the turn, in a session that has had a handoff."""
