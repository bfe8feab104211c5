"""Who asks for an operation, and what they may reach."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from retinue.errors import NotFound, Refused
from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.library.runtime import Runtime
from retinue.library.session import Session
from retinue.runtime import views
from retinue.runtime.host import Host

if TYPE_CHECKING:
    from retinue.runtime.access import Access

T = TypeVar("T")


class Caller:
    """A person on this machine, who may do anything."""

    access: "Access | None" = None
    """Set when the caller is a session's process."""
    principal: str | None = None
    local = True
    """Whether its folder and variables mean something here."""

    def __init__(self, host: Host, app: str, name: str) -> None:
        self.host, self.app, self.name = host, app, name
        self.runtime = Runtime(app=app, host=host)

    def require(self, *any_of: str) -> None:
        """Refuse a caller that has none of these scopes."""

    def find(self, tx: Transaction, id: str, *, write: bool = False) -> SessionRow:
        return views.find_session(tx, self.app, id)

    def key(self, id: str) -> str:
        """What makes a dispatch with this id the same as another."""
        return id

    def waiting(self) -> AbstractContextManager[None]:
        """Wraps the time that the caller is blocked on other sessions."""
        return nullcontext()

    async def read(self, function: Callable[[Transaction], T]) -> T:
        return await self.host.journal.read(function)

    async def row(self, id: str, *, write: bool = False) -> SessionRow:
        return await self.read(lambda tx: self.find(tx, id, write=write))

    async def session(self, id: str, *, write: bool = False) -> Session:
        return self.runtime.session((await self.row(id, write=write)).id)

    async def below(self, id: str, *, write: bool = False) -> SessionRow:
        """A session that the caller can wait for or end, which it is not itself."""
        found = await self.row(id, write=write)
        if self.access and found.id == self.access.turn.session.id:
            raise Refused(f"{id} is this session. It ends its turn with: retinue session return")
        return found


class SessionCaller(Caller):
    """A session's process. It reaches its own subtree, and nothing that is for people."""

    access: "Access"

    def __init__(self, access: "Access") -> None:
        session = access.turn.session
        super().__init__(access.turn.host, session.app, f"{session.agent} ({session.id})")
        self.access = access

    def require(self, *any_of: str) -> None:
        if not any(scope.startswith("sessions:") for scope in any_of):
            raise Refused("only a person can do this, and this is a session.", code="FORBIDDEN")

    def find(self, tx: Transaction, id: str, *, write: bool = False) -> SessionRow:
        me = self.access.turn.session
        where = "root = ? AND path LIKE ? AND substr(id, 1, ?) = ? LIMIT 2"
        found = tx.sessions(where, me.root, f"{me.path}%", len(id), id)
        if len(found) > 1:
            raise Refused(f'several sessions start with "{id}". Give more of the id.')
        if not found:
            raise NotFound(f'no session "{id}" below this one, which reaches no other.')
        return found[0]

    def waiting(self) -> AbstractContextManager[None]:
        return self.access.turn.activity.blocked
