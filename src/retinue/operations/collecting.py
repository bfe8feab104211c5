"""Waiting for one particular turn, and reading outcomes that exist."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from retinue.errors import Refused
from retinue.journal.events import Note, OutcomeKind, Usage
from retinue.journal.records import SessionRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.library.collector import Collector
from retinue.operations.arguments import About, Number, Seconds
from retinue.operations.caller import Caller
from retinue.runtime.results import RunResult


class Which(About, kw_only=True):
    turn: Number | None = None


class Locate(Which, kw_only=True):
    next: bool = False
    """The turn after `turn`, or after the last one that has ended."""


class Wait(Which, kw_only=True):
    timeout: Seconds | None = None
    attended: bool = False
    """Go on waiting when only a person can move the tree."""


class _Suspended(Exception):
    pass


async def locate(caller: Caller, arguments: Locate) -> dict[str, Any]:
    """Name the turn to wait for, so that a collector that reconnects waits for the same one."""
    session, number = await caller.below(arguments.id), arguments.turn

    def read(tx: Transaction) -> int:
        if not arguments.next:
            return tx.turn(turn_id(session.id, session.turns if number is None else number)).number
        sql = "SELECT min(number) FROM turns WHERE root = ? AND session = ? AND state != 'done'"
        if number is not None:
            return number + 1
        return int(tx.value(sql, session.root, session.id) or tx.session(session.id).turns + 1)

    served = await caller.read(lambda tx: bool(tx.session(session.root).served))
    return {"session_id": session.id, "turn": await caller.read(read), "served": served}


async def wait(caller: Caller, arguments: Wait) -> dict[str, Any]:
    session = await caller.below(arguments.id)
    number = arguments.turn or max(session.turns, 1)
    found = await collect(caller, session, number, arguments.timeout, arguments.attended)
    if found.outcome != "pending":
        await consume(caller, [turn_id(session.id, number)])
    return found.to_data()


async def result(caller: Caller, arguments: Which) -> dict[str, Any]:
    return (await (await caller.session(arguments.id)).result(arguments.turn)).to_data()


async def collect(
    caller: Caller, session: SessionRow, number: int, timeout: float | None, attended: bool
) -> RunResult:
    """A session's process always goes on waiting for people, as its root's collector tells them."""
    if session.kind == "group":
        raise Refused("that is a job group. Wait for it with: retinue job wait --group GROUP")

    async def check_it_runs() -> None:
        if await caller.read(lambda tx: needs_resuming(tx, session.root)):
            raise _Suspended

    def without_outcome(kind: OutcomeKind, why: str) -> RunResult:
        return RunResult(session.id, number, kind, "", why, Usage())

    with caller.waiting():
        if number > session.turns:
            began = time.monotonic()
            if not (now := await _once_dispatched(caller, session, number, timeout)):
                return without_outcome("pending", f"the wait timed out after {timeout:g} s.")
            if now.turns < number:
                return without_outcome("abandoned", f"it was closed before turn {number}.")
            timeout = timeout and max(0, timeout - (time.monotonic() - began))
        attended = attended or bool(caller.access)
        collector = Collector(caller.host, session, number, None, attended, False, check_it_runs)
        try:
            return await collector.wait(timeout)
        except _Suspended:
            why = f"no process is running its tree. To go on: retinue resume {session.root}"
            return without_outcome("pending", why)


async def consume(caller: Caller, turns: list[str]) -> None:
    """What a parent has collected does not reach it a second time, as mail."""
    if caller.access:
        await caller.access.turn.record(Note("collected", turns), consumes=turns)


def needs_resuming(tx: Transaction, root: str) -> bool:
    """Whether a tree has work, nobody runs it, and no server will."""
    session = tx.session(root)
    running = session.owner and tx.connection.is_alive(session.owner)
    return bool(session.busy and not running and not session.served)


async def _once_dispatched(
    caller: Caller, session: SessionRow, number: int, timeout: float | None
) -> SessionRow | None:
    def look(tx: Transaction) -> SessionRow | None:
        now = tx.session(session.id)
        return now if now.turns >= number or now.closed else None

    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await caller.host.until(session.root, look)
    return await caller.read(look)
