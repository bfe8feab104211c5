"""Who is calling, what they may do, and which sessions they may reach."""

from dataclasses import dataclass

from retinue.errors import NotFound, Refused
from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.runtime import views

AREAS = ("agents", "teams", "models", "mcp", "sessions")
SCOPES = (
    *("chat", "approve", "config", "admin"),
    *(f"{area}:{access}" for area in AREAS for access in ("read", "write")),
)


class Unauthorized(Refused):
    code = "UNAUTHORIZED"


class Forbidden(Refused):
    code = "FORBIDDEN"


@dataclass(frozen=True)
class Principal:
    id: str
    app: str
    scopes: frozenset[str]
    name: str = ""

    @property
    def label(self) -> str:
        """How it is recorded as having acted."""
        return f"{self.name} (token {self.id})" if self.name else f"token {self.id}"

    def has(self, *any_of: str) -> bool:
        """`admin` includes every scope, and writing an area includes reading it."""
        held = self.scopes
        return "admin" in held or any(
            scope in held or scope.replace(":read", ":write") in held for scope in any_of
        )

    def require(self, *any_of: str) -> None:
        if not self.has(*any_of):
            raise Forbidden(f"this needs a token with the scope {' or '.join(any_of)}.")

    def reaches(self, session: SessionRow, *, write: bool = False) -> bool:
        if session.app != self.app:
            return False
        if self.has("sessions:write" if write else "sessions:read"):
            return True
        return self.has("chat") and session.principal == self.id


def reach(tx: Transaction, principal: Principal, id: str, *, write: bool = False) -> SessionRow:
    """Find a session by id, prefix or run id. One that is out of reach does not seem to exist."""
    missing = NotFound(f'no session "{id[:80]}".')
    session = tx.find_session(id)
    if not session and principal.has("sessions:read"):
        try:
            session = views.find_session(tx, principal.app, id)
        except NotFound:
            raise missing from None
    if not session or not principal.reaches(session):
        raise missing
    if write and not principal.reaches(session, write=True):
        raise Forbidden("changing another token's session needs the scope sessions:write.")
    return session


def operator(app: str) -> Principal:
    """Whoever can open the store needs no token."""
    return Principal("operator", app, frozenset({"admin"}))
