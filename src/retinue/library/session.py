"""A handle on a session, which any process with the store open can hold."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from retinue.errors import NotFound, Refused
from retinue.journal.events import Interaction
from retinue.journal.records import Overrides, SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.library.collector import Collector, OnInteraction, result_of
from retinue.library.results import RunEvent, RunResult
from retinue.models.images import image_url
from retinue.runtime import interactions, lifecycle, views
from retinue.runtime.dispatch import Dispatch
from retinue.runtime.stream import follow
from retinue.runtime.views import SessionView

if TYPE_CHECKING:
    from retinue.library.runtime import Runtime

T = TypeVar("T")


class Session:
    """`id` may be a session's id, a unique prefix of one, or the id that a run was given."""

    def __init__(self, runtime: "Runtime", id: str, turn: TurnRow | None = None) -> None:
        self.id = id
        self.turn = turn.number if turn else None
        """The turn that this handle started or last reached, which `wait` waits for."""
        self.output_type: Any = None
        self.deps: Any = None
        self._runtime, self._host, self._started = runtime, runtime.host, turn is not None

    def __await__(self) -> Any:
        """Awaiting a handle checks that its session exists."""
        yield from self.row().__await__()
        return self

    async def read(self, function: Callable[[Transaction, SessionRow], T]) -> T:
        def read(tx: Transaction) -> T:
            session = views.find_session(tx, self._runtime.app, self.id)
            self.id = session.id
            return function(tx, session)

        return await self._host.journal.read(read)

    async def row(self) -> SessionRow:
        return await self.read(lambda tx, session: session)

    async def info(self) -> SessionView:
        return await self.read(views.summary)

    async def tree(self) -> list[SessionView]:
        """This session and all below it, depth first."""
        return await self.read(views.tree)

    async def children(self) -> list[SessionView]:
        """All sessions below this one, depth first."""
        return (await self.tree())[1:]

    async def last_seq(self) -> int:
        """Give it to `events` to get only what happens from now on."""
        return await self.read(lambda tx, session: views.last_seq(tx, session.root))

    async def turn_seq(self) -> int:
        """Give it to `events` to get what happened from the start of this handle's turn."""
        sql = "SELECT min(seq) - 1 FROM events WHERE session = ? AND turn = ?"
        return await self.read(lambda tx, s: tx.value(sql, s.id, self.turn or s.turns) or 0)

    async def interactions(self) -> list[Interaction]:
        """What waits for a person, here or at any depth below."""
        return await self.read(lambda tx, session: interactions.pending(tx, session.app, session))

    async def result(self, turn: int | None = None) -> RunResult:
        """The latest outcome, or that of one turn, without waiting."""

        def read(tx: Transaction, session: SessionRow) -> RunResult:
            where = "root = ? AND session = ? AND state = 'done' ORDER BY number DESC LIMIT 1"
            latest = [] if turn is not None else tx.turns(where, session.root, session.id)
            number = session.turns if turn is None else turn
            return result_of(tx, latest[0] if latest else tx.turn(turn_id(session.id, number)))

        return self._typed(await self.read(read))

    async def wait(
        self,
        timeout: float | None = None,
        *,
        turn: int | None = None,
        on_interaction: OnInteraction | None = None,
        attended: bool = False,
        quiet: bool = False,
    ) -> RunResult:
        """Wait for a turn, by default the latest, and return its outcome, whatever that is.

        It is `pending` after `timeout`, or when only a person can move the tree, unless
        `attended` or `on_interaction` says that one will. Waiting never ends the turn.
        """
        session = await self.row()
        if not (number := turn or self.turn or session.turns):
            raise Refused(f"session {session.id} has no turn yet. Send it a message.")
        take_over = self.resume if self._started else None
        collector = Collector(
            self._host, session, number, on_interaction, attended, quiet, take_over
        )
        return self._typed(await collector.wait(timeout))

    async def resume(self) -> bool:
        """Run the session's tree in this process, unless it is quiet or another process runs it."""
        self._started = True
        return await self._host.resume((await self.row()).root, deps=self.deps)

    async def retry(self, overrides: Overrides | None = None) -> None:
        """If the last turn failed or was capped, start one that keeps its finished work."""
        session = await self.row()
        request = Dispatch(
            task="", session=session.id, retry=True, overrides=overrides or Overrides()
        )
        await self._dispatch(request)

    async def send(
        self, text: str, *, images: Sequence[str | Path] = (), id: str | None = None
    ) -> "Session":
        """Reach the running turn at its next step, or start a turn. `wait` then waits for it."""
        urls = tuple(map(image_url, images))
        await self._dispatch(
            Dispatch(task=text, session=(await self.row()).id, joins=True, images=urls, key=id)
        )
        return self

    async def respond(
        self, interaction: Interaction | str, answer: Any, *, by: str = "python"
    ) -> None:
        """Answer with True or False, or with a form's values by question id."""
        id = interaction if isinstance(interaction, str) else interaction.id

        def find(tx: Transaction, session: SessionRow) -> Interaction:
            found = interactions.find(tx, session.app, id)
            if session.id not in tx.session(found.session_id).lineage:
                raise NotFound(f'session {session.id} has no interaction "{id}".')
            return found

        await self._runtime.respond(await self.read(find), answer, by=by)

    async def stop(self, reason: str = "the caller stopped it.") -> bool:
        """Abandon all work here and below. Returns whether there was any."""
        return await self._end(lambda tx, session: lifecycle.stop(tx, session, reason))

    async def close(self, reason: str = "the caller closed it.") -> None:
        """Stop the subtree and make it final."""
        await self._end(lambda tx, session: lifecycle.close(tx, session, reason))

    async def events(
        self, after: int = 0, *, live: bool = True, until: "asyncio.Future[Any] | None" = None
    ) -> AsyncGenerator[RunEvent, None]:
        """Every event of the subtree past the `seq` given.

        It ends when the subtree is quiet, or else when `until` is done. Without `live`, it ends
        after what is stored.
        """
        top = await self.row()
        known = {top.id: top}

        def quiet(tx: Transaction) -> bool:
            session = tx.session(top.id)
            return not live or not (until or session.busy or session.state == "WAITING")

        async with aclosing(
            follow(self._host.journal, top, after=after, until=quiet, stop=until)
        ) as entries:
            async for entry in entries:
                if entry.session_id not in known:
                    known[entry.session_id] = await Session(self._runtime, entry.session_id).row()
                source = known[entry.session_id]
                yield RunEvent(
                    entry.event.type, source.id, source.agent, source.depth, entry.seq, entry.event
                )

    async def _dispatch(self, request: Dispatch) -> None:
        turn = await self._host.dispatch(self._runtime.app, request, deps=self.deps)
        self.turn, self._started = turn.number, True

    async def _end(self, change: Callable[[Transaction, SessionRow], T]) -> T:
        session = await self.row()
        tree = self._host.trees.get(session.root)
        result = await self._host.journal.write(
            session.root, lambda tx: change(tx, tx.session(session.id))
        )
        tasks = tree.tasks.values() if tree else ()
        if ending := [t for t in tasks if t.cancelling() and t is not asyncio.current_task()]:
            await asyncio.wait(ending)
        return result

    def _typed(self, result: RunResult) -> RunResult:
        if self.output_type not in (None, str) and result.outcome == "result":
            result.output = TypeAdapter(self.output_type).validate_json(result.output)
        return result
