"""`Runtime`: the open store, for as long as an application runs."""

import asyncio
import contextvars
import copy
import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from typing_extensions import TypeVar

from retinue import settings
from retinue.assembly import new_host
from retinue.core.attachments import Attachment
from retinue.core.records import SessionRow
from retinue.core.results import RunResult
from retinue.definitions.base import Definition
from retinue.definitions.bundle import TARGET_KINDS
from retinue.errors import StoreError
from retinue.host.caller_values import CallerValues
from retinue.host.host import Host
from retinue.host.shared import Shared
from retinue.host.sponsors import Sponsor
from retinue.host.sweep import sweeping
from retinue.journal.transaction import Transaction
from retinue.library.app_calls import AppCalls, user_of
from retinue.library.declaration import Declarable, Target, objects_of, program_of
from retinue.library.events import StreamEvent
from retinue.library.loops import on_loop, relayed
from retinue.library.options import (
    RunOptions,
    StartOptions,
    check_options,
    choices_of,
    history_of,
    listed,
)
from retinue.library.recording import Recording
from retinue.library.runs import Run, Runs
from retinue.library.session import Session
from retinue.service import dispatching, operations
from retinue.service.dispatching import Local
from retinue.tools.nesting import RunningCall, enclosing_call
from retinue.workspace.given_files import read_files

if TYPE_CHECKING:
    from retinue.library.blocking import BlockingRuntime

D = TypeVar("D", default=Any)
R = TypeVar("R", default=Any)
Enclosing = RunningCall | Sponsor


entered: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)
open_runtimes: list["Runtime"] = []
"""Of every thread."""


class Runtime(AppCalls):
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

    folder = ""
    """Set by a command, whose run ids belong to its working folder."""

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
        self.host, self._process = new_host(database_url or settings.database_url()), os.getpid()
        self._know(program_of(definitions, self._objects))
        self._resumed = set(self._known.definitions.names(*TARGET_KINDS))
        self.host.shared.deps_factory = deps
        self.host.shared.code.update(self._known.code)

    async def __aenter__(self) -> Self:
        # An application's tests run its lifespan many times. Forked workers must be told apart.
        if self.host.closing or self._process != os.getpid():
            self.host, self._process = self.another_host(), os.getpid()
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

    async def start(
        self, target: Target[D, R] | str, task: str, **options: Unpack[StartOptions[D]]
    ) -> Session[R]:
        """Dispatch a turn and return at once. It runs for as long as this runtime is open.

        Even inside a tool, it begins a tree of its own.
        """
        check_options(options, StartOptions)
        return await self._start(target, task, options, _values_of(options), None)

    async def _start(
        self,
        target: Target | str,
        task: str,
        options: StartOptions,
        values: CallerValues,
        call: Enclosing | None,
    ) -> Session:
        if not isinstance(task, str):
            raise TypeError(f"the task must be text, not {type(task).__name__}.")
        if not self.loop:
            raise StoreError("the runtime is not open. Use it inside `async with Runtime()`.")
        name, program = target if isinstance(target, str) else target.name, self.program_for(target)
        reused = options.get("reuse")
        user = user_of(options.get("user"))
        if isinstance(call, Sponsor):
            values.sponsor = call
            values.deps = call.context.deps if values.deps is None else values.deps
            if user is None and not options.get("session"):
                user = call.context.user
        if not call and values.deps is None and not self.host.shared.deps_factory:
            _require_no_deps(target)
        workspace = options.get("workspace")
        local = Local(
            program=program,
            values=values,
            call=call if isinstance(call, RunningCall) else None,
            attachments=(
                *map(Attachment.read, listed(options, "images")),
                *(await read_files(options["files"]) if "files" in options else ()),
            ),
            workspace=str(Path(workspace).resolve()) if workspace else None,
            recording=reused.content if isinstance(reused, Recording) else None,
        )
        fields: dict[str, Any] = {
            **choices_of(options),
            "target": name,
            "prompt": task,
            "folder": self.folder,
            "instructions": options.get("instructions") or "",
            "id": options.get("id"),
            "retry": options.get("retry", False),
            "user": user,
            "reuse": reused if isinstance(reused, str) else None,
            "rerun": listed(options, "rerun"),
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

    def inside(self, call: Enclosing) -> "Runtime":
        """This runtime's definitions, on the host that runs a tool or other function."""
        host = shared_by(call).host
        if host is self.host:
            return self
        runtime = copy.copy(self)
        runtime.host, runtime.loop, runtime.lasts = host, call.loop, True
        return runtime

    def shares_store_with(self, call: Enclosing) -> bool:
        return (call.app, shared_by(call).journal.url) == (self.app, self.host.journal.url)

    def _enclosing_call(self) -> Enclosing | None:
        call = enclosing_call()
        return call if call and self.shares_store_with(call) else None

    @property
    def _runs(self) -> Runs:
        return self.host.shared.single(Runs)

    def _begin(
        self, target: Target | str, task: str, options: RunOptions, call: Enclosing | None
    ) -> Run:
        check_options(options, RunOptions)
        handler, timeout = options.pop("on_interaction", None), options.pop("timeout", None)
        values = _values_of(options)
        starting = asyncio.create_task(self._start(target, task, options, values, call))
        if isinstance(call, Sponsor):
            return Run(starting, values, handler, timeout, None, not options.get("id"))
        return Run(starting, values, handler, timeout, call)

    def _resumes(self, tx: Transaction, root: SessionRow) -> bool:
        return root.app == self.app and root.target in self._resumed


def shared_by(call: Enclosing) -> Shared:
    return call.tree.shared if isinstance(call, Sponsor) else call.context.turn.shared


def _values_of(options: StartOptions) -> CallerValues:
    return CallerValues(contextvars.copy_context(), options.get("deps"))


def _require_no_deps(target: Target | str) -> None:
    """Its tools would fail on `None`, and the model would answer without them."""
    wanted = getattr(target, "deps_type", None)
    if isinstance(wanted, type) and wanted not in (Any, object, type(None)):
        raise TypeError(
            f"{target!r} needs deps of the type {wanted.__name__}. Pass deps=, or give the "
            "Runtime a deps factory."
        )
