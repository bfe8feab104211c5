"""An agent's skills, plugins and MCP servers, resolved for whichever engine runs it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retinue.core.records import Scope
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.resources import McpServer, Vault
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.journal.secrets import reveal
from retinue.workspace.boundary import resolved
from retinue.workspace.plugins import Plugin, read_plugin
from retinue.workspace.repositories import fetch, is_remote
from retinue.workspace.skills import Skill, read_skills
from retinue.workspace.vaults import guard_keys, revealed_headers

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")


@dataclass(frozen=True)
class ServerSettings:
    """An MCP server with its variables filled in. It has either `argv` or `url`."""

    name: str
    argv: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str = ""
    readable: tuple[str, ...] = ()
    """What a sandbox must show for it to start."""
    url: str = ""
    sse: bool = False
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """With the vaults' secrets. A program that must not hold them gets a `workspace.relay`."""
    vault: str = ""
    """The one that holds a sign-in to it."""
    login_options: tuple[str, ...] = ()
    """What `retinue vault login` needs for it, besides its address."""


@dataclass
class Extensions:
    skills: list[Skill]
    plugins: list[Plugin]
    mcp_servers: list[ServerSettings]
    """The enabled ones that the agent lists."""
    plugin_servers: list[ServerSettings]
    """Those of its plugins, for an engine that does not load plugins itself."""
    warnings: list[str]
    """What was left out, besides what each plugin reports."""

    @property
    def all_skills(self) -> list[Skill]:
        """With those of its plugins."""
        return [*self.skills, *(skill for plugin in self.plugins for skill in plugin.skills)]

    @property
    def readable(self) -> list[str]:
        """What a sandbox must show."""
        folders = [each.folder for each in self.skills] + [each.folder for each in self.plugins]
        return folders + [path for server in self.mcp_servers for path in server.readable]


async def extensions_of(turn: Turn) -> Extensions:
    """Clones the git URLs among them. Raises `RetinueError` if one cannot be read."""
    agent, plan, scope = turn.target.agent, turn.plan, turn.scope
    assert agent

    async def located(text: str) -> Path:
        if is_remote(text):
            return Path(await fetch(text, plan.keyring(scope.vaults)))
        return Path(resolved(text, agent.folder))

    found = [_skills(plan, await located(text)) for text in agent.skills]
    plugins = [_plugin(plan, await located(text)) for text in agent.plugins]
    listed = (plan.definitions.get(McpServer, name) for name in agent.mcp_servers)
    extensions = Extensions(
        list(dict.fromkeys(skill for skills, _ in found for skill in skills)),
        plugins,
        [server_settings(plan, scope, server) for server in listed if server.enabled],
        [],
        [warning for _, warnings in found for warning in warnings],
    )
    for plugin in plugins:
        for server in (server for server in plugin.mcp_servers if server.enabled):
            try:
                settings = server_settings(plan, scope, server, [plugin.folder])
                extensions.plugin_servers.append(settings)
            except DefinitionError as error:
                extensions.warnings.append(f"{error} Its tools are left out.")
    return extensions


def check_extensions(plan: Plan, agent: AgentDefinition, scope: Scope) -> None:
    """Raise `DefinitionError` for a local skill or plugin, or a variable, that is missing."""
    for texts, read in ((agent.skills, _skills), (agent.plugins, _plugin)):
        for text in texts:
            if not is_remote(text):
                read(plan, Path(resolved(text, agent.folder)))
    for name in agent.mcp_servers:
        if (server := plan.definitions.get(McpServer, name)).enabled:
            server_settings(plan, scope, server)


def server_settings(
    plan: Plan, scope: Scope, server: McpServer, readable: Sequence[str] = ()
) -> ServerSettings:
    who, environ = f'the MCP server "{server.name}"', plan.environ
    if server.url:
        if not (url := reveal(server.url, environ, who)).startswith(("http://", "https://")):
            raise DefinitionError(f"the address of {who} must start with http:// or https://.")
        guard_keys(plan.pool, own := revealed_headers(server.headers, environ, who))
        headers = plan.keyring(scope.vaults).headers_for(url, own)
        vaults = (plan.definitions.find(Vault, name) for name in scope.vaults or ())
        return ServerSettings(
            server.name,
            url=url,
            sse=server.sse,
            headers=headers,
            vault=next((vault.name for vault in vaults if vault and url in vault.sign_ins), ""),
            login_options=tuple(_login_options(server)),
        )
    env = {name: reveal(value, environ, who) for name, value in server.env.items()}
    guard_keys(plan.pool, env)
    argv = [reveal(part, environ, who) for part in (server.command or "", *server.args)]
    folder, shown = server.folder or scope.workspace, list(readable)
    # The program and its script are named in full, since a sandbox does not start in `folder`.
    script = next((i for i, part in enumerate(argv) if part.endswith(_SCRIPTS)), 0)
    for position in {0, script}:
        path = os.path.abspath(os.path.join(folder, os.path.expanduser(argv[position])))
        if (position or os.sep in argv[0]) and os.path.isfile(path):
            argv[position] = path
            shown.append(path)
    cwd = scope.workspace if scope.sandbox else folder
    return ServerSettings(server.name, tuple(argv), env, cwd, tuple(shown))


def _login_options(server: McpServer) -> Iterator[str]:
    if server.sse:
        yield "--sse"
    if server.oauth_client_id:
        yield from ("--client-id", server.oauth_client_id)
    if server.oauth_port:
        yield from ("--port", str(server.oauth_port))


def _skills(plan: Plan, path: Path) -> tuple[list[Skill], list[str]]:
    warnings: list[str] = []
    return plan.once(("skills", path), lambda: (read_skills(path, warnings), warnings))


def _plugin(plan: Plan, path: Path) -> Plugin:
    return plan.once(("plugin", path), lambda: read_plugin(path))
