"""A worker's heartbeat, on a PostgreSQL connection of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from retinue.errors import StoreError
from retinue.journal.connections import connect
from retinue.journal.queries.workers import WorkerRow

_BEAT = """
INSERT INTO workers (id, owner, queues, probe) VALUES (%s, %s, %s::text[], %s)
ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()"""
_END_TRANSACTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE xact_start IS NOT NULL AND usename = current_user AND application_name IN (
    SELECT 'retinue ' || owner FROM workers
    WHERE last_heartbeat < now() - make_interval(secs => %s)
)"""


class Heartbeat:
    def __init__(self, connection: psycopg.Connection, worker: WorkerRow) -> None:
        self._connection, self._worker = connection, worker

    def beat(self) -> None:
        """After a pause so long that the others forgot this process, it adds it again."""
        worker = self._worker
        self._connection.execute(_BEAT, (worker.id, worker.owner, worker.queues, worker.probe))

    def end_frozen_transactions(self, silent_seconds: float) -> None:
        """A process that froze in a transaction holds its trees' locks."""
        self._connection.execute(_END_TRANSACTIONS, (silent_seconds,))


@contextmanager
def heartbeat(url: str, worker: WorkerRow) -> Iterator[Heartbeat]:
    """Raises `StoreError` when the connection fails."""
    try:
        with connect(url, worker.owner) as connection:
            yield Heartbeat(connection, worker)
    except psycopg.Error as error:
        raise StoreError(f"the heartbeat failed: {error}") from error
