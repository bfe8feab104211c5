"""Who asks for an operation, what they may do, and which sessions they reach."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar
from urllib.parse import quote

from retinue.core.interactions import Interaction
from retinue.core.records import SessionRow
from retinue.core.values import storable
from retinue.core.views import Token
from retinue.definitions.bundle import Definitions
from retinue.errors import Forbidden, NotFound, Refused
from retinue.host.access import Access
from retinue.host.host import Host
from retinue.journal.queries.sessions import OWN_USER, Visible, prefix_range
from retinue.journal.transaction import Transaction
from retinue.service.scopes import READ, WRITE, grants
from retinue.tree.repeats import root_id

T = TypeVar("T")


class Caller:
    """A person or a program on this machine, who may do anything."""

    is_local = True
    """Whether its folders, variables and code mean something here."""
    user: str | None = None
    token: Token | None = None
    access: Access | None = None
    """Set when the caller is a session's process."""

    def __init__(self, host: Host, app: str, name: str) -> None:
        """`name` is how it is recorded as having acted."""
        self.host, self.app, self.name = host, app, name

    def has(self, *any_of: str) -> bool:
        return True

    def require(self, *any_of: str) -> None:
        if not self.has(*any_of):
            raise Forbidden(f"this needs a token with the scope {' or '.join(any_of)}.")

    def require_person(self, deed: str) -> None:
        if self.access:
            raise Forbidden(f"only a person can {deed}, and this is a session.")

    def require_local(self, deed: str) -> None:
        self.require_person(deed)
        if not self.is_local:
            raise Forbidden(f"only a command or a program on the server's machine can {deed}.")

    def acting_user(self, named: str | None) -> str | None:
        """The user that it acts as when it names this one, or none."""
        if named is None:
            return self.user
        if named != self.user:
            self.require_person("name a user")
            if not self.has("users"):
                raise Forbidden("a token acts as one user. Naming another needs the scope users.")
            if named.startswith(OWN_USER) and not self.has("admin"):
                raise Forbidden("acting as another token needs the scope admin.")
        if not named or len(named) > 1000 or named != storable(named) or "\0" in named:
            raise Refused("a user is 1 to 1,000 characters of text, with no NUL.")
        return named

    def visible(self, *, write: bool = False) -> Visible:
        """The sessions that it may read, or change."""
        return Visible(self.app)

    def reviewed(self) -> Visible:
        """The sessions whose interactions it may see."""
        return self.visible()

    def reaches(self, session: SessionRow, *, write: bool = False) -> bool:
        return self.has(*(WRITE if write else READ)) and self.visible(write=write).includes(session)

    def may_answer(self, interaction: Interaction, session: SessionRow) -> bool:
        if interaction.kind == "approval":
            return self.has("approve") and self.reviewed().includes(session)
        return not self.access and self.reaches(session, write=True)

    def run_keys(self, id: str, user: str | None) -> list[str]:
        """What a run's id stands for when this user gives it. A new run gets the last."""
        return [id]

    def find(self, tx: Transaction, id: str, *, write: bool = False) -> SessionRow:
        """By session id, run id or unique prefix. One out of reach does not seem to exist."""
        self.require(*(WRITE if write else READ))
        session = self.find_among(tx, self.visible(), id)
        if write and not self.reaches(session, write=True):
            raise Forbidden("changing another user's session needs the scope sessions:write.")
        return session

    def find_among(self, tx: Transaction, visible: Visible, id: str) -> SessionRow:
        is_whole = len(id) == 16 and prefix_range(id)
        run_ids = (root_id(self.app, key) for key in reversed(self.run_keys(id, self.user)) if id)
        for candidate in itertools.chain([id] if is_whole else [], run_ids):
            session = tx.find_session(candidate)
            if session and visible.includes(session):
                return session
        found = tx.sessions.with_prefix(id, visible)
        if len(found) > 1:
            raise Refused(f'several sessions start with "{id}". Give more of the id.')
        if not found:
            raise NotFound(f'no session "{storable(id[:80])}"{self._where_to_look()}')
        return found[0]

    def find_below(
        self, tx: Transaction, id: str, top: str | None, *, write: bool = False
    ) -> SessionRow:
        """With a `top`, the session must be below that one."""
        session = self.find(tx, id, write=write)
        if top is not None and self.find(tx, top).id not in session.lineage[:-1]:
            raise NotFound(f'session {top} has no child run "{id[:80]}".')
        return session

    def require_other(self, session: SessionRow) -> SessionRow:
        """A session cannot wait for itself, or end itself in the way that it ends a child."""
        if self.access and session.id == self.access.turn.session.id:
            raise Refused(
                f"{session.id} is this session. It ends its turn with: retinue session return"
            )
        return session

    def waiting(self) -> AbstractContextManager[None]:
        """Wraps the time that the caller is blocked on other sessions."""
        return self.access.waiting() if self.access else nullcontext()

    async def read(self, function: Callable[[Transaction], T]) -> T:
        return await self.host.journal.read(function)

    async def read_session(self, id: str, function: Callable[[Transaction, SessionRow], T]) -> T:
        """Apply `function` to a session that the caller may read."""
        return await self.read(lambda tx: function(tx, self.find(tx, id)))

    async def session(self, id: str, *, write: bool = False) -> SessionRow:
        return await self.read(lambda tx: self.find(tx, id, write=write))

    async def saved_definitions(self) -> Definitions:
        """All of the app's, whatever the caller may be shown of them."""
        return (await self.host.shared.snapshots.saved(self.app)).definitions

    def _where_to_look(self) -> str:
        return f' in the app "{self.app}". "retinue list" shows the ids.'


