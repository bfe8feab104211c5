"""What an agent's `options` may hold, for each coding-agent engine."""

from typing import Literal

from pydantic import Field, JsonValue

from retinue.core.records import PermissionMode
from retinue.definitions.base import Fields
from retinue.definitions.models import Price


class CodingOptions(Fields):
    price: Price | None = Field(default=None, description="For a model whose price is not listed.")


class ClaudeOptions(CodingOptions):
    disallowed_tools: list[str] = Field(default=[], description="Claude Code tools to take away.")
    setting_sources: list[Literal["user", "project", "local"]] = Field(
        default=[],
        description="Settings files to load. Their rules and hooks act without approval.",
    )
    settings: dict[str, JsonValue] = Field(default={}, description="As in a settings.json.")
    agents: dict[str, dict[str, JsonValue]] = Field(
        default={}, description="Subagent types, by name."
    )


class CodexOptions(CodingOptions):
    config: dict[str, JsonValue] = Field(default={}, description="As in a config.toml.")


class AcpOptions(CodingOptions):
    modes: dict[PermissionMode, str] = Field(
        default={}, description="The program's own mode for each permission mode."
    )
    config: dict[str, str] = Field(default={}, description="The program's session options, by id.")


ENGINE_OPTIONS: dict[str, type[CodingOptions]] = {
    "claude": ClaudeOptions,
    "codex": CodexOptions,
    "acp": AcpOptions,
}
