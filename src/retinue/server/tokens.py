"""Access tokens. Only a hash is stored, so a token is shown once."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from retinue.errors import NotFound, Refused, suggestion
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.server.principals import SCOPES, Principal

LOCK = "tokens"


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    scopes: list[str]
    created: float
    revoked: float | None


async def create(journal: Journal, app: str, scopes: Iterable[str], name: str = "") -> str:
    """Returns the token itself, which has the form `rt_ID_SECRET`."""
    granted = sorted({scope.replace("schemas:", "teams:") for scope in scopes})
    for scope in granted or [""]:
        if scope not in SCOPES:
            raise Refused(f'no scope "{scope}".{suggestion(scope, SCOPES)}')
    if len(name) > 100 or not name.isprintable():
        raise Refused("a token's name is one line of at most 100 characters.")
    id = secrets.token_hex(6)
    token = f"rt_{id}_{secrets.token_hex(24)}"
    sql = "INSERT INTO tokens (id, hash, app, name, scopes, created) VALUES (?, ?, ?, ?, ?, ?)"
    await journal.write(
        LOCK, lambda tx: tx.execute(sql, id, _hash(token), app, name, " ".join(granted), tx.now)
    )
    return token


def identify(tx: Transaction, token: str) -> Principal | None:
    sql = "SELECT id, app, scopes, name FROM tokens WHERE hash = ? AND revoked IS NULL"
    row = tx.one(sql, _hash(token))
    return Principal(row[0], row[1], frozenset(row[2].split()), row[3]) if row else None


def listed(tx: Transaction, app: str) -> list[Token]:
    sql = "SELECT id, name, scopes, created, revoked FROM tokens WHERE app = ? ORDER BY created"
    return [Token(row[0], row[1], row[2].split(), *row[3:]) for row in tx.all(sql, app)]


async def revoke(journal: Journal, app: str, id_or_token: str) -> None:
    id = id_or_token.removeprefix("rt_").partition("_")[0]

    def change(tx: Transaction) -> None:
        if not tx.one("SELECT 1 FROM tokens WHERE app = ? AND id = ?", app, id):
            raise NotFound(f'no token "{id}" in the app "{app}". "retinue token list" shows ids.')
        tx.execute("UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE id = ?", tx.now, id)

    await journal.write(LOCK, change)


def _hash(token: str) -> str:
    """A token is random and long, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
