"""Running a turn again: it takes from an earlier tree all that is the same, and does the rest.

Reuse, fork and replay are all this. A `Rerun` holds the earlier tree as a `Recording`, which
`recorder` makes from the store and `files` from a file. `earlier` indexes its work by `meaning`,
`taking` gives each piece out once, and a `follower` asks for them on behalf of one turn. A fork
adds a cut, and a replay makes any difference an error.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from retinue.core.events import Message
from retinue.core.outcomes import Outcome
from retinue.engines.reuse import programs, replays
from retinue.engines.reuse.cutting import Cutter, Reached
from retinue.engines.reuse.follower import Follower
from retinue.engines.reuse.taking import Taking
from retinue.engines.reuse.track import Ends, Track
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import forks, inbox, lifecycle

Engine = Callable[[Turn], Awaitable[Outcome]]


async def run(turn: Turn, engine: Engine) -> Outcome:
    """`engine` carries out the turn, and asks `turn.reuse` before each piece of work."""
    follower = None if turn.session.kind == "subagent" else await _follower_of(turn)
    if not follower:
        return await engine(turn)
    try:
        outcome = await _follow(turn, follower, engine)
        if outcome.kind == "result":
            return outcome if turn.session.parent else await _finish(turn, follower.track, outcome)
    except Ends as ending:
        outcome = replace(ending.outcome, stopped=())
    except replays.Difference as difference:
        if turn.session.parent:
            await turn.write(partial(difference.end_tree, root=turn.row.root))
        return difference.outcome
    if unread := [*map(follower.track.taking.with_files, follower.track.left_unread())]:
        await turn.write(partial(_leave_unread, turn.session.id, unread))
    return outcome


def _leave_unread(session: str, messages: list[Message], tx: Transaction) -> None:
    for message in messages:
        inbox.put(tx, tx.session(session), message, cause=None, wakes=False)


async def _follower_of(turn: Turn) -> Follower | None:
    if isinstance(turn.reuse, Follower):
        return turn.reuse
    if not (taking := await Taking.of(turn)):
        return None
    if turn.row.epoch:
        await taking.recover(turn)
    track = await Track.of(turn, taking)
    return Follower(track, await Cutter.of(track))


async def _follow(turn: Turn, follower: Follower, engine: Engine) -> Outcome:
    if turn.target.agent and turn.target.engine != "loop":
        if outcome := await programs.reuse_whole(follower):
            return outcome
        if await _is_a_workflows_call(turn):  # which would not have started it on a spent budget
            await turn.check_budget()
        return await engine(turn)
    turn.reuse = follower
    try:
        return await engine(turn)
    except Reached:
        assert follower.cutter
        await follower.cutter.make()
        return await engine(turn)


async def _is_a_workflows_call(turn: Turn) -> bool:
    parent = turn.session.parent
    if not parent or turn.row.epoch:
        return False
    return await turn.read(lambda tx: tx.session(parent).engine) in ("workflow", "orchestration")


async def _finish(turn: Turn, track: Track, outcome: Outcome) -> Outcome:
    """Once a root has nothing left to do, see that all was reached, and let the recording go."""
    rerun, root = track.taking.rerun, turn.row.root

    def finish(tx: Transaction) -> Outcome:
        session = tx.session(root)
        is_over = outcome.then == "finish" or not session.live
        if not is_over or session.queued or not lifecycle.may_end(tx, session, outcome):
            return outcome
        if rerun.strict:
            unused = replays.unused_work(track, tx.reuse.taken(root))
            return unused.outcome if unused else outcome
        if rerun.cut and not tx.reuse.taker(root, forks.CUT):
            cause = (
                f"the fork ended without reaching request {rerun.cut.step} of session "
                f"{rerun.cut.session}, since something before that was not the same. To see what: "
                f"retinue compare {rerun.recording.sessions[0].id} {root}"
            )
            return Outcome("failed", outcome.output, cause)
        forks.stop_reusing(tx, tx.turn(turn.row.id))
        return outcome

    return await turn.write(finish)
