"""`Runtime`: the open store, for as long as an application runs."""

import asyncio
import contextvars
import copy
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from typing_extensions import TypeVar

from retinue import settings
from retinue.assembly import new_host
from retinue.core.attachments import Attachment
from retinue.core.interactions import Interaction, PendingInteraction
from retinue.core.records import SessionRow, State
from retinue.core.rerun_views import Comparison
from retinue.core.results import RunResult
from retinue.core.views import BackedUp, ErasedTree, Forgotten, ImportReport
from retinue.definitions.base import Definition
from retinue.definitions.bundle import TARGET_KINDS, Definitions
from retinue.definitions.checks import check, check_imports
from retinue.definitions.program import Program
from retinue.errors import StoreError
from retinue.host.caller_values import CallerValues
from retinue.host.host import Host
from retinue.host.sweep import sweeping
from retinue.journal.transaction import Transaction
from retinue.library.declaration import Declarable, Target, as_list, objects_of, program_of
from retinue.library.events import StreamEvent
from retinue.library.given_files import read_files
from retinue.library.loops import on_loop, relayed
from retinue.library.options import RunOptions, StartOptions, check_options, choices_of, history_of
from retinue.library.recording import Recording
from retinue.library.runs import Run, Runs
from retinue.library.session import Session, SessionPage, answer_interaction
from retinue.service import browsing, dispatching, operations, people
from retinue.service.callers import Caller, UserCaller
from retinue.service.dispatching import Local
from retinue.tools.nesting import RunningCall, enclosing_call

if TYPE_CHECKING:
    from retinue.knowledge.collection import Collection
    from retinue.library.blocking import BlockingRuntime

D = TypeVar("D", default=Any)
R = TypeVar("R", default=Any)

logger = logging.getLogger("retinue")

entered: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)
open_runtimes: list["Runtime"] = []
"""Of every thread."""


