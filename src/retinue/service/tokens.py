"""Access tokens. Only a hash is stored, so a token is shown once."""

import hashlib
import re
import secrets
import time

from msgspec import structs

from retinue.core.views import NewToken, Token
from retinue.errors import Forbidden, NotFound, Refused, suggestion
from retinue.host.host import Host
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller, TokenCaller
from retinue.service.scopes import SCOPES

LOCK = "tokens"
MAX_SECONDS = 10**10
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


async def identify(host: Host, secret: str) -> TokenCaller | None:
    """None for a token that is unknown, revoked or expired."""
    found = await host.journal.read(lambda tx: tx.tokens.with_hash(_hash(secret)))
    if not found:
        return None
    app, token = found
    has_expired = token.expires is not None and token.expires <= time.time()
    return None if token.revoked or has_expired else TokenCaller(host, app, token)


async def create_token(caller: Caller, request: operations.CreateToken) -> NewToken:
    """A backend with `users` makes tokens for its users, with no more than it has itself."""
    caller.require("users")
    scopes = sorted({scope.replace("schemas:", "teams:") for scope in request.scopes})
    if not scopes:
        raise Refused(f"choose at least one scope: {', '.join(SCOPES)}.")
    for scope in scopes:
        if scope not in SCOPES:
            raise Refused(f'no scope "{scope[:80]}".{suggestion(scope, SCOPES)}')
        if not caller.has(scope):
            raise Forbidden(f"this token lacks the scope {scope}, so it cannot grant it.")
    if len(request.name) > 100 or not request.name.isprintable():
        raise Refused("a token's name is one line of at most 100 characters.")
    user = None if request.user is None else caller.acting_user(request.user)
    now = time.time()
    expires = None if request.expires is None else now + _seconds(request.expires)
    maker = None if caller.has("admin") else caller.token
    if maker:
        if "users" in scopes:
            raise Forbidden("granting the scope users needs the scope admin.")
        if user is None:
            raise Forbidden("a token that is for no user needs the scope admin. Name its user.")
        if maker.expires:
            expires = min(expires or maker.expires, maker.expires)

    token = Token(secrets.token_hex(6), request.name, scopes, user, now, expires, None)
    secret = f"rt_{token.id}_{secrets.token_hex(24)}"
    await caller.host.journal.write(
        LOCK,
        lambda tx: tx.tokens.insert(caller.app, token, _hash(secret), maker.id if maker else None),
    )
    return NewToken(**structs.asdict(token), token=secret)


async def list_tokens(caller: Caller, request: operations.ListTokens) -> list[Token]:
    caller.require("users")
    return await caller.read(lambda tx: tx.tokens.of_app(caller.app, _only_made_by(caller)))


async def revoke_token(caller: Caller, request: operations.RevokeToken) -> None:
    """Any token may revoke itself."""
    id = request.id.removeprefix("rt_").partition("_")[0]
    is_own = caller.token is not None and caller.token.id == id
    if not is_own:
        caller.require("users")

    def change(tx: Transaction) -> None:
        if not is_own and not tx.tokens.of_app(caller.app, _only_made_by(caller), id):
            raise NotFound(
                f'no token "{id[:80]}" in the app "{caller.app}". "retinue token list" shows ids.'
            )
        tx.tokens.revoke(id)

    await caller.host.journal.write(LOCK, change)


def _only_made_by(caller: Caller) -> str | None:
    """An admin manages every token, and a backend those that it made."""
    return caller.token.id if caller.token and not caller.has("admin") else None


def _seconds(given: float | str) -> float:
    seconds = given if not isinstance(given, str) else 0.0
    if isinstance(given, str) and (
        parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", given.strip())
    ):
        seconds = float(parts[1]) * _UNITS[parts[2]]
    if not 0 < seconds <= MAX_SECONDS:
        raise Refused("give how long the token lasts, as seconds or as in 90s, 15m, 1h or 30d.")
    return seconds


def _hash(token: str) -> str:
    """A token is random and long, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
