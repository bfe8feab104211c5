"""The scopes that a token can have, and which of them an operation needs."""

from collections.abc import Sequence
from typing import Literal

MEANINGS = {
    "chat": "Talk to saved agents and teams that take chat, and read its own user's sessions.",
    "approve": "Approve and deny tool calls: its own user's or, with no user or chat, everyone's.",
    "users": "Act for any user, and make tokens for them with no more than its own scopes.",
    "config": "Import and export definitions.",
    "admin": "Everything, which includes running commands on the server's machine.",
    "agents:read": "Read agents and personas, with their prompts.",
    "agents:write": "Also change them, short of giving them access to the machine.",
    "teams:read": "Read teams, orchestrations and all their runs.",
    "teams:write": "Also change them, and start runs.",
    "models:read": "Read saved models, without their keys.",
    "models:write": "Also change and test them.",
    "mcp:read": "Read MCP servers, without their secrets.",
    "mcp:write": "Also change and test those that have a URL.",
    "sessions:read": "Read every user's sessions, requests, logs and usage.",
    "sessions:write": "Also start, steer, resume, fork, merge and erase them.",
}
"""What each scope lets a token do."""
SCOPES = tuple(MEANINGS)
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
