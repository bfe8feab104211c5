"""Waiting for one particular turn, and reading outcomes that exist."""

from collections.abc import Awaitable, Callable
from typing import Any

from retinue.core.events import Collected
from retinue.core.records import SessionRow, Spec, turn_id
from retinue.core.results import RunResult
from retinue.core.views import Located, TurnRef
from retinue.definitions.agents import Team
from retinue.definitions.code import Code, import_object
from retinue.engines.output_types import output_type
from retinue.errors import MissingCode, NotFound, Refused
from retinue.host.waiter import OnInteraction, Waiter
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.tree.summaries import result_of


async def locate(caller: Caller, request: operations.Locate) -> Located:
    def read(tx: Transaction, session: SessionRow) -> Located:
        _require_turns(caller.require_other(session))
        if not request.next:
            number = tx.turn(turn_id(session.id, _number(session, request.turn))).number
        elif request.turn is not None:
            number = request.turn + 1
        else:
            number = tx.turns.first_unfinished_number(session) or session.turns + 1
        return Located(session.id, number, bool(tx.session(session.root).served))

    return await caller.read_session(request.id, read)


async def wait(
    caller: Caller,
    request: operations.Wait,
    on_interaction: OnInteraction | None = None,
    resume: Callable[[], Awaitable[object]] | None = None,
    own_only: bool = False,
) -> RunResult:
    """The last three parameters are those of a `Waiter`."""
    session = _require_turns(caller.require_other(await caller.session(request.id)))
    number = _number(session, request.turn)
    # A session's process always goes on waiting for people, as its root's collector tells them.
    attended = request.attended or caller.access is not None
    waiter = Waiter(
        caller.host, session, number, on_interaction, attended, request.quiet, resume, own_only
    )
    with caller.waiting():
        result = await waiter.wait(request.timeout)
    if result.outcome != "pending":
        await mark_collected(caller, [turn_id(session.id, number)])
    return result


async def get_result(caller: Caller, request: operations.GetResult) -> RunResult:
    def read(tx: Transaction, session: SessionRow) -> RunResult:
        _require_turns(session)
        latest = tx.turns.latest_done(session) if request.turn is None else None
        return result_of(tx, latest or tx.turn(turn_id(session.id, _number(session, request.turn))))

    return await caller.read_session(request.id, read)


async def type_of_output(caller: Caller, turn: TurnRef, agent: str | None, code: Code) -> Any:
    """What that very turn declared, or None if this process cannot load it.

    It may import the user's modules, so it is only for a caller in this process.
    """

    def read(tx: Transaction, session: SessionRow) -> tuple[SessionRow, Spec]:
        return session, tx.turn(turn_id(session.id, turn.turn)).spec

    def load(path: str, folder: str | None) -> Any:
        found = next((each[path] for each in (code, *known) if path in each), None)
        return found or import_object(path, folder)

    session, spec = await caller.read_session(turn.session_id, read)
    if session.kind == "subagent":
        return None
    snapshots, known = caller.host.shared.snapshots, caller.host.known_code(session)
    definitions = snapshots.merged(await snapshots.get(spec.own), await snapshots.get(spec.saved))
    first = definitions.target(session.target, definitions.find(Team, session.team))
    try:
        return output_type(definitions, first, agent, load)
    except MissingCode:
        return None


async def mark_collected(caller: Caller, turns: list[str]) -> None:
    """What a parent has collected does not reach it a second time, as mail."""
    if caller.access:
        await caller.access.turn.record(Collected(tuple(turns)), consumes=turns)


def _require_turns(session: SessionRow) -> SessionRow:
    if session.is_group:
        raise Refused("that is a job group. Wait for it with: retinue job wait --group GROUP")
    return session


def _number(session: SessionRow, asked: int | None) -> int:
    """By default, that of the latest turn."""
    if asked == 0:
        raise NotFound(f"session {session.id} has no turn 0. Turns are counted from 1.")
    if not asked and not session.turns:
        raise Refused(f"session {session.id} has no turn yet. Send it a message.")
    return asked or session.turns
