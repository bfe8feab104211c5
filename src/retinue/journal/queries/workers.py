"""Queries of the servers and workers that share a PostgreSQL store."""

import msgspec

from retinue import settings
from retinue.journal.statements import Queries


class WorkerRow(msgspec.Struct):
    id: int
    owner: str
    queues: list[str]
    probe: str
    """A text that is sealed with its encryption key."""


class WorkerQueries(Queries):
    def live(self) -> dict[int, list[str]]:
        """The queues of each process whose heartbeat is recent."""
        sql = (
            "SELECT id, queues FROM workers WHERE last_heartbeat > now() - make_interval(secs => ?)"
        )
        return dict(self._tx.all(sql, settings.takeover_seconds()))

    def silence_of(self, id: int | None) -> tuple[str | None, float]:
        """A worker's process, and the seconds since its last heartbeat."""
        sql = "SELECT owner, extract(epoch FROM now() - last_heartbeat)::float FROM workers"
        row = self._tx.one(f"{sql} WHERE id = ?", id)
        return (row[0], row[1]) if row else (None, 0)

    def probe_of_any(self, ids: list[int]) -> str | None:
        sql = "SELECT probe FROM workers WHERE id = ANY(?::bigint[]) LIMIT 1"
        probe: str | None = self._tx.value(sql, ids)
        return probe

    def forget_long_silent(self) -> None:
        self._tx.execute("DELETE FROM workers WHERE last_heartbeat < now() - interval '1 day'")

    def add(self, worker: WorkerRow) -> int:
        """Returns the id that it is given."""
        sql = "INSERT INTO workers VALUES (nextval('worker_ids'), ?, ?::text[], ?) RETURNING id"
        return int(self._tx.execute(sql, worker.owner, worker.queues, worker.probe).fetchone()[0])

    def remove(self, id: int) -> None:
        self._tx.execute("DELETE FROM workers WHERE id = ?", id)

    def database_uptime(self) -> float:
        sql = "SELECT extract(epoch FROM now() - pg_postmaster_start_time())::float"
        return float(self._tx.value(sql))
