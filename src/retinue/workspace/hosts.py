"""Patterns of hosts: `example.com`, or `*.example.com` for the names below it."""

from collections.abc import Sequence


def covers(pattern: str, host: str) -> bool:
    """`host` may itself be a pattern."""
    pattern, host = pattern.lower(), host.lower()
    return pattern == host or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def common(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """The patterns for the hosts that both lists allow."""
    narrower = (
        b if covers(a, b) else a for a in first for b in second if covers(a, b) or covers(b, a)
    )
    return tuple(dict.fromkeys(narrower))
