"""Which process runs a turn.

Usually one process owns a whole tree. A tree that a server starts on PostgreSQL is `placed`
instead: each of its running turns has exactly one placement, made in the commit that starts the
turn, and `retinue.cluster` takes those. Any process may make such a commit.
"""

import os
import random

from retinue.core.records import SessionRow, TurnRow
from retinue.journal.queries.placements import Placement
from retinue.journal.transaction import Transaction
from retinue.tree import crashes, working_time

DEFAULT_QUEUE = "default"
PATIENCE_GROWTH = 6


def is_placed(tx: Transaction, root: str) -> bool:
    session = tx.find_session(root) if tx.on_postgres else None
    return bool(session and session.placed)


def offer(tx: Transaction, turn: TurnRow) -> None:
    """Offer a running turn to the workers of its queue."""
    placement = _new_placement(turn)
    if turn.parent_turn and tx.session(turn.session).kind == "subagent":
        worker = tx.placements.worker_of(turn.parent_turn)  # only its program's can mirror it
        placement = placement._replace(state="directed", worker=worker) if worker else placement
    tx.placements.put(placement)


def _new_placement(turn: TurnRow) -> Placement:
    queue = turn.spec.scope.queue or DEFAULT_QUEUE
    return Placement(turn.id, os.urandom(8).hex(), turn.root, queue, turn.epoch, "offered")


def release(
    tx: Transaction,
    placement: Placement,
    *,
    ran: bool,
    crashed: bool = False,
    declined: tuple[int, str] | None = None,
) -> None:
    """End a placement. If its turn is not over, offer that to a worker that has not declined.

    Call it under the tree's lock. It does nothing if the placement has changed since it was read,
    so any number of processes may try at once. `declined` is a worker and what it lacks.
    """
    if not tx.placements.remove_if_unchanged(placement) or tx.turns.epoch(placement.turn) is None:
        return
    turn = tx.turn(placement.turn)
    if ran:
        crashes.take_over(tx, turn, crashed=crashed)
    if ran and crashed:
        working_time.note_resumption(tx, tx.session(turn.session), alone=True)
    if not declined:
        offer(tx, turn)
        return
    tried = (*placement.declined, declined[0])
    again = _new_placement(turn)._replace(state="parked", declined=tried, reason=declined[1])
    others = [
        worker
        for worker, queues in tx.workers.live().items()
        if again.queue in queues and worker not in tried
    ]
    if others:
        again = again._replace(state="directed", worker=random.choice(others))
    tx.placements.put(again)


def recover(tx: Transaction, placement: Placement) -> None:
    """Release one that no live worker has or will take."""
    release(tx, placement, ran=placement.state == "taken", crashed=True)


def lost(tx: Transaction, live_workers: list[int], seconds: float) -> list[Placement]:
    """Those of the workers that have been silent for this long.

    A tool that holds the interpreter lock silences its worker too. So each time that a turn is
    taken from a worker that still lives, the next one gets longer to finish the same step.
    """
    found = []
    for placement in tx.placements.taken_by_none_of(live_workers):
        is_running = tx.turns.epoch(placement.turn) is not None
        if is_running and (before := crashes.in_a_row(tx, tx.turn(placement.turn))):
            owner, silent_for = tx.workers.silence_of(placement.worker)
            if tx.is_alive(owner) and silent_for < seconds * PATIENCE_GROWTH**before:
                continue
        found.append(placement)
    return found


def no_worker(tx: Transaction, session: SessionRow) -> str | None:
    """Why no worker can take the turn of this session, or of one below that it may wait for."""
    if not session.busy or not is_placed(tx, session.root):
        return None
    workers = tx.workers.live()
    for waiting, agent in tx.placements.under(session):
        if waiting.state == "taken" and waiting.worker in workers:
            continue
        if not any(waiting.queue in queues for queues in workers.values()):
            option = "" if waiting.queue == DEFAULT_QUEUE else f" --queue {waiting.queue}"
            cause = f'none takes the queue "{waiting.queue}". Start one: retinue worker{option}'
        elif waiting.state == "parked":
            cause = waiting.reason
        else:
            continue
        id = waiting.turn.rpartition(".")[0]
        which = "this turn" if id == session.id else f"the turn of {agent} ({id})"
        return f"No worker can take {which}: {cause}"
    return None
