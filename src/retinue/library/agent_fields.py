"""The keywords of `Agent` that go straight into its definition, as type checkers see them."""

from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from retinue.core.records import PermissionMode
from retinue.definitions.agents import EngineName, Persona, WorktreeSettings
from retinue.definitions.capabilities import Capability
from retinue.definitions.limits import Limits
from retinue.definitions.models import ModelSettings
from retinue.definitions.resources import Environment, McpServer, Vault

T = TypeVar("T")
Returns: TypeAlias = T | Awaitable[T]
"""What a function gives, whether or not it is async."""


class AgentFields(TypedDict, total=False):
    description: str
    enabled: bool
    engine: EngineName
    model_settings: ModelSettings | Mapping[str, Any]
    persona: Persona | str | None
    lifecycle: Literal["spawn", "persistent"]
    limits: Limits | Mapping[str, Any] | None

    optional_tools: Sequence[Literal["web_search"]]
    disallowed_tools: Sequence[str]
    shell_commands: Sequence[str]
    tool_execution: Literal["sequential", "parallel"]
    mcp_servers: Sequence[McpServer | str | Path]
    """Also paths of `mcpServers` JSON files."""
    skills: Sequence[str | Path]
    plugins: Sequence[str | Path]
    capabilities: Sequence[Capability | Mapping[str, Any] | str]

    permission_mode: PermissionMode | None
    allow: Sequence[str]
    deny: Sequence[str]
    confirm_before: Sequence[str]
    approval_timeout: float | None

    repository: str | Path | None
    environment: Environment | str | None
    vaults: Sequence[Vault | str]
    isolation: Literal["worktree"] | None
    worktree: WorktreeSettings | Mapping[str, Any] | None

    command: Sequence[str]
    env: Mapping[str, str]
    options: Mapping[str, Any]
    queue: str | None
    folder: str | None
