"""Procrastinate's queue, used inside the journal's transactions.

Its own worker loop is not used. That loop ends a job by id alone, so a worker that woke after a
takeover would end the job of its successor. Here a job is ended in the commit that fences its
worker, and a job's id is fetched only once.
"""

import random
import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from procrastinate.schema import SchemaManager
from procrastinate.sql import queries

from retinue import settings
from retinue.journal.transaction import Transaction
from retinue.runtime import placement
from retinue.runtime.placement import PARKED, TASK, Offer, own_queue, shared_queue

MAX_FETCH = 50
PARKED_SECONDS = 4
"""How long until workers that declined a turn are asked again."""


class Job(NamedTuple):
    id: int
    status: str
    offer: Offer


def install(tx: Transaction) -> None:
    if not tx.value(queries["check_connection"]):
        tx.execute(SchemaManager.get_schema())


def any_for(tx: Transaction, worker: int, queues: list[str]) -> bool:
    sql = "SELECT 1 FROM procrastinate_jobs WHERE status = 'todo' AND queue_name = ANY(?) LIMIT 1"
    return bool(tx.one(sql, _names(worker, queues)))


def fetch(tx: Transaction, worker: int, queues: list[str], sharers: int) -> list[Job]:
    """Take one worker's share of the waiting jobs."""
    names = _names(worker, queues)
    rows = tx.execute(
        "SELECT (job).id, (job).args FROM ("
        "  SELECT procrastinate_fetch_job_v2(?::varchar[], ?) AS job FROM generate_series(1, ("
        "    SELECT ceil(count(*) / ?::float)::int FROM ("
        "      SELECT FROM procrastinate_jobs WHERE status = 'todo' AND queue_name = ANY(?) LIMIT ?"
        "    ) AS waiting"
        "  )) OFFSET 0"
        ") AS fetched WHERE (job).id IS NOT NULL",
        *(names, worker, sharers, names, MAX_FETCH * sharers),
    ).fetchall()
    return [_job(id, "doing", args) for id, args in rows]


def finish(tx: Transaction, job: Job) -> Any:
    return tx.execute(
        "SELECT procrastinate_finish_job_v1(id, 'succeeded', true) FROM ("
        "  SELECT id FROM procrastinate_jobs WHERE id = ? AND status::text = ? FOR UPDATE"
        f"  {'SKIP LOCKED' if job.status == 'todo' else ''}"
        ") AS job",
        *(job.id, job.status),
    )


def release(tx: Transaction, job: Job, *, ran: bool, declined: tuple[int, str] | None) -> None:
    """End a job. If its turn is not over, offer that again, to a worker that has not declined.

    Call it under the tree's lock. It does nothing if the job has changed since it was read, so
    any number of processes may try at once.
    """
    offer = job.offer
    if not finish(tx, job).fetchall() or tx.epoch(offer.turn) is None:
        return
    turn = tx.turn(offer.turn)
    if ran:
        tx.update(turn, epoch=turn.epoch + 1)
    if not declined:
        placement.offer(tx, turn)
        return
    tried = (*offer.declined, declined[0])
    others = [
        worker
        for worker, queues in placement.live_workers(tx).items()
        if offer.queue in queues and worker not in tried
    ]
    again = replace(offer, epoch=turn.epoch, declined=tried, reason=declined[1])
    placement.defer(tx, again, own_queue(random.choice(others)) if others else PARKED)


def stalled(tx: Transaction) -> list[Job]:
    """The jobs of workers whose heartbeat has stopped: Procrastinate's `get_stalled_jobs`."""
    given = {"seconds_since_heartbeat": settings.takeover_seconds(), "task_name": TASK}
    sql, mark = queries["select_stalled_jobs_by_heartbeat"].rstrip(";\n"), r"%\((\w+)\)s"
    rows = tx.all(
        f"SELECT id, status::text, args FROM ({re.sub(mark, '?', sql)}\n) AS stalled",
        *map(given.get, re.findall(mark, sql)),
    )
    return [_job(*row) for row in rows]


def stranded(tx: Transaction, workers: list[int]) -> list[Job]:
    """Jobs that nobody would fetch: parked, sent to a worker that has gone, or of an ended turn."""
    rows = tx.all(
        "SELECT id, status::text, args FROM procrastinate_jobs WHERE status = 'todo' "
        "AND task_name = ? AND (queue_name = ? AND scheduled_at < now() - make_interval(secs => ?) "
        "OR queue_name LIKE 'retinue@%' AND queue_name != ALL(?) "
        "OR NOT EXISTS (SELECT FROM turns WHERE id = queueing_lock AND state = 'running'))",
        *(TASK, PARKED, PARKED_SECONDS, list(map(own_queue, workers))),
    )
    return [_job(*row) for row in rows]


def fetched_by(tx: Transaction, worker: int, *, besides: list[int]) -> list[Job]:
    sql = (
        "SELECT id, status::text, args FROM procrastinate_jobs "
        "WHERE status = 'doing' AND worker_id = ? AND id != ALL(?::bigint[])"
    )
    return [_job(*row) for row in tx.all(sql, worker, besides)]


def _names(worker: int, queues: list[str]) -> list[str]:
    return [own_queue(worker), *map(shared_queue, queues)]


def _job(id: int, status: str, args: Any) -> Job:
    return Job(id, status, msgspec.convert(args, Offer))
