"""Queries of the servers and workers that share a PostgreSQL store."""

from dataclasses import dataclass

from retinue import settings
from retinue.journal.statements import Queries

_WITH_HEARTBEATS = "workers JOIN procrastinate_workers USING (id)"


@dataclass
class WorkerRow:
    id: int
    owner: str
    queues: list[str]
    probe: str
    """A text that is sealed with its encryption key."""


class WorkerQueries(Queries):
    def live(self) -> dict[int, list[str]]:
        """The queues of each process whose heartbeat is recent."""
        sql = (
            f"SELECT id, queues FROM {_WITH_HEARTBEATS} "
            "WHERE last_heartbeat > now() - make_interval(secs => ?)"
        )
        return dict(self._tx.all(sql, settings.takeover_seconds()))

    def holder_of(self, job: int) -> tuple[str | None, float]:
        """The process that has fetched a job, and the seconds since its last heartbeat."""
        row = self._tx.one(
            "SELECT owner, extract(epoch FROM now() - last_heartbeat)::float "
            f"FROM {_WITH_HEARTBEATS} "
            "WHERE id = (SELECT worker_id FROM procrastinate_jobs WHERE id = ?)",
            job,
        )
        return (row[0], row[1]) if row else (None, 0)

    def probe_of_any(self, ids: list[int]) -> str | None:
        sql = "SELECT probe FROM workers WHERE id = ANY(?::bigint[]) LIMIT 1"
        probe: str | None = self._tx.value(sql, ids)
        return probe

    def silent_for_a_day(self) -> list[int]:
        sql = f"SELECT id FROM {_WITH_HEARTBEATS} WHERE last_heartbeat < now() - interval '1 day'"
        return self._tx.column(sql)

    def new_id(self) -> int:
        sql = "SELECT worker_id FROM procrastinate_register_worker_v1()"
        return int(self._tx.execute(sql).fetchone()[0])

    def insert(self, worker: WorkerRow) -> None:
        sql = "INSERT INTO workers VALUES (?, ?, ?::text[], ?)"
        self._tx.execute(sql, worker.id, worker.owner, worker.queues, worker.probe)

    def remove(self, id: int) -> None:
        self._tx.execute("DELETE FROM workers WHERE id = ?", id)
        self._tx.execute("SELECT procrastinate_unregister_worker_v1(?)", id)

    def database_uptime(self) -> float:
        sql = "SELECT extract(epoch FROM now() - pg_postmaster_start_time())::float"
        return float(self._tx.value(sql))
