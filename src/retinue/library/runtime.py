"""`Runtime`: the open store, for as long as an application runs."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from retinue import settings
from retinue.definitions.base import Definition
from retinue.definitions.bundle import TARGET_KINDS, Definitions
from retinue.definitions.capabilities import KnowledgeConfig
from retinue.definitions.checks import check, check_imports
from retinue.engines import engine
from retinue.errors import RetinueError, StoreError
from retinue.journal import catalog
from retinue.journal.events import Entry, Interaction
from retinue.journal.transaction import Notice
from retinue.library.declaration import Declarable, as_list, program_of
from retinue.library.options import RunOptions, StartOptions, check_options, overrides_of
from retinue.library.results import RunEvent, RunResult, TurnFailed
from retinue.library.session import Session
from retinue.models.images import image_url
from retinue.runtime import interactions, views
from retinue.runtime.dispatch import Dispatch
from retinue.runtime.host import Host
from retinue.runtime.plan import Program
from retinue.runtime.views import SessionView

if TYPE_CHECKING:
    from retinue.tools.capabilities.knowledge import Collection

logger = logging.getLogger("retinue")

entered: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)


class Runtime:
    """Use it as `async with Runtime() as runtime`. Leaving suspends the trees that it runs.

    Args:
        app: The namespace. By default `RETINUE_APP`, else "default".
        database_url: By default `RETINUE_DATABASE_URL`, else SQLite under `RETINUE_HOME`.
        definitions: Agents and the like that can be run by name. Their unfinished turns resume
            on entry, and when one of their interactions is answered.
        deps: Makes a tree's `deps` when its run was given none, as after a restart. It may take
            the run's `user`, be async, or be an `asynccontextmanager`.
        host: Another runtime's host, to serve a second app without opening the store again.
    """

    def __init__(
        self,
        *,
        app: str | None = None,
        database_url: str | None = None,
        definitions: Iterable[Declarable | Definition] = (),
        deps: Callable[..., Any] | None = None,
        host: Host | None = None,
    ) -> None:
        self.app = app or settings.app()
        self.host = host or Host(database_url or settings.database_url(), engine)
        self.host.deps_factory = deps or self.host.deps_factory
        self.is_open = host is not None
        self.lasts = True
        """Whether it stays open after a run, so that a pending turn can go on in it."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self._left = False
        self._known = program_of(definitions)
        self._resumed = set(self._known.definitions.names(*TARGET_KINDS))
        self.host.code.update(self._known.code)

    async def __aenter__(self) -> Self:
        if self._left:  # an application's tests run its lifespan many times
            closed, self.host = self.host, Host(self.host.journal.url, engine)
            self.host.deps_factory = closed.deps_factory
            self.host.code.update(closed.code)
        await self.host.open()
        self.is_open, self._outer = True, entered.get()
        self.loop = asyncio.get_running_loop()
        entered.set(self)
        if self._resumed:
            self.host.resources.enter_context(self.host.journal.watching("*", self._noticed))
            where = "parent IS NULL AND busy = 1 AND app = ? ORDER BY created"
            for root in await self.host.journal.read(lambda tx: tx.sessions(where, self.app)):
                await self._resume_if_ours(root.id)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.is_open, self._left = False, True
        entered.set(self._outer)
        await asyncio.shield(self.host.close())

    def load(self, path: str | Path) -> "Loading":
        """Read a file's or a folder's definitions, so that this runtime can run them by name.

        It saves nothing. Awaiting the result also checks them against the saved definitions.
        """
        from retinue.definitions.files import read_path

        loaded = read_path(path)
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        self._known = Program(loaded.definitions.over(self._known.definitions), self._known.code)

        async def checked() -> Definitions:
            saved = await self.saved()
            with loaded.located():
                check(loaded.definitions, self._known.definitions.over(saved))
                check_imports(loaded.definitions)
            return loaded.definitions

        return Loading(checked)

    async def save(self, *things: Declarable | Definition | Definitions) -> None:
        """Save definitions by name, all or none. Each applies from the next turn that uses it."""
        program = program_of(
            each
            for thing in things
            for each in (thing.each() if isinstance(thing, Definitions) else [thing])
        )
        change = partial(catalog.save, app=self.app, new=program.definitions)
        await self.host.journal.write(catalog.lock(self.app), change)
        self.host.code.update(program.code)
        kept = (
            d
            for key, d in self._known.definitions.index.items()
            if key not in program.definitions.index
        )
        self._known = Program(Definitions.of(kept), self._known.code)

    async def saved(self) -> Definitions:
        return await self.host.snapshots.get(await self.host.snapshots.latest(self.app))

    async def knowledge(self, collection: str, embedding_model: str | None = None) -> "Collection":
        """The documents that agents with the `knowledge` capability search."""
        from retinue.tools.capabilities.knowledge import Collection, embedder_for
        from retinue.tools.capabilities.shelf import Shelf

        KnowledgeConfig.parse({"collection": collection})
        definitions = self._known.definitions.over(await self.saved())
        embedder = embedder_for(
            embedding_model, definitions, self.host.pools.of(self.app), os.environ
        )
        return Collection(self.host.journal, Shelf(self.app, collection), embedder)

    def session(self, id: str) -> Session:
        return Session(self, id)

    async def sessions(self, *, limit: int = 50, state: str | None = None) -> list[SessionView]:
        """The newest root sessions."""
        return await self.host.journal.read(
            partial(views.roots, app=self.app, limit=limit, state=state)
        )

    async def interactions(self) -> list[Interaction]:
        """All that waits for a person in this app."""
        return await self.host.journal.read(lambda tx: interactions.pending(tx, self.app))

    async def respond(
        self, interaction: Interaction | str, answer: Any, *, by: str = "python"
    ) -> Interaction:
        """Answer with True or False, or with a form's values by question id."""
        id = interaction if isinstance(interaction, str) else interaction.id
        found = await self.host.journal.read(lambda tx: interactions.find(tx, self.app, id))
        given = interactions.to_answer(found, answer, by)
        await self.host.journal.write(
            found.root_id, lambda tx: interactions.respond(tx, found, given)
        )
        await self._resume_if_ours(found.root_id)
        return found

    async def start(
        self, target: Declarable | str, task: str, **options: Unpack[StartOptions]
    ) -> Session:
        """Dispatch a turn and return at once. It runs for as long as this runtime is open."""
        check_options(options, StartOptions)
        if not isinstance(task, str):
            raise TypeError(f"the task must be text, not {type(task).__name__}.")
        if not self.is_open:
            raise StoreError("the runtime is not open. Use it inside `async with Runtime()`.")
        continued = options.get("session")
        request = Dispatch(
            task=task,
            target=target if isinstance(target, str) else target.name,
            program=self.program_for(target),
            session=(await self.session(continued).row()).id if continued else None,
            key=options.get("id"),
            retry=options.get("retry", False),
            images=tuple(map(image_url, as_list(options.get("images", ())))),
            title=options.get("title", ""),
            overrides=overrides_of(options),
            user=None if (user := options.get("user")) is None else str(user),
            chat=options.get("chat", False),
        )
        turn = await self.host.dispatch(self.app, request, deps=options.get("deps"))
        session = Session(self, turn.session, turn)
        session.deps, session.output_type = (
            options.get("deps"),
            getattr(target, "output_type", None),
        )
        if request.program and isinstance(target, str):
            agent = request.program.definitions.target(target).agent
            session.output_type = request.program.code.get((agent and agent.output_type) or "")
        return session

    async def run(
        self, target: Declarable | str, task: str, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Run until the tree is quiet. Any outcome but `result` raises `TurnFailed`."""
        async with self._running(target, task, options) as (_, waiting):
            return await waiting

    async def stream(
        self, target: Declarable | str, task: str, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[RunEvent, None]:
        """Like `run`, with every event of the tree on the way and the result last."""
        async with self._running(target, task, options) as (session, waiting):
            after = await session.turn_seq()
            async with aclosing(session.events(after, until=waiting)) as events:
                async for event in events:
                    yield event
            result, root = await waiting, await session.row()
        yield RunEvent("result", root.id, root.agent, root.depth, result=result)

    @asynccontextmanager
    async def _running(
        self, target: Declarable | str, task: str, options: RunOptions
    ) -> AsyncIterator[tuple[Session, "asyncio.Task[RunResult]"]]:
        """A started run and the wait for it. Leaving before its end suspends its tree."""
        check_options(options, RunOptions)
        handler, timeout = options.pop("on_interaction", None), options.pop("timeout", None)
        starting = asyncio.create_task(self.start(target, task, **cast(StartOptions, options)))

        async def wait() -> RunResult:
            result = await (await starting).wait(timeout, on_interaction=handler, quiet=True)
            if result.outcome != "result":
                raise TurnFailed(result)
            return result

        waiting, suspend = None, True
        try:
            session = await asyncio.shield(starting)
            waiting = asyncio.create_task(wait())
            yield session, waiting
            suspend = False
        except TurnFailed as failure:
            # A tree that waits for people lets go of its request's deps if they can be made again.
            renewable = failure.interactions and self.host.deps_factory and self._resumed
            suspend = failure.result.outcome == "pending" and bool(renewable or not self.lasts)
            raise
        finally:
            if waiting:
                waiting.cancel()
            if suspend:
                with suppress(RetinueError, TypeError):
                    await self.host.suspend((await (await starting).row()).root)

    def program_for(self, target: Declarable | str) -> Program | None:
        known = self._known
        if isinstance(target, str):
            return known if ("targets", target) in known.definitions.index else None
        own: Program = getattr(target, "program", None) or program_of([target])
        if not known.definitions.index:
            return own
        return Program(own.definitions.over(known.definitions), known.code | own.code)

    async def _resume_if_ours(self, root: str) -> None:
        if not self._resumed or root in self.host.trees:
            return
        session = await self.host.journal.read(lambda tx: tx.session(root))
        if session.app == self.app and session.target in self._resumed:
            try:
                await self.host.resume(root)
            except RetinueError as error:
                logger.warning("cannot resume %s: %s", root, error)

    def _noticed(self, notice: Notice | Entry) -> None:
        if isinstance(notice, Notice) and notice.type == "answered" and self.is_open:
            self.host.chore(self._resume_if_ours(notice.root))


class Loading:
    """What `Runtime.load` returns. Await it for the checked `Definitions`."""

    def __init__(self, checked: Callable[[], Any]) -> None:
        self._checked = checked

    def __await__(self) -> Any:
        return self._checked().__await__()
