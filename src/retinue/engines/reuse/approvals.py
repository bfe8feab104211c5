"""A workflow's `confirm` that was granted in the earlier tree lets only reused work through."""

from retinue.core.events import AnswerReused
from retinue.core.interactions import Interaction
from retinue.core.outcomes import Outcome
from retinue.engines.reuse.track import Ends, Track
from retinue.host import asking
from retinue.journal.transaction import Transaction


async def require_own(track: Track, name: str) -> None:
    """Before a step, tool or program runs for real, ask again what the workflows above it took.

    They have already gone on as if approved, so a denial can only end the turn.
    """
    turn, taking = track.turn, track.taking
    if not taking.may_take_approvals:
        return

    def taken(tx: Transaction) -> dict[int, str]:
        above = (row for row in map(tx.session, turn.session.lineage) if row.engine == "workflow")
        return {
            entry.seq: entry.event.question
            for row in above
            for entry in tx.history.of_session(row.id, AnswerReused, turns=(row.running,) * 2)
            if isinstance(entry.event, AnswerReused)
        }

    for seq, question in (await turn.write(taken)).items():  # which follows all queued writes
        prompt = f'{question}\n(An earlier run had this approved. Now "{name}" would run for real.)'
        key = f"{turn.row.number} again {seq} {name}"
        answer = await asking.ask(turn, key, Interaction("approval", prompt))
        if not answer.approved:
            cause = f'"{name}" did not run, since "{question}" was denied. {answer.comment}'
            raise Ends(Outcome("failed", error=cause.strip()))
