"""The controls of a definition's form, worked out from its type."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from retinue.console.wording import sentence
from retinue.definitions.base import Definition, Fields
from retinue.definitions.models import PROVIDERS
from retinue.definitions.orchestrations import COORDINATING_ROLES

LABELS = {
    "api_key": "API key",
    "api_version": "API version",
    "base_url": "Base URL",
    "url": "URL",
    "sse": "SSE",
    "usd": "USD",
    "oauth_client_id": "OAuth client id",
    "oauth_port": "OAuth port",
    "mcp_servers": "MCP servers",
    "env": "Environment variables",
    "args": "Arguments",
    "agent_name": "Agent",
    "source": "From",
    "target": "To",
    "handoff": "How",
    "delegation": "Enable delegation",
    "dedupe_tools": "Deduplicate tools",
    "chat_enabled": "Take chat",
    "background": "Background delegation",
}
HELP = {
    "name": "Lowercase letters, digits, _ and -. It cannot change later.",
    "agents.description": "A parent reads this to decide when to delegate here.",
    "agents.model": "A saved model, or provider:model. Empty: the parent's or the default.",
    "agents.lifecycle": "As a child, spawn starts fresh and persistent keeps its conversation.",
    "agents.confirm_before": "Tools that wait for a person's approval.",
    "agents.capabilities": "A YAML list, such as [memory, knowledge].",
    "tools": "all is every tool of the MCP servers, the HTTP tools and the core built-ins.",
    "teams.entry_agent": "It talks to the user.",
    "teams.relations": "Who may delegate, or hand off, to whom.",
    "teams.tool_prefix": "Delegation tools are named spawn_NAME or transfer_to_NAME.",
    "models.model": "The provider's own name for it, such as gpt-5 or llama3.2.",
    "models.api_key": "Stored encrypted and never shown. Default: the provider's variable.",
    "models.base_url": "Only for a server of your own, such as http://127.0.0.1:8000/v1.",
    "mcp_servers.command": "A program to start, without its arguments. Give this or a URL.",
    "environments.workspace": "The folder that agents work in.",
    "models.price": "USD per million tokens.",
    "orchestrations.participants": "A role may be aggregator, router, manager or judge.",
    "orchestrations.settings.router_rules": "The first rule whose words are in the task chooses.",
    "orchestrations.settings.default": "Takes what no rule matches, if there is no router agent.",
    "orchestrations.settings.max_concurrency": "How many participants work at once.",
    "environments.network": "none, unrestricted, or each allowed host. Default: none in a sandbox.",
}
REFERENCES = {
    "persona": ("personas",),
    "environment": ("environments",),
    "vault": ("vaults",),
    "vaults": ("vaults",),
    "mcp_servers": ("mcp_servers",),
    "entry_agent": ("agents",),
    "source": ("agents",),
    **dict.fromkeys(
        ("target", "agent_name", "manager", "judge", "aggregator", "router_agent", "default"),
        ("agents", "teams", "orchestrations", "workflows"),
    ),
}
"""The kinds whose names a field holds."""
STRATEGIES_OF_SETTING = {
    "max_concurrency": ("parallel", "hierarchical"),
    "rounds": ("debate",),
    "router_rules": ("router",),
    "router_agent": ("router",),
    "default": ("router",),
    "model": tuple(COORDINATING_ROLES),
    **{role: (strategy,) for strategy, role in COORDINATING_ROLES.items()},
}
"""The strategies that read each of an orchestration's settings."""
_PROSE = ("description", "system_prompt", "content")


@dataclass
class Control:
    path: tuple[str, ...]
    widget: str
    label: str
    help: str = ""
    default: Any = None
    required: bool = False
    secret: bool = False
    options: tuple[str, ...] = ()
    parts: list["Control"] = field(default_factory=list)
    """The controls of a group, or the columns of rows."""
    strategies: tuple[str, ...] = ()
    """It is shown only for these."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def key(self) -> str:
        return self.path[-1]

    def leaves(self) -> Iterator["Control"]:
        for part in self.parts if self.widget == "group" else ():
            yield from part.leaves()
        if self.widget != "group":
            yield self


def controls(kind: str, cls: type[Fields], above: tuple[str, ...] = ()) -> list[Control]:
    found = []
    for key, info in cls.model_fields.items():
        path = (*above, key)
        name, hint = ".".join(path), _bare(info.annotation)
        control = Control(
            path,
            _widget(key, hint),
            LABELS.get(key) or sentence(key.replace("_", " ")),
            HELP.get(f"{kind}.{name}") or HELP.get(name) or info.description or "",
            None if info.is_required() or info.default_factory else info.default,
            info.is_required(),
            issubclass(cls, Definition) and key in cls.secret_fields,
            _options(hint),
        )
        if kind == "orchestrations" and above == ("settings",):
            control.strategies = STRATEGIES_OF_SETTING[key]
        if (kind, name) == ("models", "model"):
            control.widget, control.options = "model", tuple(PROVIDERS)
        elif control.secret and control.widget == "text":
            control.widget = "secret"
        elif key == "handoff":
            control.widget, control.options = "either", ("Delegates", "Hands off")
        elif key == "router_rules":
            control.parts = [
                Control((*path, "key"), "text", "Words in the task"),
                Control((*path, "target"), "select", "Goes to", required=True),
            ]
        elif control.widget in ("group", "rows"):
            control.parts = controls(kind, (get_args(hint) or [hint])[0], path)
        elif control.widget == "pairs":
            control.parts = [
                Control((*path, "key"), "text", "Name"),
                Control((*path, "value"), "text", "Value", secret=control.secret),
            ]
            if control.secret:  # the name under which the row's secret is stored
                control.parts.append(Control((*path, "was"), "hidden", ""))
        elif control.widget == "list":
            control.parts = [Control((*path, "item"), "prose", control.label)]
        found.append(control)
    return found


def _bare(hint: Any) -> Any:
    """Without annotations, and without None as a choice. Of several types, the last counts."""
    if get_origin(hint) is Annotated:
        return _bare(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return _bare([each for each in get_args(hint) if each is not NoneType][-1])
    return hint


def _widget(key: str, hint: Any) -> str:
    origin = get_origin(hint)
    inner = _bare(get_args(hint)[-1]) if origin in (list, dict) else None
    if hint is bool:
        return "switch"
    if hint in (int, float):
        return "number"
    if origin is Literal or (hint is str and key in REFERENCES):
        return "select"
    if hint is str:
        return "prose" if key in _PROSE else "text"
    if inner is str and origin is dict:
        return "pairs"
    if inner is str:
        return "choices" if key in (*REFERENCES, "tools") else "list"
    if get_origin(inner) is Literal and origin is list:
        return "choices"
    if origin is list and _has_fields(inner) and key != "capabilities":
        return "rows"
    return "group" if _has_fields(hint) else "yaml"


def _has_fields(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Fields)


def _options(hint: Any) -> tuple[str, ...]:
    item = get_args(hint)[0] if get_origin(hint) is list else hint
    return get_args(item) if get_origin(item) is Literal else ()
