"""What a request to the console passes first: its Host, its origin and its credential."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.console.rendering import failure, is_scripted, page
from retinue.errors import RetinueError
from retinue.server.gate import Identify
from retinue.server.problems import status_of

LINK_SECONDS = 3600

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


@dataclass(frozen=True)
class SignInLink:
    """It signs in as an admin of `app`. It expires, since a server's output is often kept."""

    app: str
    key: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)
    expires: float = field(default_factory=lambda: time.time() + LINK_SECONDS)

    @property
    def path(self) -> str:
        return f"/console/sign-in?key={self.key}"

    def accepts(self, key: str) -> bool:
        return secrets.compare_digest(quote(key), self.key) and time.time() < self.expires


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of a host, so each port has a name of its own."""
    return f"retinue_{request.url.port or 0}"


class Guard:
    def __init__(self, app: ASGIApp, identify: Identify, hosts: Iterable[str]) -> None:
        self._app, self._identify = app, identify
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        static = scope["path"].startswith("/console/static/")

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-cache" if static else "no-store")
            await send(message)

        request = Request(scope)
        try:
            refusal = None if static else await self._refusal(request)
        except RetinueError as error:
            refusal = failure(request, status_of(error), str(error))
        await (refusal or self._app)(scope, receive, sending)

    async def _refusal(self, request: Request) -> Response | None:
        if not self._is_ours(request.headers.get("host", "")):
            advice = 'start the server with "--allow-host NAME" to use the console by that name.'
            return failure(request, 421, f"this host name is not the server's own: {advice}")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer"
        if request.method not in ("GET", "HEAD") and not bearer and _is_cross_site(request):
            return failure(request, 403, "a change is taken only from the console's own pages.")
        token = token.strip() if bearer else request.cookies.get(cookie_name(request), "")
        if token and (caller := await self._identify(token)):
            request.scope["caller"] = caller
            # A stream reads this header to notice that its token was revoked.
            MutableHeaders(scope=request.scope)["authorization"] = f"Bearer {token}"
        elif request.scope["path"] != "/console/sign-in":
            if is_scripted(request):
                return failure(request, 401, "you are signed out. Sign in again in another tab.")
            back = f"{request.url.path}?{request.url.query}".rstrip("?")
            return page(request, "sign_in", 401, next=back if request.method == "GET" else "")
        return None

    def _is_ours(self, host: str) -> bool:
        """A foreign name may have been pointed at this server. An IP address cannot be."""
        with suppress(ValueError):
            parts = urlsplit(f"//{host}")
            name, _ = parts.hostname or "", parts.port
            return name in self._hosts or bool(ip_address(name))
        return False


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    return request.headers.get("origin", "").partition("://")[2] != request.headers["host"]