class UserCaller(Caller):
    """A program on this machine that acts for one of its users, and reaches only their sessions."""

    def __init__(self, host: Host, app: str, name: str, user: str) -> None:
        super().__init__(host, app, name)
        self.user = self.acting_user(user)

    def visible(self, *, write: bool = False) -> Visible:
        return Visible(self.app, self.user)


class TokenCaller(Caller):
    """It acts as one user: the one that its token was made for, or else the token itself."""

    is_local = False
    token: Token
    user: str

    def __init__(self, host: Host, app: str, token: Token) -> None:
        name = f"{token.name} (token {token.id})" if token.name else f"token {token.id}"
        super().__init__(host, app, name)
        self.token, self.user = token, token.user or OWN_USER + token.id

    def has(self, *any_of: str) -> bool:
        return any(grants(self.token.scopes, scope) for scope in any_of)

    def visible(self, *, write: bool = False) -> Visible:
        if self.has("sessions:write" if write else "sessions:read"):
            return Visible(self.app)
        return Visible(self.app, self.user, named_users=self.has("users"))

    def reviewed(self) -> Visible:
        """A token that is no user's and cannot chat is a reviewer for the whole app."""
        is_reviewer = self.has("approve") and not self.has("chat") and self.token.user is None
        return Visible(self.app) if is_reviewer else self.visible()

    def run_keys(self, id: str, user: str | None) -> list[str]:
        """Each user has ids of their own. They also meet a run that was begun for them locally.

        In format 1, an id was its token's, whichever user it named.
        """
        owner = quote((user or self.user).removeprefix(OWN_USER), safe="")
        return [id, f"{self.token.id}/{id}", f"{self.token.id}\0{id}", f"{owner}/{id}"]


class SessionCaller(Caller):
    """A session's process. It reaches its own subtree, and nothing that is for people."""

    is_local = False
    access: Access

    def __init__(self, host: Host, access: Access) -> None:
        session = access.turn.session
        super().__init__(host, session.app, f"{session.agent} ({session.id})")
        self.access, self.user = access, access.turn.user

    def has(self, *any_of: str) -> bool:
        return any(scope.startswith("sessions:") for scope in any_of)

    def require(self, *any_of: str) -> None:
        if not self.has(*any_of):
            self.require_person("do this")

    def visible(self, *, write: bool = False) -> Visible:
        return Visible(self.app, under=self.access.turn.session)

    def _where_to_look(self) -> str:
        return " below this one, which reaches no other."
