"""Signing in and out, and tokens."""

import time

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.guard import SignInLink, cookie_name
from retinue.console.rendering import go, page
from retinue.console.submission import submitted
from retinue.server.parameters import caller_of
from retinue.service import operations, tokens
from retinue.service.callers import Caller
from retinue.service.scopes import MEANINGS

router = APIRouter()

COOKIE_SECONDS = 30 * 86400
FROM_LINK = "console sign-in"
"""The name of the token that the link makes for a browser. Signing out revokes it."""
LINK_USER = "token:console"
"""Whom that token acts as, so that agents' memories outlast a sign-in."""


@router.get("/sign-in")
async def follow_link(request: Request, key: str = "") -> Response:
    link: SignInLink = request.app.state.link
    known = request.scope.get("caller")
    if not link.accepts(key):
        if known:
            return go(request, "/console/")
        error = "That link has expired. Use a token, or restart the server." if key else ""
        return page(request, "sign_in", 401, next="", error=error)
    if known and known.app == link.app and known.has("admin"):
        return go(request, "/console/")
    operator = Caller(request.app.state.host, link.app, FROM_LINK)
    made = await tokens.create_token(
        operator, operations.CreateToken(["admin"], FROM_LINK, LINK_USER)
    )
    return _signed_in(request, made.token, "/console/")


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await submitted(request)
    token, next = form["token"].strip(), form["next"]
    if not await request.app.state.identify(token):
        return page(
            request,
            "sign_in",
            401,
            next=next,
            error="The token is unknown, has expired or was revoked.",
        )
    return _signed_in(request, token, next if next.startswith("/console/") else "/console/")


def _signed_in(request: Request, token: str, location: str) -> Response:
    response = go(request, location)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        cookie_name(request), token, COOKIE_SECONDS, path="/console", httponly=True, secure=secure
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    caller = caller_of(request)
    if caller.token.name == FROM_LINK:
        await tokens.revoke_token(caller, operations.RevokeToken(caller.token.id))
    response = go(request, "/console/sign-in")
    response.delete_cookie(cookie_name(request), path="/console")
    return response


@router.get("/tokens")
async def list_tokens(request: Request) -> Response:
    return await _tokens(request)


@router.post("/tokens")
async def create_token(request: Request) -> Response:
    """A refusal is not a page, which would replace one that shows a token for the only time."""
    form = await submitted(request)
    given = operations.CreateToken(
        form.typed.get("scopes", []),
        form["name"].strip(),
        form["user"].strip() or None,
        form["expires"].strip() or None,
    )
    made = await tokens.create_token(caller_of(request), given)
    return await _tokens(request, made.token)


@router.post("/tokens/{id}/revoke")
async def revoke_token(request: Request, id: str) -> Response:
    await tokens.revoke_token(caller_of(request), operations.RevokeToken(id))
    return go(request, "/console/tokens")


async def _tokens(request: Request, made: str = "") -> Response:
    found = await tokens.list_tokens(caller_of(request), operations.ListTokens())
    return page(request, "tokens", tokens=found[::-1], scopes=MEANINGS, made=made, now=time.time())
