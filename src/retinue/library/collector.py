"""Waiting for one turn's outcome, answering interactions on the way."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from retinue.errors import Conflict, DefinitionError
from retinue.journal.events import Interaction
from retinue.journal.records import SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.library.results import RunResult
from retinue.runtime import interactions, views
from retinue.runtime.host import Host
from retinue.threads import in_thread

OnInteraction = Callable[[Interaction], Any]
"""Returns True or False, or a form's values by question id. None leaves it to someone else."""

CONFIRM_SECONDS = 0.15
"""A tree counts as waiting only for people when it stays unchanged for this long."""
TAKEOVER_SECONDS = 1.0


def result_of(
    tx: Transaction, turn: TurnRow, why_pending: str = "the turn is not over."
) -> RunResult:
    usage, outcome = views.turn_usage(tx, turn), turn.outcome
    if outcome:
        return RunResult(
            turn.session, turn.number, outcome.kind, outcome.output, outcome.error, usage
        )
    session = tx.session(turn.session)
    waiting = interactions.pending(tx, session.app, session)
    return RunResult(turn.session, turn.number, "pending", "", why_pending, usage, waiting)


@dataclass
class Collector:
    host: Host
    session: SessionRow
    number: int
    on_interaction: OnInteraction | None = None
    attended: bool = False
    """Whether to go on waiting when only a person can move the tree."""
    quiet: bool = False
    """Whether to wait for the work that the turn leaves running, and give the last outcome."""
    take_over: Callable[[], Any] | None = None
    """Awaited now and then while no process runs the tree."""

    async def wait(self, timeout: float | None = None) -> RunResult:
        handlers: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.timeout(timeout) as timer:
                return await self._wait(handlers)
        except TimeoutError:
            if not timer.expired():
                raise
            return await self._result(f"the wait timed out after {timeout:g} s.")
        finally:
            for task in handlers.values():
                task.cancel()

    async def _wait(self, handlers: dict[str, "asyncio.Task[None]"]) -> RunResult:
        host, root, one_at_a_time = self.host, self.session.root, asyncio.Lock()
        stuck_since: tuple[int | None, float] = (None, 0)
        while True:
            with host.news(root) as news:
                done, pending, last_seq = await host.journal.read(self._look)
                if done:
                    return await self._result()
                if failure := host.failures.get(root):
                    raise failure
                for id in handlers.keys() - {each.id for each in pending}:
                    handlers.pop(id).cancel()
                for each in pending if self.on_interaction else ():
                    if each.id not in handlers:
                        handlers[each.id] = asyncio.create_task(self._handle(each, one_at_a_time))

                pause = TAKEOVER_SECONDS if self.take_over and root not in host.trees else None
                if pending and not (self.on_interaction or self.attended):
                    pause = CONFIRM_SECONDS / 2
                    if last_seq is None or last_seq != stuck_since[0]:
                        stuck_since = (last_seq, time.monotonic())
                    elif time.monotonic() - stuck_since[1] >= CONFIRM_SECONDS:
                        return await self._result("it waits for a person.")
                busy = [task for task in handlers.values() if not task.done()]
                await asyncio.wait([news, *busy], timeout=pause, return_when="FIRST_COMPLETED")
            for task in handlers.values():
                if task.done():
                    task.result()
            if self.take_over and root not in host.trees and root not in host.failures:
                with suppress(DefinitionError):  # a process that has the code may still come
                    await self.take_over()

    def _look(self, tx: Transaction) -> tuple[bool, list[Interaction], int | None]:
        session = tx.session(self.session.id)
        state = tx.value("SELECT state FROM turns WHERE id = ?", turn_id(session.id, self.number))
        if state == "done" and not (self.quiet and session.busy):
            return True, [], None
        pending = interactions.pending(tx, session.app, session)
        stuck = pending and not any(each.deadline for each in pending)
        return False, pending, views.only_people_can_move(tx, session.root) if stuck else None

    async def _result(self, why_pending: str = "") -> RunResult:
        def read(tx: Transaction) -> RunResult:
            turn = tx.turn(turn_id(self.session.id, self.number))
            if self.quiet:
                where = "root = ? AND session = ? AND chain = ? ORDER BY number DESC LIMIT 1"
                turn = tx.turns(where, turn.root, turn.session, turn.chain)[0]
                if why_pending:
                    turn.outcome = None
            return result_of(tx, turn, why_pending)

        return await self.host.journal.read(read)

    async def _handle(self, interaction: Interaction, one_at_a_time: asyncio.Lock) -> None:
        handler = self.on_interaction
        assert handler
        if inspect.iscoroutinefunction(handler):
            given = await handler(interaction)
        else:
            async with one_at_a_time:  # it may well be calling input()
                given = await in_thread(lambda: handler(interaction))
            given = await given if inspect.isawaitable(given) else given
        if given is not None:
            answer = interactions.to_answer(interaction, given, "on_interaction")
            with suppress(Conflict):
                await self.host.journal.write(
                    interaction.root_id, lambda tx: interactions.respond(tx, interaction, answer)
                )
