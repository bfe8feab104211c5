"""Signing in and out, and tokens."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.guard import SignInLink, cookie_name
from retinue.console.rendering import caller, go, page
from retinue.console.submission import Submission, submitted
from retinue.errors import RetinueError
from retinue.server import tokens
from retinue.server.auth import host_of
from retinue.server.principals import SCOPES

router = APIRouter()

COOKIE_SECONDS = 30 * 86400
FROM_LINK = "console sign-in"
"""The name of the token that the link makes for a browser. Signing out revokes it."""


@router.get("/sign-in")
async def follow_link(request: Request, key: str = "") -> Response:
    link: SignInLink = request.app.state.link
    known = request.scope.get("principal")
    if not link.accepts(key):
        if known:
            return go(request, "/console/")
        error = "That link has expired. Use a token, or restart the server." if key else ""
        return page(request, "sign_in", 401, next="", error=error)
    if known and known.app == link.app and known.has("admin"):
        return go(request, "/console/")
    token = await tokens.create(host_of(request).journal, link.app, ["admin"], FROM_LINK)
    return _signed_in(request, token, "/console/")


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await submitted(request)
    token, next = form["token"].strip(), form["next"]
    if not await request.app.state.identify(token):
        return page(
            request, "sign_in", 401, next=next, error="The token is unknown or was revoked."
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
    host, principal = caller(request)
    if principal.name == FROM_LINK:
        await tokens.revoke(host.journal, principal.app, principal.id)
    response = go(request, "/console/sign-in")
    response.delete_cookie(cookie_name(request), path="/console")
    return response


@router.get("/tokens")
async def list_tokens(request: Request) -> Response:
    return await _tokens(request, Submission())


@router.post("/tokens")
async def create_token(request: Request) -> Response:
    host, principal = caller(request)
    principal.require("admin")
    form = await submitted(request)
    if not (scopes := form.typed.get("scopes")):
        return await _tokens(request, form, error="choose at least one scope.")
    try:
        made = await tokens.create(host.journal, principal.app, scopes, form["name"].strip())
    except RetinueError as error:
        return await _tokens(request, form, error=str(error))
    return await _tokens(request, Submission(), made=made)


@router.post("/tokens/{id}/revoke")
async def revoke_token(request: Request, id: str) -> Response:
    host, principal = caller(request)
    principal.require("admin")
    await tokens.revoke(host.journal, principal.app, id)
    return go(request, "/console/tokens")


async def _tokens(request: Request, form: Submission, made: str = "", error: str = "") -> Response:
    host, principal = caller(request)
    principal.require("admin")
    found = await host.journal.read(lambda tx: tokens.listed(tx, principal.app))
    values = {"tokens": found[::-1], "scopes": SCOPES, "form": form, "made": made, "error": error}
    return page(request, "tokens", 422 if error else 200, **values)
