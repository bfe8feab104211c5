"""Signing in to an MCP server, in a browser that comes back to a port on this machine."""

import asyncio
import socket
from collections.abc import Callable
from urllib.parse import parse_qs, urlsplit

import httpx2
from aiohttp import web
from mcp.client.auth import OAuthClientProvider, OAuthFlowError
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata

from retinue.definitions.resources import McpServer
from retinue.errors import Refused
from retinue.tools.mcp.sign_in import SignIn, authorize

WAIT_SECONDS = 600


async def log_in(
    server: McpServer, client_secret: str | None, show: Callable[[str], None]
) -> SignIn:
    """`show` is given the address that the person must open."""
    assert server.url
    try:
        listener = socket.create_server(("127.0.0.1", server.oauth_port or 0))
    except OSError as error:
        raise Refused(f"cannot listen on port {server.oauth_port}: {error.strerror}.") from None
    # Clients that were registered for Claude Code name this host and path.
    address = f"http://localhost:{listener.getsockname()[1]}/callback"
    client = {"client_name": "Retinue", "redirect_uris": [address]}
    client["token_endpoint_auth_method"] = "client_secret_post" if client_secret else "none"
    sign_in, callback = SignIn(), _Callback(show)
    if server.oauth_client_id:
        known = {"client_id": server.oauth_client_id, "client_secret": client_secret}
        sign_in.client = OAuthClientInformationFull.model_validate(client | known)
    metadata = OAuthClientMetadata.model_validate(client)
    provider = OAuthClientProvider(server.url, metadata, sign_in, callback.begin, callback.result)

    runner = web.ServerRunner(web.Server(callback.receive, access_log=None))
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await authorize(provider, server.url, sse=server.sse)
    except (OAuthFlowError, httpx2.HTTPError) as error:
        raise Refused(f"the sign-in failed: {str(error) or type(error).__name__}") from None
    finally:
        await runner.cleanup()
    if not sign_in.tokens:
        raise Refused(f"{server.url} did not ask for a sign-in. Check the address.")
    return sign_in


class _Callback:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._state: str | None = None
        self._answers: asyncio.Queue[dict[str, str]] = asyncio.Queue()

    async def begin(self, address: str) -> None:
        if not address.startswith(("https://", "http://")):
            raise OAuthFlowError("its sign-in page is not a web address.")
        self._state = parse_qs(urlsplit(address).query or address.partition("?")[2])["state"][0]
        self._show(address)

    async def receive(self, request: web.BaseRequest) -> web.Response:
        """Any page can send a browser here, so only this sign-in's own answer counts."""
        if not self._state or request.query.get("state") != self._state:
            return web.Response(status=400, text="This is not the sign-in that is waited for.")
        self._answers.put_nowait(dict(request.query))
        return web.Response(text="You can close this page, and go back to the terminal.")

    async def result(self) -> AuthorizationCodeResult:
        try:
            answer = await asyncio.wait_for(self._answers.get(), WAIT_SECONDS)
        except TimeoutError:
            raise OAuthFlowError(f"nobody signed in within {WAIT_SECONDS // 60} minutes.") from None
        if "code" not in answer:
            raise OAuthFlowError(answer.get("error_description") or answer.get("error", "no code"))
        return AuthorizationCodeResult(
            code=answer["code"], state=self._state, iss=answer.get("iss")
        )
