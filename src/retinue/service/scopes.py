"""The scopes that a token can have, and which of them an operation needs."""

from collections.abc import Sequence
from typing import Literal

AREAS = ("agents", "teams", "models", "mcp", "sessions")
SCOPES = (
    *("chat", "approve", "users", "config", "admin"),
    *(f"{area}:{access}" for area in AREAS for access in ("read", "write")),
)
READ = ("chat", "sessions:read")
WRITE = ("chat", "sessions:write")
"""One of these is needed to read, or to change, any session."""

AREA_OF_KIND = {
    "agents": "agents",
    "personas": "agents",
    "teams": "teams",
    "orchestrations": "teams",
    "models": "models",
    "mcp_servers": "mcp",
}
"""The other kinds of definition are for admins."""


def grants(held: Sequence[str], scope: str) -> bool:
    """`admin` includes every scope, and writing an area includes reading it."""
    return "admin" in held or scope in held or scope.replace(":read", ":write") in held


def scope_of_kind(kind: str, access: Literal["read", "write"]) -> str:
    return f"{AREA_OF_KIND[kind]}:{access}" if kind in AREA_OF_KIND else "admin"