class Runtime:
    """Use it as `async with Runtime() as runtime`. Leaving suspends the trees that it runs.

    Args:
        app: The namespace. By default `RETINUE_APP`, else "default".
        database_url: By default `RETINUE_DATABASE_URL`, else SQLite under `RETINUE_HOME`.
        definitions: Agents and the like that can be run by name. Their unfinished turns resume
            on entry, and when one of their interactions is answered.
        deps: Makes the `deps` of a run that was given none, as after a restart. It may take the
            run's `user`, be async, or be an `asynccontextmanager`.
    """

    lasts = True
    """Whether it stays open after a run, so that a pending turn can go on in it."""
    is_blocking = False
    """Whether its loop has a thread of its own, which other threads may wait for."""

    def __init__(
        self,
        *,
        app: str | None = None,
        database_url: str | None = None,
        definitions: Iterable[Declarable | Definition] = (),
        deps: Callable[..., Any] | None = None,
    ) -> None:
        self.app = app or settings.app()
        self.loop: asyncio.AbstractEventLoop | None = None
        """Set while it is open."""
        definitions = list(definitions)
        self._objects = objects_of(definitions)
        self._known = program_of(definitions, self._objects)
        self._resumed = set(self._known.definitions.names(*TARGET_KINDS))
        self.host = new_host(database_url or settings.database_url())
        self.host.shared.deps_factory = deps
        self.host.shared.code.update(self._known.code)

    async def __aenter__(self) -> Self:
        if self.host.closing:  # an application's tests run its lifespan many times
            self.host = self.another_host()
        await self.host.open()
        self.loop, self._outer = asyncio.get_running_loop(), entered.get()
        entered.set(self)
        open_runtimes.append(self)
        if self._resumed:
            sweep = sweeping(self.host, self._resumes, every=None)
            await self.host.shared.resources.enter_async_context(sweep)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.loop = None
        open_runtimes.remove(self)
        entered.set(self._outer)
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        await self._runs.close()
        await self.host.close()

    def another_host(self) -> Host:
        """One for the same store, code and deps, which is not open yet."""
        host = new_host(self.host.journal.url)
        host.shared.deps_factory = self.host.shared.deps_factory
        host.shared.code.update(self.host.shared.code)
        return host

    def caller(self, name: str = "the caller", user: object = None) -> Caller:
        if user is None:
            return Caller(self.host, self.app, name)
        return UserCaller(self.host, self.app, name, str(user))

    def load(self, path: str | Path) -> "Loading":
        """Read a file's or a folder's definitions, so that this runtime can run them by name.

        It saves nothing. Awaiting the result also checks them against the saved definitions.
        """
        from retinue.definitions.files import read_path

        loaded = read_path(path)
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        self._known = Program(loaded.definitions).over(self._known)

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
        self._known = Program(Definitions.of(unsaved), self._known.code)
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
        request = operations.ListSessions(limit, cursor, state=state, user=_user(user))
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
        caller = self.caller(by or _user(user) or "python", user)
        return await answer_interaction(caller, interaction, answer, None)

    async def compare(self, a: str, b: str) -> Comparison:
        """Where two runs first part, and each one's result, time and cost."""
        from retinue.service import reusing

        return await reusing.compare(self.caller(), operations.Compare(a, b))

    async def forget(self, *, user: str) -> Forgotten:
        """Erase all of one user's trees, memories and room posts for good."""
        from retinue.service import erasing

        return await erasing.forget(self.caller(), operations.Forget(_user(user) or ""))

    async def prune(self, days: float = 30) -> list[ErasedTree]:
        """Erase the trees that have ended, and the chats, that have been still for that long."""
        from retinue.service import erasing

        return await erasing.prune(self.caller(), operations.Prune(days))

    async def backup(self, folder: str | Path) -> BackedUp:
        """Copy the store, its key and the home's files to a folder that works as a home."""
        from retinue.service import backups

        return await backups.back_up(self.caller(), operations.Backup(str(folder)))

    async def start(
        self, target: Target[D, R] | str, task: str, **options: Unpack[StartOptions[D]]
    ) -> Session[R]:
        """Dispatch a turn and return at once. It runs for as long as this runtime is open.

        Even inside a tool, it begins a tree of its own.
        """
        check_options(options, StartOptions)
        return await self._start(target, task, options, None)

    async def _start(
        self, target: Target | str, task: str, options: StartOptions, call: RunningCall | None
    ) -> Session:
        if not isinstance(task, str):
            raise TypeError(f"the task must be text, not {type(task).__name__}.")
        if not self.loop:
            raise StoreError("the runtime is not open. Use it inside `async with Runtime()`.")
        name, program = target if isinstance(target, str) else target.name, self.program_for(target)
        reused = options.get("reuse")
        values = CallerValues(contextvars.copy_context(), options.get("deps"))
        workspace = options.get("workspace")
        local = Local(
            program=program,
            values=values,
            call=call,
            attachments=(
                *map(Attachment.read, as_list(options.get("images", ()))),
                *await read_files(options.get("files", ())),
            ),
            workspace=str(Path(workspace).resolve()) if workspace else None,
            recording=reused.content if isinstance(reused, Recording) else None,
        )
        fields: dict[str, Any] = {
            **choices_of(options),
            "target": name,
            "prompt": task,
            "instructions": options.get("instructions") or "",
            "id": options.get("id"),
            "retry": options.get("retry", False),
            "user": _user(options.get("user")),
            "reuse": reused if isinstance(reused, str) else None,
            "rerun": as_list(options.get("rerun") or ()),
        }
        if continued := options.get("session"):
            message = operations.SendMessage(session=continued, **fields)
            turn = await dispatching.send_message(self.caller(), message, local)
        else:
            title, chat = options.get("title") or "", options.get("chat", False)
            request = operations.StartSession(title=title, chat=chat, **fields)
            request.history = history_of(options)
            turn = await dispatching.start_session(self.caller(), request, local)
        session = self.session(turn.session_id)
        session.dispatched(turn, values)
        session.is_one_run = True
        session.target = None if isinstance(target, str) else cast(Any, target)
        return session

    async def run(
        self, target: Target[D, R] | str, task: str, **options: Unpack[RunOptions[D]]
    ) -> RunResult[R]:
        """Run until the tree is quiet. Any outcome but `result` raises `TurnFailed`.

        Inside a tool, the run is a child of the tool's session.
        """
        call = self._enclosing_call()
        if call and call.loop is not asyncio.get_running_loop():
            return await on_loop(call.loop, self.run(target, task, **options))
        runtime = self.inside(call) if call else self
        run = runtime._begin(target, task, options, call)
        return await runtime._runs.result(runtime.host, run, lasts=runtime.lasts)

    async def stream(
        self, target: Target[D, R] | str, task: str, **options: Unpack[RunOptions[D]]
    ) -> AsyncGenerator[StreamEvent[R], None]:
        """Like `run`, with every event of the tree on the way and the result last.

        If the reader leaves, the run goes on for as long as this runtime is open.
        """
        call = self._enclosing_call()
        if call and call.loop is not asyncio.get_running_loop():
            events = relayed(call.loop, self.stream(target, task, **options))
        else:
            runtime = self.inside(call) if call else self
            run = runtime._begin(target, task, options, call)
            events = runtime._runs.events(runtime.host, run, lasts=runtime.lasts)
        async with aclosing(events):
            async for event in events:
                yield event

    def sync(self) -> "BlockingRuntime":
        """The same calls in blocking form, for code that has no event loop."""
        from retinue.library.blocking import BlockingRuntime

        return BlockingRuntime(self)

    def inside(self, call: RunningCall) -> "Runtime":
        """This runtime's definitions, on the host that runs a tool."""
        host = call.context.turn.shared.host
        if host is self.host:
            return self
        runtime = copy.copy(self)
        runtime.host, runtime.loop, runtime.lasts = host, call.loop, True
        return runtime

    def shares_store_with(self, call: RunningCall) -> bool:
        turn = call.context.turn
        return (turn.session.app, turn.journal.url) == (self.app, self.host.journal.url)

    def _enclosing_call(self) -> RunningCall | None:
        call = enclosing_call()
        return call if call and self.shares_store_with(call) else None

    @property
    def _runs(self) -> Runs:
        return self.host.shared.single(Runs)

    def _begin(
        self, target: Target | str, task: str, options: RunOptions, call: RunningCall | None
    ) -> Run:
        check_options(options, RunOptions)
        handler, timeout = options.pop("on_interaction", None), options.pop("timeout", None)
        starting = asyncio.create_task(self._start(target, task, options, call))
        return Run(starting, handler, timeout, call)

    def program_for(self, target: Declarable | str) -> Program | None:
        known = self._known
        if isinstance(target, str):
            return known if ("targets", target) in known.definitions.index else None
        own: Program = getattr(target, "program", None) or program_of([target])
        if self._objects and _hands_off_by_name(own):
            own = program_of([target], {**self._objects, **objects_of([target])})
        return own.over(known) if known.definitions.index else own

    def _resumes(self, tx: Transaction, root: SessionRow) -> bool:
        return root.app == self.app and root.target in self._resumed


def _hands_off_by_name(program: Program) -> bool:
    definitions = program.definitions
    relations = (relation for team in definitions.teams for relation in team.relations)
    return any(r.handoff and ("targets", r.target) not in definitions.index for r in relations)


def _user(given: object) -> str | None:
    """An id such as a number or a UUID stands for its text."""
    return None if given is None else str(given)


class Loading:
    """What `Runtime.load` returns. Await it for the checked `Definitions`."""

    def __init__(self, checked: Callable[[], Awaitable[Definitions]]) -> None:
        self._checked = checked

    def __await__(self) -> Generator[Any, None, Definitions]:
        return self._checked().__await__()
