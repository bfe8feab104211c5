"""Which process runs a turn.

Usually one process owns a whole tree. A tree that a server starts on PostgreSQL is `placed`
instead: each of its running turns has exactly one Procrastinate job, made in the commit that
starts the turn, and `retinue.cluster` runs those. Any process may make such a commit.
"""

import random

from msgspec import structs

from retinue.core.records import SessionRow, TurnRow
from retinue.journal.queries.queue import PARKED, Offer, QueuedJob, own_queue, shared_queue
from retinue.journal.transaction import Transaction
from retinue.tree import crashes

DEFAULT_QUEUE = "default"
PATIENCE_GROWTH = 6


def is_placed(tx: Transaction, root: str) -> bool:
    session = tx.find_session(root) if tx.on_postgres else None
    return bool(session and session.placed)


def offer(tx: Transaction, turn: TurnRow) -> None:
    """Make the job of a running turn."""
    queue = turn.spec.scope.queue or DEFAULT_QUEUE
    worker = None
    if turn.parent_turn and tx.session(turn.session).kind == "subagent":
        worker = tx.queue.worker_of(turn.parent_turn)  # only its program's process can mirror it
    where = own_queue(worker) if worker else shared_queue(queue)
    tx.queue.defer(Offer(turn.id, turn.root, queue, turn.epoch), where)


def release(
    tx: Transaction,
    job: QueuedJob,
    *,
    ran: bool,
    crashed: bool = False,
    declined: tuple[int, str] | None = None,
) -> None:
    """End a job. If its turn is not over, offer that again, to a worker that has not declined.

    Call it under the tree's lock. It does nothing if the job has changed since it was read, so
    any number of processes may try at once. `declined` is a worker and what it lacks.
    """
    if not tx.queue.finish_if_unchanged(job) or tx.turns.epoch(job.offer.turn) is None:
        return
    turn = tx.turn(job.offer.turn)
    if ran:
        crashes.take_over(tx, turn, crashed=crashed)
    if not declined:
        offer(tx, turn)
        return
    tried = (*job.offer.declined, declined[0])
    others = [
        worker
        for worker, queues in tx.workers.live().items()
        if job.offer.queue in queues and worker not in tried
    ]
    again = structs.replace(job.offer, epoch=turn.epoch, declined=tried, reason=declined[1])
    tx.queue.defer(again, own_queue(random.choice(others)) if others else PARKED)


def recover(tx: Transaction, job: QueuedJob) -> None:
    """Release a job that no live worker has or will fetch."""
    release(tx, job, ran=job.status == "doing", crashed=True)


def lost_jobs(tx: Transaction, seconds: float) -> list[QueuedJob]:
    """Those of workers that have been silent for this long.

    A tool that holds the interpreter lock silences its worker too. So each time that a turn is
    taken from a worker that still lives, the next one gets longer to finish the same step.
    """
    lost = []
    for job in tx.queue.stalled(seconds):
        is_running = tx.turns.epoch(job.offer.turn) is not None
        if is_running and (before := crashes.in_a_row(tx, tx.turn(job.offer.turn))):
            owner, silent_for = tx.workers.holder_of(job.id)
            if tx.is_alive(owner) and silent_for < seconds * PATIENCE_GROWTH**before:
                continue
        lost.append(job)
    return lost


def no_worker(tx: Transaction, session: SessionRow) -> str | None:
    """Why no worker can take the turn of this session, or of one below that it may wait for."""
    if not session.busy or not is_placed(tx, session.root):
        return None
    workers = tx.workers.live()
    for placed in tx.queue.placements_under(session):
        waiting = placed.offer
        if placed.status == "doing" and placed.worker in workers:
            continue
        if not any(waiting.queue in queues for queues in workers.values()):
            option = "" if waiting.queue == DEFAULT_QUEUE else f" --queue {waiting.queue}"
            cause = f'none takes the queue "{waiting.queue}". Start one: retinue worker{option}'
        elif placed.queue == PARKED:
            cause = waiting.reason
        else:
            continue
        id = waiting.turn.rpartition(".")[0]
        which = "this turn" if id == session.id else f"the turn of {placed.agent} ({id})"
        return f"No worker can take {which}: {cause}"
    return None
