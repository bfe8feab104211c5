"""Procrastinate's queue of jobs, on PostgreSQL, used inside the journal's transactions.

Its own worker loop is not used. That loop ends a job by id alone, so a worker that woke after a
takeover would end the job of its successor. Here a job is ended in the commit that fences its
worker, and a job's id is fetched only once.
"""

import re
from typing import Any, NamedTuple

import msgspec

from retinue.core.records import SessionRow
from retinue.core.values import Value, to_json
from retinue.journal.statements import Notice, Queries

TASK = "retinue.turn"
PARKED = "retinue-parked"
"""Holds the turns that every worker has declined. Nobody fetches from it."""
_JOBS = "SELECT id, status::text, args FROM procrastinate_jobs"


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


class QueuedJob(NamedTuple):
    id: int
    status: str
    offer: Offer


class Placement(NamedTuple):
    """Where the job of a running turn is."""

    offer: Offer
    queue: str
    status: str
    worker: int | None
    agent: str


def shared_queue(name: str) -> str:
    return f"retinue:{name}"


def own_queue(worker: int) -> str:
    return f"retinue@{worker}"


def _job(id: int, status: str, args: Any) -> QueuedJob:
    return QueuedJob(id, status, msgspec.convert(args, Offer))


def _queues_of(worker: int, queues: list[str]) -> list[str]:
    return [own_queue(worker), *map(shared_queue, queues)]


class QueueQueries(Queries):
    def install(self) -> None:
        from procrastinate.schema import SchemaManager
        from procrastinate.sql import queries

        if not self._tx.value(queries["check_connection"]):
            self._tx.execute(SchemaManager.get_schema())

    def defer(self, offer: Offer, queue: str) -> None:
        self._tx.execute(
            "SELECT procrastinate_defer_jobs_v1("
            "ARRAY[ROW(?::text, ?::text, 0, NULL, ?::text, ?::jsonb, now())]"
            "::procrastinate_job_to_defer_v1[])",
            *(queue, TASK, offer.turn, to_json(offer)),
        )
        session, _, number = offer.turn.rpartition(".")
        self._tx.notices.append(Notice(offer.root, session, int(number), "offered"))

    def worker_of(self, turn: str) -> int | None:
        sql = "SELECT worker_id FROM procrastinate_jobs WHERE queueing_lock = ?"
        worker: int | None = self._tx.value(sql, turn)
        return worker

    def placements_under(self, top: SessionRow) -> list[Placement]:
        """From the top down."""
        rows = self._tx.all(
            "SELECT args, queue_name, status::text, worker_id, agent FROM sessions "
            "JOIN procrastinate_jobs ON queueing_lock = sessions.id || '.' || running "
            "WHERE root = ? AND running > 0 AND path LIKE ? ORDER BY length(path), created",
            *(top.root, f"{top.path}%"),
        )
        return [Placement(msgspec.convert(args, Offer), *rest) for args, *rest in rows]

    def any_for(self, worker: int, queues: list[str]) -> bool:
        sql = (
            "SELECT 1 FROM procrastinate_jobs WHERE status = 'todo' AND queue_name = ANY(?) LIMIT 1"
        )
        return bool(self._tx.one(sql, _queues_of(worker, queues)))

    def fetch(self, worker: int, queues: list[str], sharers: int, most: int) -> list[QueuedJob]:
        """Take one worker's share of the waiting jobs."""
        names = _queues_of(worker, queues)
        rows = self._tx.execute(
            "SELECT (job).id, (job).args FROM ("
            "  SELECT procrastinate_fetch_job_v2(?::varchar[], ?) AS job FROM generate_series(1, ("
            "    SELECT ceil(count(*) / ?::float)::int FROM ("
            "      SELECT FROM procrastinate_jobs WHERE status = 'todo' AND queue_name = ANY(?)"
            "      LIMIT ?"
            "    ) AS waiting"
            "  )) OFFSET 0"
            ") AS fetched WHERE (job).id IS NOT NULL",
            *(names, worker, sharers, names, most * sharers),
        ).fetchall()
        return [_job(id, "doing", args) for id, args in rows]

    def finish(self, job: QueuedJob) -> None:
        self._finish(job)

    def finish_if_unchanged(self, job: QueuedJob) -> bool:
        return bool(self._finish(job).fetchall())

    def stalled(self, seconds: float) -> list[QueuedJob]:
        """The jobs of workers whose heartbeat has stopped: Procrastinate's `get_stalled_jobs`."""
        from procrastinate.sql import queries

        given = {"seconds_since_heartbeat": seconds, "task_name": TASK}
        sql, mark = queries["select_stalled_jobs_by_heartbeat"].rstrip(";\n"), r"%\((\w+)\)s"
        rows = self._tx.all(
            f"SELECT id, status::text, args FROM ({re.sub(mark, '?', sql)}\n) AS stalled",
            *map(given.get, re.findall(mark, sql)),
        )
        return [_job(*row) for row in rows]

    def stranded(self, workers: list[int], parked_seconds: float) -> list[QueuedJob]:
        """Jobs that nobody would fetch: parked, sent to a worker that left, or of an ended turn."""
        rows = self._tx.all(
            f"{_JOBS} WHERE status = 'todo' AND task_name = ? AND "
            "(queue_name = ? AND scheduled_at < now() - make_interval(secs => ?) "
            "OR queue_name LIKE 'retinue@%' AND queue_name != ALL(?) "
            "OR NOT EXISTS (SELECT FROM turns WHERE id = queueing_lock AND state = 'running'))",
            *(TASK, PARKED, parked_seconds, list(map(own_queue, workers))),
        )
        return [_job(*row) for row in rows]

    def fetched_by(self, worker: int, *, besides: list[int]) -> list[QueuedJob]:
        sql = f"{_JOBS} WHERE status = 'doing' AND worker_id = ? AND id != ALL(?::bigint[])"
        return [_job(*row) for row in self._tx.all(sql, worker, besides)]

    def _finish(self, job: QueuedJob) -> Any:
        return self._tx.execute(
            "SELECT procrastinate_finish_job_v1(id, 'succeeded', true) FROM ("
            "  SELECT id FROM procrastinate_jobs WHERE id = ? AND status::text = ? FOR UPDATE"
            f"  {'SKIP LOCKED' if job.status == 'todo' else ''}"
            ") AS job",
            *(job.id, job.status),
        )
