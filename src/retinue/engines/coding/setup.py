"""All that a program is started with: its variables, login, prompt, servers and folders."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from retinue import settings
from retinue.core.events import Log
from retinue.definitions.agents import Persona
from retinue.engines.coding import team
from retinue.engines.coding.accounts import DEFAULT, Account
from retinue.engines.coding.vendors import VENDORS, Vendor
from retinue.engines.loop.answers import answers_of
from retinue.engines.prompts import from_the_run
from retinue.errors import Refused
from retinue.host.access import Access, session_access, socket_folder
from retinue.host.turn import Turn
from retinue.journal.secrets import reveal
from retinue.tools.extensions import Extensions, ServerSettings, extensions_of
from retinue.workspace.boundary import Boundary
from retinue.workspace.processes import Extras
from retinue.workspace.vaults import guard_keys


class Setup:
    def __init__(
        self, turn: Turn, account: Account | None, access: Access, extensions: Extensions
    ) -> None:
        assert turn.target.agent
        self.turn, self.agent, self.account = turn, turn.target.agent, account
        self.access, self.extensions = access, extensions
        self.vendor = VENDORS.get(self.agent.engine)
        self.boundary = Boundary.of(turn.plan.definitions, turn.scope)
        self.team = team.tools_of(turn)
        self.servers: list[ServerSettings] = []
        self.stack = AsyncExitStack()
        self.folder = os.path.realpath(self.stack.enter_context(socket_folder()))
        self.team_socket = f"{self.folder}/team"

        who, environ = f'"{self.agent.name}"', turn.plan.environ
        self.env = {name: reveal(text, environ, who) for name, text in self.agent.env.items()}
        self._readable = [self.folder, access.folder, *extensions.readable]
        self._writable: list[str] = []
        self._ports: list[int] = []

    @property
    def model(self) -> str | None:
        model = self.turn.row.spec.overrides.model or self.agent.model
        return model.removeprefix(f"{self.vendor.provider}:") if model and self.vendor else model

    @property
    def instructions(self) -> str:
        plan = self.turn.plan
        persona = plan.definitions.find(Persona, self.agent.persona)
        parts = [persona.system_prompt if persona else "", self.agent.system_prompt]
        if self.team:  # a program may show MCP tools only to a model that looks for them
            tools = "\n".join(f"- {name}: {tool.description}" for name, tool in self.team.items())
            role = "You lead" if any(t.delegates for t in self.team.values()) else "You work in"
            parts.append(
                f'{role} a team, through the tools of MCP server "{team.SERVER}":\n{tools}'
            )
        parts += [answers_of(plan, self.turn.target).instructions(), from_the_run(self.turn)]
        return "\n\n".join(filter(None, parts))

    @property
    def skill_listing(self) -> str:
        """For a program that cannot be given skills as such."""
        skills = self.extensions.all_skills
        lines = "".join(f"\n- {s.name}: {s.description} ({s.folder}/SKILL.md)" for s in skills)
        return lines and f"Skills. Before work that one of them covers, read its file:{lines}"

    @property
    def command(self) -> list[str]:
        """The program, with each word that names a file beside the definition made absolute."""
        if not self.agent.command and self.vendor:
            return [self.vendor.executable()]
        folder, words = self.agent.folder, list(self.agent.command)
        for position, word in enumerate(words if folder else ()):
            path = os.path.abspath(os.path.join(folder or "", word))
            if (position or os.sep in word) and os.path.isfile(path):
                words[position] = path
        return words

    def extras(self, env: dict[str, str]) -> Extras:
        """For starting the process. `env` is what its engine adds."""
        variables = env | self.env | self.access.environ
        if "PATH" in self.env:
            variables["PATH"] = f"{self.access.folder}/bin{os.pathsep}{self.env['PATH']}"
        files = [word for word in self.command if os.path.isabs(word) and os.path.isfile(word)]
        readable = [*self._readable, *files]
        return Extras(env=variables, readable=readable, writable=self._writable, ports=self._ports)

    def file(self, name: str, content: Any) -> str:
        """A private file, since arguments are short and any user of the machine can read them."""
        path = Path(self.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return str(path)

    async def prepare(self) -> None:
        if self.vendor and self.account:
            await self._sign_in(self.vendor, self.account)
        elif self.boundary.sandbox:
            self.env.setdefault("HOME", self._own_home())
        guard_keys(self.turn.plan.pool, self.env)
        servers = list(self.extensions.mcp_servers)
        if self.agent.engine != "claude":  # which loads plugins itself
            servers += self.extensions.plugin_servers
        self.servers = [await self._reachable(server) for server in servers]
        if self.team:
            self.servers.append(team.server_at(self.team_socket))

    async def _sign_in(self, vendor: Vendor, account: Account) -> None:
        env, environ, login = self.env, self.turn.plan.environ, account.login
        if account.name != DEFAULT:
            for name in vendor.key_variables:
                env.pop(name, None)
            env[vendor.home_variable] = login.home
            if login.api_key:
                who = f'the account "{account.name}"'
                env[vendor.key_variables[0]] = reveal(login.api_key, environ, who)
            if login.base_url:
                env[vendor.url_variable] = login.base_url
        elif not env.keys() & set(vendor.key_variables):
            # A key that merely exists does not take the place of a subscription.
            home = vendor.usual_home({**environ, **env})
            if self.boundary.sandbox or not vendor.is_signed_in(home):
                env |= {name: environ[name] for name in vendor.key_variables if environ.get(name)}
        for name in (vendor.home_variable, vendor.url_variable):
            if environ.get(name):
                env.setdefault(name, environ[name])

        url = env.get(vendor.url_variable) or vendor.url
        variable = next((name for name in vendor.key_variables if name in env), None)
        own = vendor.key_header(variable, env[variable]) if variable else {}
        headers = self.turn.plan.keyring(self.turn.scope.vaults).headers_for(url, own)
        if headers != own or (own and self.boundary.confined):
            for name in vendor.key_variables:
                env.pop(name, None)
            relayed = await self._relay(url, headers)
            env[vendor.url_variable], env[variable or vendor.key_variables[0]] = relayed
        elif self.boundary.sandbox:
            raise Refused(
                f"a sandbox hides the login of {vendor.engine}, so it needs an API key. Set "
                f"{vendor.key_variables[0]}, or choose an account that has one."
            )
        if self.boundary.sandbox:
            env[vendor.home_variable] = self._own_home()

    async def _reachable(self, server: ServerSettings) -> ServerSettings:
        if server.url:
            if server.headers and not server.sse:
                url, key = await self._relay(server.url, server.headers)
                return replace(server, url=url, headers={"Authorization": f"Bearer {key}"})
            if server.headers and self.boundary.sandbox:
                raise Refused(f'a sandbox cannot be kept from the headers of "{server.name}".')
        elif server.cwd != self.boundary.workspace:  # not every protocol can say where it starts
            start = ("/bin/sh", "-c", 'cd "$0" && exec "$@"', server.cwd)
            return replace(server, argv=(*start, *server.argv))
        return server

    async def _relay(self, url: str, headers: dict[str, str]) -> tuple[str, str]:
        """An address and a placeholder, so that the program never holds the key."""
        from retinue.workspace.relay import relay

        made = await self.stack.enter_async_context(relay(self.turn.plan.pool, url, headers))
        self._ports.append(made.port)
        return made.url, made.key

    def _own_home(self) -> str:
        """Where a sandboxed program keeps this session's conversation, and nothing else."""
        home = os.path.join(os.path.realpath(settings.home()), "homes", self.turn.session.id)
        os.makedirs(home, mode=0o700, exist_ok=True)
        self._writable.append(home)
        return home


@asynccontextmanager
async def set_up(turn: Turn, account: Account | None) -> AsyncIterator[Setup]:
    extensions = await extensions_of(turn)
    for warning in extensions.warnings:
        turn.log(Log("warning", warning))
    async with session_access(turn) as access:
        setup = Setup(turn, account, access, extensions)
        async with setup.stack:
            await setup.prepare()
            yield setup
