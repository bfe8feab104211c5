"""An agent's definition as Codex's configuration."""

import json
from pathlib import Path
from typing import Any

from retinue.definitions.engine_options import CodexOptions
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.team import SERVER
from retinue.errors import Refused
from retinue.tools.extensions import ServerSettings
from retinue.workspace.boundary import resolved

YEAR_SECONDS = 365 * 24 * 3600

TERMINAL_MODES = {
    "read-only": {"approval_policy": "never"},
    "ask": {"approval_policy": "on-request", "sandbox_mode": "read-only"},
    "accept-edits": {"approval_policy": "on-request"},
    "unrestricted": {},
}
"""The terminal interface has no `untrusted` policy, and asks only to leave its sandbox."""


def config(setup: Setup) -> dict[str, Any]:
    """By dotted path, so that it adds to the user's own config.toml."""
    assert setup.vendor
    mode, vendor = setup.turn.scope.permission_mode, setup.vendor
    deny = setup.turn.scope.deny
    sandbox = {"read-only": "read-only", "unrestricted": "danger-full-access"}
    found: dict[str, Any] = {
        "check_for_update_on_startup": False,
        "allow_login_shell": False,  # whose profile would drop our `retinue` from the PATH
        "features.shell_snapshot": False,  # which would run that profile at each start
        # Its sandbox would otherwise also refuse the socket that `retinue` uses.
        "sandbox_workspace_write.network_access": True,
        **CodexOptions.parse(setup.agent.options).config,
        "approval_policy": "on-request" if mode == "unrestricted" and not deny else "untrusted",
        "approvals_reviewer": "user",
        "sandbox_mode": sandbox.get(mode, "workspace-write"),
        "model": setup.model,
        "model_reasoning_effort": setup.agent.model_settings.reasoning_effort,
        "developer_instructions": setup.instructions or None,
    }
    if (key := vendor.key_variables[0]) in setup.env:  # which the app server does not read itself
        url = setup.env.get(vendor.url_variable) or vendor.url
        own = {"name": "OpenAI" if url == vendor.url else "API", "base_url": url, "env_key": key}
        found.setdefault("model_provider", "retinue")
        found |= {f"model_providers.retinue.{name}": value for name, value in own.items()}
        found.setdefault("shell_environment_policy.exclude", [key])
    if "web_search" in deny:
        found["web_search"] = "disabled"
    for server in setup.servers:
        prefix = f"mcp__{server.name}"  # it does not ask about a tool that says it only reads
        denied = [
            rule.removeprefix(f"{prefix}__") for rule in deny if rule.startswith(f"{prefix}__")
        ]
        if prefix not in deny:
            off = {"disabled_tools": denied} if denied else {}
            found[f"mcp_servers.{server.name}"] = _server(server) | off
    return {name: value for name, value in found.items() if value is not None}


def git_folders(workspace: str) -> list[str]:
    """Where a commit writes. Its sandbox keeps these read-only unless each is named."""
    for folder in (Path(workspace), *Path(workspace).parents):
        if (entry := folder / ".git").is_dir():
            return [str(entry)]
        if entry.is_file():  # of a worktree or a submodule
            own = Path(resolved(entry.read_text().removeprefix("gitdir:").strip(), str(folder)))
            link = own / "commondir"
            shared = [resolved(link.read_text().strip(), str(own))] if link.is_file() else []
            return [str(own), *shared]
    return []


def as_arguments(settings: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """For the terminal interface. Servers' secrets go in variables, which others cannot read."""
    arguments: list[str] = []
    variables: dict[str, str] = {}
    for name, value in settings.items():
        if name.startswith("mcp_servers.") and isinstance(value, dict):
            value = dict(value)
            if env := value.pop("env", None):
                value["env_vars"] = list(env)
                variables |= env
            for header, secret in value.pop("http_headers", {}).items():
                variables[variable := f"MCP_HEADER_{len(variables)}"] = secret
                value.setdefault("env_http_headers", {})[header] = variable
        arguments += ["-c", f"{name}={_toml(value)}"]
    return arguments, variables


def _server(server: ServerSettings) -> dict[str, Any]:
    if server.sse:
        raise Refused(f'Codex cannot reach the MCP server "{server.name}", which speaks SSE.')
    if server.url:
        return {"url": server.url, "http_headers": server.headers, "required": True}
    found = {"command": server.argv[0], "args": server.argv[1:], "env": server.env}
    if server.name != SERVER:
        return found | {"required": True}
    return found | {
        "required": True,
        "default_tools_approval_mode": "approve",
        "omit_tools_from": ["deferred"],  # or the model would have to search for them
        "tool_timeout_sec": YEAR_SECONDS,
        "supports_parallel_tool_calls": True,
    }


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
