"""A handle on a session, which any process with the store open can hold."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, Unpack

from typing_extensions import TypeVar

from retinue.core.attachments import Attachment, FileSource
from retinue.core.changes import Changes, MergeReport
from retinue.core.interactions import Interaction, PendingInteraction
from retinue.core.records import SessionRow, turn_id
from retinue.core.rerun_views import RequestView
from retinue.core.results import RunResult
from retinue.core.views import EventView, MessageView, SessionStatus, SessionView, TurnRef
from retinue.definitions.program import Program
from retinue.engines.output_types import Declared, typed
from retinue.errors import DefinitionError
from retinue.host.caller_values import CallerValues
from retinue.host.stream import EarlyDeltas
from retinue.host.waiter import OnInteraction
from retinue.library.declaration import Declarable
from retinue.library.events import EventReader, TreeEvent
from retinue.library.options import OverrideOptions, check_options, choices_of
from retinue.service import (
    browsing,
    collecting,
    dispatching,
    operations,
    people,
    steering,
    watching,
)
from retinue.service.callers import Caller
from retinue.service.dispatching import Local
from retinue.threads import in_thread
from retinue.workspace.given_files import read_files

KEPT_TURNS = 100
"""How many of its latest turns a handle can give their deps again."""


Output = TypeVar("Output", default=Any, covariant=True)


class SessionPage(list[SessionView]):
    next_cursor: str | None = None


class Session(Generic[Output]):
    """`id` may be a session's id, a unique prefix of one, or the id that a run was given."""

    def __init__(
        self,
        caller: Callable[[str], Caller],
        id: str,
        program_for: Callable[[Declarable | str], Program | None],
    ) -> None:
        """`caller` gives the runtime's caller, under a name to record."""
        self.id = id
        self.turn: int | None = None
        """The turn that this handle started or last reached, which `wait` waits for."""
        self.target: Declared | None = None
        """The object that this handle ran, which saves looking up the type of its answers."""
        self._caller_named, self._program_for = caller, program_for
        self._brought: list[CallerValues] = []
        """What this handle gave its turns. It gives them again if it takes their tree over."""
        self._takes_over = False
        self.gives_text = False
        """Whether a typed answer is left as its JSON, for printing."""
        self.is_one_run = False
        """It stands for one caller's run, whose handler answers for no other."""

    @property
    def _caller(self) -> Caller:
        return self._caller_named("the caller")

    def __await__(self) -> Generator[Any, None, Self]:
        """Awaiting a handle checks that its session exists."""
        yield from self.row().__await__()
        return self

    def dispatched(self, turn: TurnRef, values: CallerValues) -> None:
        self.id, self.turn, self._takes_over = turn.session_id, turn.turn, True
        self._brought = [*self._brought[-KEPT_TURNS:], values]

    async def row(self) -> SessionRow:
        row = await self._caller.session(self.id)
        self.id = row.id
        return row

    async def info(self) -> SessionStatus:
        return await browsing.get_session(self._caller, operations.GetSession(self.id))

    async def tree(self) -> list[SessionView]:
        """This session and all below it, depth first."""
        return await browsing.get_tree(self._caller, operations.GetTree(self.id))

    async def children(self) -> list[SessionView]:
        """All sessions below this one, depth first."""
        return (await self.tree())[1:]

    async def requests(self) -> list[RequestView]:
        """Each request to this session's model, with the `body` that it was sent with."""
        from retinue.service import model_requests

        found: list[RequestView] = []
        while True:
            request = operations.ListRequests(self.id, cursor=len(found) + 1, bodies=True)
            page = await model_requests.list_requests(self._caller, request)
            found += page.items
            if not page.next_cursor:
                return found

    async def fork(
        self,
        step: int,
        *,
        message: str | None = None,
        model: str | None = None,
        target: Declarable | str | None = None,
        deps: Any = None,
        id: str | None = None,
    ) -> "Session":
        """Start a tree that is this one up to this session's request number `step`, counted from
        1. From there the session goes its own way. Returns the new root, to `wait` for.

        Args:
            message: Replaces the task if that request opens a turn, and is added otherwise.
            target: An agent that takes the session's place.
            deps: By default, those that this handle's run was given.
        """
        from retinue.service import forking

        if isinstance(step, bool) or not isinstance(step, int) or step < 1:
            raise ValueError(f"step is the number of a request, counted from 1, not {step!r}.")
        if not isinstance(model, str | None):
            raise DefinitionError("model= takes a name here. Give a model object to the target.")
        name = target if isinstance(target, str | None) else target.name
        given = self._brought[-1].deps if self._brought and deps is None else deps
        values = CallerValues(contextvars.copy_context(), given)
        local = Local(program=self._program_for(target) if target else None, values=values)
        request = operations.Fork(self.id, step, message, model, name, id)
        turn = await forking.fork(self._caller, request, local)
        fork = Session(self._caller_named, turn.session_id, self._program_for)
        values.origin = turn_id(turn.session_id, turn.turn)
        fork.dispatched(turn, values)
        return fork

    async def record(self, path: str | Path, *, withheld: bool = False) -> None:
        """Write this session and all below it to a file that `testing.Recording` replays."""
        from retinue.service import reusing

        made = await reusing.get_recording(self._caller, operations.GetRecording(self.id, withheld))
        for warning in made.warnings:
            logging.getLogger("retinue").warning("%s", warning)
        await in_thread(lambda: reusing.save_recording(made, Path(path)))

    async def messages(self) -> list[MessageView]:
        """The whole conversation, oldest first. Each item has a `role` and a `text`."""
        found: list[MessageView] = []
        request = operations.ListMessages(self.id)
        while True:
            page = await browsing.list_messages(self._caller, request)
            found += page.items
            if not page.next_cursor:
                return found
            request.cursor = int(page.next_cursor)

    async def last_seq(self) -> int:
        """Give it to `events` to get only what happens from now on."""
        return await self._caller.read_session(self.id, lambda tx, s: tx.history.last_seq(s.root))

    async def turn_seq(self) -> int:
        """Give it to `events` to get what happened from the start of this handle's turn."""
        before = partial(watching.before_turn, number=self.turn)
        return await self._caller.read_session(self.id, before)

    async def interactions(self) -> list[PendingInteraction]:
        """What waits for a person, here or at any depth below."""
        return await people.list_pending(self._caller, operations.ListPending(self.id))

    async def result(self, turn: int | None = None) -> RunResult[Output]:
        """The latest outcome, or that of one turn, without waiting."""
        request = operations.GetResult(self.id, turn)
        return await self._typed(await collecting.get_result(self._caller, request))

    async def wait(
        self,
        timeout: float | None = None,
        *,
        turn: int | None = None,
        on_interaction: OnInteraction | None = None,
        attended: bool = False,
        quiet: bool = False,
    ) -> RunResult[Output]:
        """Wait for a turn, by default the latest, and return its outcome, whatever that is.

        It is `pending` after `timeout`, when no process runs the tree, or when only a person can
        move it, unless `attended` or `on_interaction` says that one will. It never ends the turn.
        """
        request = operations.Wait(self.id, turn or self.turn, timeout, attended, quiet)
        resume = self._take_over if self._takes_over else None
        result = await collecting.wait(
            self._caller, request, on_interaction, resume, self.is_one_run
        )
        return await self._typed(result)

    async def resume(self) -> bool:
        """Run the session's tree in this process, unless it is quiet or another process runs it."""
        self._takes_over = True
        return await dispatching.resume(self._caller, operations.Resume(self.id), self._brought)

    async def retry(self, **options: Unpack[OverrideOptions]) -> None:
        """If the last turn failed or was capped, start one that keeps its finished work."""
        check_options(options, OverrideOptions)
        request = operations.SendMessage(
            session=self.id, prompt="", retry=True, **choices_of(options)
        )
        await self._send(request)

    async def send(
        self,
        text: str,
        *,
        images: Sequence[str | Path] = (),
        files: Sequence[FileSource] = (),
        id: str | None = None,
    ) -> Self:
        """Reach the running turn at its next step, or start a turn. `wait` then waits for it."""
        request = operations.SendMessage(session=self.id, prompt=text, id=id, joins=True)
        await self._send(request, (*map(Attachment.read, images), *await read_files(files)))
        return self

    async def respond(
        self, interaction: Interaction | str, answer: Any, *, by: str = "python"
    ) -> None:
        """Answer with `Approve`, `Deny`, True or False, or with a form's values by question id."""
        await answer_interaction(self._caller_named(by), interaction, answer, self.id)

    async def diff(self, *paths: str) -> Changes:
        """What it has changed in its worktree, committed or not."""
        from retinue.service.changes import get_changes

        return await get_changes(self._caller, operations.GetChanges(self.id, list(paths)))

    async def merge(
        self,
        *,
        verify: str | None = None,
        squash: bool = False,
        into: str | None = None,
        message: str | None = None,
        send_back: bool = False,
        seen: Changes | None = None,
    ) -> MergeReport:
        """Land its branch. The report says if a conflict or the check kept it from that.

        With `seen`, which `diff` gave, it is blocked if the changes are no longer those.
        """
        from retinue.service.changes import merge_changes

        versions = [seen.version] if seen else None
        request = operations.MergeChanges(
            [self.id], squash, verify, into, message, send_back, seen=versions
        )
        return (await merge_changes(self._caller, request))[0]

    async def stop(self, reason: str | None = None) -> bool:
        """Abandon all work here and below. Returns whether there was any."""
        return (await steering.stop(self._caller, operations.Stop(self.id), reason)).stopped

    async def close(self, reason: str | None = None) -> None:
        """Stop the subtree and make it final."""
        await steering.close(self._caller, operations.Close(self.id), reason)

    async def delete(self) -> None:
        """Stop this root's tree, and erase it for good."""
        from retinue.service import erasing

        await erasing.delete(self._caller, operations.Delete(self.id))

    async def events(
        self, after: int = 0, *, live: bool = True, until: "asyncio.Future[Any] | None" = None
    ) -> AsyncGenerator[TreeEvent, None]:
        """Every event of the subtree past the `seq` given.

        It ends when the subtree is quiet, or else when `until` is done. Without `live`, it ends
        after what is stored.
        """
        views = watching.follow_events(
            self._caller, self.id, after, until or "quiet" if live else "now"
        )
        reader = EventReader()
        async with aclosing(views):
            async for view in views:
                yield reader.read(view)

    def follow_turn(
        self, until: "asyncio.Future[Any]", early: EarlyDeltas
    ) -> AsyncGenerator[EventView, None]:
        """The events of the turn that this handle has just started."""
        turn = TurnRef(self.id, self.turn or 0)
        return watching.follow_turn(self._caller, turn, until, early)

    async def _take_over(self) -> bool:
        return await dispatching.take_over(self._caller, self.id, self._brought)

    async def _send(
        self, request: operations.SendMessage, attachments: tuple[Attachment, ...] = ()
    ) -> None:
        deps = self._brought[-1].deps if self._brought else None
        values = CallerValues(contextvars.copy_context(), deps)
        local = Local(values=values, attachments=attachments)
        self.dispatched(await dispatching.send_message(self._caller, request, local), values)

    async def _typed(self, result: RunResult) -> RunResult:
        if result.outcome != "result" or self.gives_text:
            return result
        result.output = typed(result.output, await self.output_type(result.turn, result.agent))
        return result

    async def output_type(self, turn: int, agent: str | None = None) -> Any:
        """What a turn answers in. `agent` is who holds the session, if it has had a handoff."""
        if self.target and not agent:
            return getattr(self.target, "output_type", None)
        code = self.target.program.code if self.target else {}
        return await collecting.type_of_output(self._caller, TurnRef(self.id, turn), agent, code)


async def answer_interaction(
    caller: Caller, interaction: Interaction | str, answer: Any, session: str | None
) -> PendingInteraction:
    id = interaction if isinstance(interaction, str) else interaction.id
    responded = await people.respond(caller, operations.Respond(id, answer, session))
    if responded.cannot_resume:
        raise DefinitionError(
            f"the answer is stored, but {responded.suspended}", code="CANNOT_RESUME"
        )
    return responded.interaction
