"""What a runtime does besides running: definitions, sessions, answers and upkeep."""

import logging
from collections.abc import Awaitable, Callable, Generator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from retinue.core.cost_views import BatchView, BudgetView, Grouping, UsageReport
from retinue.core.interactions import Interaction, PendingInteraction
from retinue.core.records import State
from retinue.core.rerun_views import Comparison
from retinue.core.views import BackedUp, ErasedTree, Forgotten, ImportReport
from retinue.definitions.base import Definition
from retinue.definitions.bundle import Definitions
from retinue.definitions.checks import check, check_imports
from retinue.definitions.program import Program
from retinue.host.host import Host
from retinue.library.declaration import Declarable, as_list, objects_of, program_of
from retinue.library.session import Session, SessionPage, answer_interaction
from retinue.service import browsing, operations, people
from retinue.service.callers import Caller, UserCaller

if TYPE_CHECKING:
    from retinue.knowledge.collection import Collection

logger = logging.getLogger("retinue")


class AppCalls:
    app: str
    host: Host
    _known: Program
    _objects: dict[str, Declarable]

    def caller(self, name: str = "the caller", user: object = None) -> Caller:
        if user is None:
            return Caller(self.host, self.app, name)
        return UserCaller(self.host, self.app, name, str(user))

    def _know(self, program: Program) -> None:
        self._known = program
        self.host.shared.budgets[self.app] = program.definitions.budgets

    def program_for(self, target: Declarable | str) -> Program | None:
        known = self._known
        if isinstance(target, str):
            return known if ("targets", target) in known.definitions.index else None
        own: Program = getattr(target, "program", None) or program_of([target])
        if self._objects and _hands_off_by_name(own):
            own = program_of([target], {**self._objects, **objects_of([target])})
        return own.over(known) if known.definitions.index else own

    def load(self, path: str | Path) -> "Loading":
        """Read a file's or a folder's definitions, so that this runtime can run them by name.

        It saves nothing. Awaiting the result also checks them against the saved definitions.
        """
        from retinue.definitions.files import read_path

        loaded = read_path(path)
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        self._know(Program(loaded.definitions).over(self._known))

        async def checked() -> Definitions:
            saved = await self.saved()
            known = self._known.definitions.over(saved)
            usable = loaded.usable(known)
            for warning in usable.warnings[len(loaded.warnings) :]:
                logger.warning("%s", warning)
            with usable.located():
                check(usable.definitions, known)
                check_imports(usable.definitions)
            return usable.definitions

        return Loading(checked)

    async def save(
        self, *things: Declarable | Definition | Definitions, allow_removals: bool = False
    ) -> ImportReport:
        """Save definitions by name, all or none, as `retinue apply` does.

        Each applies from the next turn that uses it.
        """
        from retinue.definitions.files import Loaded
        from retinue.service import transfer

        program = program_of(
            each
            for thing in things
            for each in (thing.each() if isinstance(thing, Definitions) else [thing])
        )
        report = await transfer.apply(
            self.caller(), Loaded(program.definitions), trusted=True, allow_removals=allow_removals
        )
        self.host.shared.code.update(program.code)
        unsaved = (
            definition
            for key, definition in self._known.definitions.index.items()
            if key not in program.definitions.index
        )
        self._know(Program(Definitions.of(unsaved), self._known.code))
        return report

    async def saved(self) -> Definitions:
        return await self.caller().saved_definitions()

    async def knowledge(self, collection: str, embedding_model: str | None = None) -> "Collection":
        """The documents that agents with the `knowledge` capability search."""
        from retinue.service.knowledge import open_collection

        own = self._known.definitions
        return await open_collection(self.caller(), collection, embedding_model, own)

    def session(self, id: str, *, user: str | None = None) -> Session:
        """With a `user`, another user's session does not seem to exist."""
        return Session(partial(self.caller, user=user), id, self.program_for)

    async def sessions(
        self,
        *,
        limit: int = 50,
        state: State | None = None,
        user: str | None = None,
        cursor: str | None = None,
    ) -> SessionPage:
        """The newest root sessions. For more, give the page's `next_cursor` as `cursor`."""
        request = operations.ListSessions(limit, cursor, state=state, user=user_of(user))
        found = await browsing.list_sessions(self.caller(), request)
        page = SessionPage(found.items)
        page.next_cursor = found.next_cursor
        return page

    async def interactions(self, *, user: str | None = None) -> list[PendingInteraction]:
        """All that waits for a person in this app, or in one user's sessions."""
        return await people.list_pending(self.caller(user=user), operations.ListPending())

    async def respond(
        self,
        interaction: Interaction | str,
        answer: Any,
        *,
        by: str | None = None,
        user: str | None = None,
    ) -> PendingInteraction:
        """Answer with `Approve`, `Deny`, True or False, or with a form's values by question id.

        With a `user`, only in that user's sessions. `by` is recorded, and by default is the user.
        """
        caller = self.caller(by or user_of(user) or "python", user)
        return await answer_interaction(caller, interaction, answer, None)

    async def compare(self, a: str, b: str) -> Comparison:
        """Where two runs first part, and each one's result, time and cost."""
        from retinue.service import reusing

        return await reusing.compare(self.caller(), operations.Compare(a, b))

    async def usage(
        self,
        by: Grouping | Sequence[Grouping] = "agent",
        *,
        since: datetime | date | timedelta | float | str | None = None,
        user: str | None = None,
        session: str | None = None,
    ) -> UsageReport:
        """Tokens, cache hits, cost and savings, by agent, model, user or day, or by several."""
        from retinue.service import costs, table

        if isinstance(since, timedelta):
            since = (datetime.now(UTC) - since).timestamp()
        elif isinstance(since, date):
            since = since.timestamp() if isinstance(since, datetime) else since.isoformat()
        fields = {"by": as_list(by), "since": since, "user": user_of(user), "id": session}
        request = cast(operations.GetUsage, table.parse_request("get-usage", fields))
        return await costs.get_usage(self.caller(), request)

    async def budgets(self, *, user: str | None = None) -> list[BudgetView]:
        """What is spent of each budget in its present day or month."""
        from retinue.service import costs

        request = operations.ListBudgets(user_of(user))
        return await costs.list_budgets(self.caller(), request, self._known.definitions)

    async def batches(self, *, session: str | None = None, limit: int = 50) -> list[BatchView]:
        """The newest batches at providers, and how far each has got."""
        from retinue.service import costs

        return await costs.list_batches(self.caller(), operations.ListBatches(session, limit))

    async def forget(self, *, user: str) -> Forgotten:
        """Erase all of one user's trees, memories and room posts for good."""
        from retinue.service import erasing

        return await erasing.forget(self.caller(), operations.Forget(user_of(user) or ""))

    async def prune(self, days: float = 30) -> list[ErasedTree]:
        """Erase the trees that have ended, and the chats, that have been still for that long."""
        from retinue.service import erasing

        return await erasing.prune(self.caller(), operations.Prune(days))

    async def backup(self, folder: str | Path) -> BackedUp:
        """Copy the store, its key and the home's files to a folder that works as a home."""
        from retinue.service import backups

        return await backups.back_up(self.caller(), operations.Backup(str(folder)))


def _hands_off_by_name(program: Program) -> bool:
    definitions = program.definitions
    relations = (relation for team in definitions.teams for relation in team.relations)
    return any(r.handoff and ("targets", r.target) not in definitions.index for r in relations)


def user_of(given: object) -> str | None:
    """An id such as a number or a UUID stands for its text."""
    return None if given is None else str(given)


class Loading:
    """What `Runtime.load` returns. Await it for the checked `Definitions`."""

    def __init__(self, checked: Callable[[], Awaitable[Definitions]]) -> None:
        self._checked = checked

    def __await__(self) -> Generator[Any, None, Definitions]:
        return self._checked().__await__()
