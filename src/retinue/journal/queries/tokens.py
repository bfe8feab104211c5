"""Queries of access tokens."""

from collections.abc import Sequence
from typing import Any

from retinue.core.views import Token
from retinue.journal.statements import Queries

_COLUMNS = "id, name, scopes, user_id, created, expires, revoked"


def _token(row: Sequence[Any]) -> Token:
    id, name, scopes, *rest = row
    return Token(id, name, scopes.split(), *rest)


class TokenQueries(Queries):
    def insert(self, app: str, token: Token, hash: str, maker: str | None) -> None:
        self._tx.execute(
            "INSERT INTO tokens (id, hash, app, name, scopes, user_id, maker, created, expires) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(token.id, hash, app, token.name, " ".join(token.scopes), token.user, maker),
            *(token.created, token.expires),
        )

    def with_hash(self, hash: str) -> tuple[str, Token] | None:
        """The token and its app."""
        row = self._tx.one(f"SELECT app, {_COLUMNS} FROM tokens WHERE hash = ?", hash)
        return (row[0], _token(row[1:])) if row else None

    def of_app(self, app: str, maker: str | None, id: str | None = None) -> list[Token]:
        """Oldest first. `maker` and `id` narrow it, if they are given."""
        where, values = "app = ?", [app]
        for column, value in (("maker", maker), ("id", id)):
            if value is not None:
                where += f" AND {column} = ?"
                values.append(value)
        sql = f"SELECT {_COLUMNS} FROM tokens WHERE {where} ORDER BY created"
        return list(map(_token, self._tx.all(sql, *values)))

    def revoke(self, id: str) -> None:
        """With those that it made as a backend, which may have leaked with it."""
        sql = "UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE id = ? OR maker = ?"
        self._tx.execute(sql, self._tx.now, id, id)
