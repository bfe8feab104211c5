"""A worker's heartbeat, on a PostgreSQL connection of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from procrastinate.sql import queries

from retinue.errors import StoreError
from retinue.journal.connections import connect
from retinue.journal.queries.workers import WorkerRow

_END_TRANSACTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE xact_start IS NOT NULL AND usename = current_user AND application_name IN (
    SELECT 'retinue ' || owner FROM workers JOIN procrastinate_workers USING (id)
    WHERE last_heartbeat < now() - make_interval(secs => %s)
)"""


class Heartbeat:
    def __init__(self, connection: psycopg.Connection, worker: WorkerRow) -> None:
        self._connection, self._worker = connection, worker

    def beat(self) -> None:
        id = self._worker.id
        if not self._connection.execute("SELECT FROM workers WHERE id = %s", (id,)).rowcount:
            self._register_again()
        self._connection.execute(queries["update_heartbeat"], {"worker_id": id})

    def end_frozen_transactions(self, silent_seconds: float) -> None:
        """A process that froze in a transaction holds its trees' locks."""
        self._connection.execute(_END_TRANSACTIONS, (silent_seconds,))

    def _register_again(self) -> None:
        """After a pause so long that the others forgot this process."""
        worker = self._worker
        with self._connection.transaction():
            sql = "INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (%s)"
            self._connection.execute(sql, (worker.id,))
            self._connection.execute(
                "INSERT INTO workers VALUES (%s, %s, %s::text[], %s)",
                (worker.id, worker.owner, worker.queues, worker.probe),
            )


@contextmanager
def heartbeat(url: str, worker: WorkerRow) -> Iterator[Heartbeat]:
    """Raises `StoreError` when the connection fails."""
    try:
        with connect(url, worker.owner) as connection:
            yield Heartbeat(connection, worker)
    except psycopg.Error as error:
        raise StoreError(f"the heartbeat failed: {error}") from error
