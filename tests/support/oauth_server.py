"""An MCP server behind the SDK's own OAuth server, whose refresh tokens are good for one use.

`python oauth_server.py PORT`. It signs in whoever comes, unless the file `deny` exists. Access
tokens work while they are in the file `valid`, and refresh tokens while they are in `renewable`.
"""

import secrets
import sys
import time
from pathlib import Path

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

PORT, ORIGIN = int(sys.argv[1]), f"http://127.0.0.1:{sys.argv[1]}"


class Issuer:
    def __init__(self):
        self.clients, self.codes = {}, {}

    async def get_client(self, client_id):
        if client_id.startswith("known-"):
            return OAuthClientInformationFull(
                client_id=client_id,
                redirect_uris=[f"http://localhost:{client_id.removeprefix('known-')}/callback"],
                token_endpoint_auth_method="none",
            )
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if Path("deny").exists():
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, *_):
        Path("valid").write_text(access := secrets.token_hex())
        Path("renewable").write_text(refresh := secrets.token_hex())
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def load_refresh_token(self, client, token):
        if token == Path("renewable").read_text():
            return RefreshToken(token=token, client_id=client.client_id, scopes=[])
        return None

    async def load_access_token(self, token):
        if token == Path("valid").read_text():
            return AccessToken(token=token, client_id="any", scopes=[], resource=f"{ORIGIN}/mcp")
        return None


settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=f"{ORIGIN}/mcp",
    validate_token_resource=True,
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
server = MCPServer("guarded", auth_server_provider=Issuer(), auth=settings, log_level="ERROR")


@server.tool()
def token() -> str:
    return f"You sent {get_access_token().token}"


@server.tool()
def expire() -> str:
    Path("valid").write_text("")
    return "Expired."


server.run("streamable-http", host="127.0.0.1", port=PORT)
