"""Using an OAuth sign-in that a vault holds. The SDK speaks the protocol."""

import asyncio
import logging
import shlex
from collections.abc import AsyncGenerator
from contextlib import suppress
from weakref import WeakValueDictionary

import httpx2
from mcp.client.auth import OAuthClientProvider, OAuthFlowError
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken
from pydantic import BaseModel, ValidationError

from retinue.definitions.resources import Vault
from retinue.journal.journal import Journal
from retinue.journal.queries.definitions import Saved, definitions_lock
from retinue.journal.secrets import SEALED, seal, unseal
from retinue.journal.transaction import Transaction
from retinue.models.pool import ModelPool
from retinue.tools.extensions import ServerSettings

# The SDK also logs each error that it raises, which would put a traceback on the terminal.
logging.getLogger("mcp.client.auth").addHandler(logging.NullHandler())

_renewing: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()
"""A refresh token may be good for one use, so a process renews each sign-in once at a time."""


class SignIn(BaseModel):
    """What a vault keeps for one server. It is also the SDK's `TokenStorage`."""

    client: OAuthClientInformationFull | None = None
    tokens: OAuthToken | None = None

    @property
    def access_token(self) -> str:
        return self.tokens.access_token if self.tokens else ""

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client = client_info


async def authorize(provider: OAuthClientProvider, url: str, *, sse: bool) -> None:
    """Make a harmless request. Its refusal tells the SDK where to get tokens."""
    headers = {"Accept": "application/json, text/event-stream"}
    body = None if sse else {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    async with (
        httpx2.AsyncClient(auth=provider, timeout=30) as client,
        client.stream("GET" if sse else "POST", url, headers=headers, json=body),
    ):
        pass


def how_to_sign_in(server: ServerSettings) -> str:
    vault = server.vault or server.name
    command = shlex.join(["retinue", "vault", "login", vault, server.url, *server.login_options])
    if server.vault:
        return f"Its sign-in has ended. Sign in again: {command}"
    return f'If it uses OAuth, give the agent "vaults: [{vault}]" and run: {command}'


class VaultAuth(httpx2.Auth):
    """Sends the access token, and renews it when the server refuses it.

    It reads the vault as it is saved now and not the turn's snapshot, since tokens wear out.
    """

    def __init__(self, server: ServerSettings, journal: Journal, app: str, pool: ModelPool) -> None:
        self._server, self._journal, self._app, self._pool = server, journal, app, pool
        key = (id(asyncio.get_running_loop()), app, server.vault, server.url)
        self._lock = _renewing.setdefault(key, asyncio.Lock())

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        token = (await self._stored()).access_token
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code != 401 or not token:
            return
        # Were it cancelled between the exchange and the write, the only good token would be lost.
        renewed = await asyncio.shield(self._renewed(token))
        if renewed not in ("", token):
            request.headers["Authorization"] = f"Bearer {renewed}"
            yield request

    async def _renewed(self, refused: str) -> str:
        async with self._lock:
            sign_in = await self._stored()
            if sign_in.access_token == refused:
                metadata = OAuthClientMetadata(redirect_uris=None)
                provider = OAuthClientProvider(
                    self._server.url, metadata, sign_in, select_scopes=_no_new_sign_in
                )
                try:
                    with suppress(OAuthFlowError):
                        await authorize(provider, self._server.url, sse=self._server.sse)
                finally:
                    if sign_in.access_token != refused:
                        await self._store(sign_in)
            return (await self._stored()).access_token  # another process may have been first

    def _saved(self, tx: Transaction) -> Saved | None:
        found = tx.definitions.saved(self._app, "vaults", self._server.vault, 1)
        return found[0] if found and found[0].definition.name == self._server.vault else None

    async def _stored(self) -> SignIn:
        saved = await self._journal.read(self._saved)
        text = _sign_ins(saved).get(self._server.url, "")
        sign_in = SignIn()
        with suppress(ValidationError):  # it was imported without its value
            sign_in = SignIn.model_validate_json(unseal(text) if text.startswith(SEALED) else "")
        if sign_in.tokens:
            self._pool.guard(*filter(None, (sign_in.access_token, sign_in.tokens.refresh_token)))
        return sign_in

    async def _store(self, sign_in: SignIn) -> None:
        """A renewal is nobody's edit, so the vault keeps its version."""
        url, sealed = self._server.url, seal(sign_in.model_dump_json())

        def change(tx: Transaction) -> None:
            saved = self._saved(tx)
            if saved and url in _sign_ins(saved):
                changes = {"sign_ins": _sign_ins(saved) | {url: sealed}}
                vault = saved.definition.model_copy(update=changes)
                tx.definitions.write(self._app, vault, saved.version)

        await self._journal.write(definitions_lock(self._app), change)


def _sign_ins(saved: Saved | None) -> dict[str, str]:
    return saved.definition.sign_ins if saved and isinstance(saved.definition, Vault) else {}


async def _no_new_sign_in(scopes: list[str]) -> list[str]:
    """The SDK chooses scopes once a refresh has failed, on its way to registering anew."""
    raise OAuthFlowError("only a person can sign in")
