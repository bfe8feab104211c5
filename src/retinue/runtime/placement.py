"""Which process runs a turn.

Usually one process owns a whole tree. A tree that a server starts on PostgreSQL is `placed`
instead: each of its running turns has exactly one Procrastinate job, made in the commit that
starts the turn, and `retinue.cluster` runs those. Any process may make such a commit.
"""

import msgspec

from retinue import settings
from retinue.journal.events import Value, to_json
from retinue.journal.records import SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Notice, Transaction

TASK = "retinue.turn"
DEFAULT_QUEUE = "default"
PARKED = "retinue-parked"
"""Holds the turns that every worker has declined. Nobody fetches from it."""


class Offer(Value):
    """A job's arguments. They never change: a turn that moves gets a new job."""

    turn: str
    root: str
    queue: str
    epoch: int
    """Whoever fetches the job may write for as long as the turn has this epoch."""
    declined: tuple[int, ...] = ()
    """The workers that lack something that it needs."""
    reason: str = ""
    """What the last of them lacked."""


def shared_queue(name: str) -> str:
    return f"retinue:{name}"


def own_queue(worker: int) -> str:
    return f"retinue@{worker}"


def is_placed(tx: Transaction, root: str) -> bool:
    session = tx.find_session(root) if tx.connection.dialect == "postgres" else None
    return bool(session and session.placed)


def offer(tx: Transaction, turn: TurnRow) -> None:
    """Make the job of a running turn."""
    queue = turn.spec.scope.queue or DEFAULT_QUEUE
    worker = None
    if tx.session(turn.session).kind == "subagent":  # only its program's process can mirror it
        sql = "SELECT worker_id FROM procrastinate_jobs WHERE queueing_lock = ?"
        worker = tx.value(sql, turn.parent_turn)
    where = own_queue(worker) if worker else shared_queue(queue)
    defer(tx, Offer(turn.id, turn.root, queue, turn.epoch), where)


def defer(tx: Transaction, offer: Offer, where: str) -> None:
    tx.execute(
        "SELECT procrastinate_defer_jobs_v1("
        "ARRAY[ROW(?::text, ?::text, 0, NULL, ?::text, ?::jsonb, now())]"
        "::procrastinate_job_to_defer_v1[])",
        *(where, TASK, offer.turn, to_json(offer)),
    )
    session, _, number = offer.turn.rpartition(".")
    tx.notices.append(Notice(offer.root, session, int(number), "offered"))


def live_workers(tx: Transaction) -> dict[int, list[str]]:
    """The queues of each process whose heartbeat is recent."""
    sql = (
        "SELECT id, queues FROM workers JOIN procrastinate_workers USING (id) "
        "WHERE last_heartbeat > now() - make_interval(secs => ?)"
    )
    return dict(tx.all(sql, settings.takeover_seconds()))


def no_worker(tx: Transaction, session: SessionRow) -> str | None:
    """Why no worker can take the turn of this session, or of one below that it may wait for."""
    if not session.busy or not is_placed(tx, session.root):
        return None
    rows = tx.all(
        "SELECT args, queue_name, status::text, worker_id, agent FROM sessions "
        "JOIN procrastinate_jobs ON queueing_lock = sessions.id || '.' || running "
        "WHERE root = ? AND running > 0 AND path LIKE ? ORDER BY length(path), created",
        *(session.root, f"{session.path}%"),
    )
    workers = live_workers(tx)
    for args, where, status, worker, agent in rows:
        waiting = msgspec.convert(args, Offer)
        if status == "doing" and worker in workers:
            continue
        if not any(waiting.queue in queues for queues in workers.values()):
            option = "" if waiting.queue == DEFAULT_QUEUE else f" --queue {waiting.queue}"
            cause = f'none takes the queue "{waiting.queue}". Start one: retinue worker{option}'
        elif where == PARKED:
            cause = waiting.reason
        else:
            continue
        own = waiting.turn == turn_id(session.id, session.running)
        which = "this turn" if own else f"the turn of {agent} ({waiting.turn.rpartition('.')[0]})"
        return f"No worker can take {which}: {cause}"
    return None
