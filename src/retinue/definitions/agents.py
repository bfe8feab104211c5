"""Agents, personas and teams."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from retinue.core.records import PermissionMode
from retinue.definitions.base import Definition, Fields, Name
from retinue.definitions.capabilities import Capability
from retinue.definitions.limits import Limits, Seconds
from retinue.definitions.models import ModelSettings
from retinue.definitions.rules import RuleText

EngineName = Literal["loop", "command", "claude", "codex", "acp"]

CORE_TOOLS = ("manage_tasks", "show_structured_output")
"""The built-in tools that `all` selects."""
WORKSPACE_TOOLS = ("read_file", "write_file", "edit_file", "search_files", "list_files", "shell")
WEB_TOOLS = ("web_search", "web_fetch")
CHANGE_TOOLS = ("show_changes", "merge_changes")
"""A coding agent can have these too."""
BUILT_IN_TOOLS = (*CORE_TOOLS, *WORKSPACE_TOOLS, *WEB_TOOLS, *CHANGE_TOOLS, "return_result")
MCP_PREFIX = "mcp__"
"""A name that starts so is an MCP server's, whether or not that server is configured."""


def _selection(value: Any) -> Any:
    return {"all": ["all"], "none": []}.get(value, value) if isinstance(value, str) else value


ToolSelection = Annotated[
    list[str],
    BeforeValidator(_selection, json_schema_input_type=list[str] | Literal["all", "none"]),
    Field(description='"all", or a list of tool names and module:function paths.'),
]
Folder = Annotated[
    str | None, Field(description="Where import paths and relative paths resolve from.")
]

MiddlewarePaths = Annotated[
    list[str], Field(description="module:object of each, outermost first. Children get them too.")
]


def _no_password(source: str) -> str:
    if re.match(r"https?://[^/]*:[^/]*@", source):
        raise ValueError("an address may not hold a password. Put it in a vault.")
    return source


GitSource = Annotated[
    str, AfterValidator(_no_password), Field(description="A path, or a git URL[#ref[:folder]].")
]


def _command_pattern(pattern: str) -> str:
    if not shlex.split(pattern):
        raise ValueError('a command is written as in "git diff *".')
    return pattern


def _inside(pattern: str) -> str:
    if not pattern or pattern.startswith(("/", "~")) or {"..", ".git"} & set(pattern.split("/")):
        raise ValueError("copy takes paths inside the workspace, as in .env or config/*.local.")
    return pattern


class WorktreeSettings(Fields):
    spellings = {"copy": "copy_files"}

    base: str | None = Field(
        default=None, description="A branch, tag or commit. Default: the last commit."
    )
    copy_files: list[Annotated[str, AfterValidator(_inside)]] = Field(
        default=[],
        description="Untracked files to copy in, such as .env. They are never committed.",
    )
    setup: str | None = Field(
        default=None, description="A shell command that makes it ready to work in."
    )


class DialogueLine(Fields):
    role: Literal["user", "assistant"]
    content: str


class Persona(Definition):
    spellings = {"system": "system_prompt"}

    system_prompt: str = ""
    preset_dialogue: list[DialogueLine] = []
    tools: ToolSelection = []
    folder: Folder = None


class AgentDefinition(Definition):
    spellings = {"model_name": "model", "system": "system_prompt"}
    refused = {
        "multiagent": "an agent has no roster. Add relations to a team to let it delegate.",
        "can_spawn": "can_spawn is read-only. Add relations to a team to let an agent delegate.",
        "instructions": 'this is called "system_prompt" here.',
        "handoffs": "in a file, a handoff is a team's relation: {from, to, handoff: true}.",
        "delegates": "in a file, an agent delegates through the relations of a team.",
    }
    secret_fields = ("env",)

    enabled: bool = True
    engine: EngineName = "loop"
    model: str | None = Field(default=None, description="A model's name, or provider:model.")
    fallback_models: list[str] = Field(
        default=[], description="Tried in order when the model fails."
    )
    model_settings: ModelSettings = Field(default_factory=ModelSettings)
    system_prompt: str = ""
    prompt_functions: list[str] = Field(
        default=[], description="module:function of each that adds to the prompt, once a turn."
    )
    persona: Name | None = None
    lifecycle: Literal["spawn", "persistent"] = "spawn"
    output_type: str | None = Field(
        default=None, description="module:Type that validates the result."
    )
    output_validator: str | None = Field(
        default=None, description="module:function that checks the result, and may raise Retry."
    )
    middleware: MiddlewarePaths = []
    limits: Limits | None = None

    tools: ToolSelection = []
    disallowed_tools: list[str] = Field(default=[], description="Taken away, whatever gives them.")
    optional_tools: list[Literal["web_search"]] = Field(
        [], description="It runs even on a model that cannot carry these out."
    )
    shell_commands: list[Annotated[str, AfterValidator(_command_pattern)]] = Field(
        default=[], description='If any, the shell runs only these, as in "git diff *".'
    )
    tool_execution: Literal["sequential", "parallel"] = "sequential"
    mcp_servers: list[Name] = []
    skills: list[GitSource] = []
    plugins: list[GitSource] = []
    capabilities: list[Capability] = []

    permission_mode: PermissionMode | None = None
    allow: list[RuleText] = Field(
        default=[], description='Run without asking, as in "shell(pytest *)".'
    )
    deny: list[RuleText] = Field(default=[], description='Never run, as in "read_file(.env)".')
    confirm_before: list[str] = []
    approval_timeout: Seconds | None = Field(
        default=None, description="Deny after this many seconds."
    )

    repository: GitSource | None = None
    environment: Name | None = None
    vaults: list[Name] = []
    isolation: Literal["worktree"] | None = None
    worktree: WorktreeSettings | None = Field(
        default=None, description="How one is prepared. It implies it."
    )
    command: list[str] = Field(default=[], description="The program of a command or acp agent.")
    env: dict[str, str] = Field(
        default={}, repr=False, description="Variables for the agent's process."
    )
    options: dict[str, JsonValue] = Field(
        default={}, description="Settings of a coding-agent engine."
    )
    queue: Name | None = Field(
        default=None, description="Only workers of this queue run its turns."
    )
    folder: Folder = None

    @property
    def has_worktree(self) -> bool:
        return bool(self.isolation or self.worktree)


class Relation(Fields):
    spellings = {"from": "source", "to": "target"}

    source: Name
    target: Name
    handoff: bool = Field(default=False, description="The session goes on as the target.")

    @model_validator(mode="after")
    def _two_ends(self) -> "Relation":
        if self.source == self.target:
            raise ValueError(f'"{self.source}" cannot delegate to itself. Remove this relation.')
        return self


class Team(Definition):
    entry_agent: Name
    relations: list[Relation] = []
    chat_enabled: bool = True
    delegation: bool = Field(default=True, description="Off: no delegation tools are generated.")
    background: bool = Field(
        default=True,
        description="Off: no background calls and no manage_children tool, for small models.",
    )
    tool_prefix: Literal["spawn", "transfer_to"] = "spawn"
    dedupe_tools: bool = Field(
        default=False, description="Hide a parent's tools that its children have."
    )
    limits: Limits | None = None
