"""Joining and leaving the cluster, and the heartbeat in between."""

import asyncio
import threading
import time
from contextlib import suppress

import psycopg
from procrastinate.sql import queries

from retinue import settings
from retinue.cluster import jobs
from retinue.errors import StoreError
from retinue.journal.connections import connect
from retinue.journal.journal import Journal
from retinue.journal.secrets import seal, unseal
from retinue.journal.transaction import Transaction
from retinue.runtime.placement import live_workers

BEATS = 5
"""How many heartbeats a worker may miss."""

_END_TRANSACTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE xact_start IS NOT NULL AND usename = current_user AND application_name IN (
    SELECT 'retinue ' || owner FROM workers JOIN procrastinate_workers USING (id)
    WHERE last_heartbeat < now() - make_interval(secs => %s)
)"""
_FORGOTTEN = """
SELECT id FROM workers JOIN procrastinate_workers USING (id)
WHERE last_heartbeat < now() - interval '1 day'"""


class Member:
    """It beats on a thread, so that a tool that blocks the event loop does not cost its turns."""

    def __init__(self, journal: Journal, queues: list[str]) -> None:
        self._journal, self._queues = journal, queues
        self._patience = settings.takeover_seconds()
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="retinue-heartbeat", daemon=True)
        self._steady_since = self._last_beat = 0.0
        self.id = 0

    @property
    def may_judge(self) -> bool:
        """Whether a missing heartbeat means anything. After an outage everyone's is late."""
        now = time.time()  # which, unlike the monotonic clock, runs while the machine sleeps
        return not self._missed_beats(now) and now - self._steady_since >= self._patience

    def _missed_beats(self, now: float) -> bool:
        return now - self._last_beat > self._patience / 2

    async def join(self) -> None:
        self._probe = seal("probe")
        self.id, uptime = await self._journal.write("schema", self._register)
        self._last_beat = time.time()
        self._steady_since = self._last_beat - uptime
        self._thread.start()

    async def leave(self) -> None:
        self._leaving.set()
        await asyncio.to_thread(self._thread.join)
        with suppress(StoreError):  # its heartbeat also lapses
            await self._journal.write("schema", lambda tx: _unregister(tx, self.id))

    def _register(self, tx: Transaction) -> tuple[int, float]:
        jobs.install(tx)
        sql = "SELECT probe FROM workers WHERE id = ANY(?::bigint[]) LIMIT 1"
        if probe := tx.value(sql, list(live_workers(tx))):
            try:
                unseal(probe)
            except StoreError:
                raise StoreError(
                    "the other servers and workers of this database have another encryption key. "
                    "Set RETINUE_ENCRYPTION_KEY to the same value for all."
                ) from None
        for (id,) in tx.all(_FORGOTTEN):
            _unregister(tx, id)
        id = tx.execute("SELECT worker_id FROM procrastinate_register_worker_v1()").fetchone()[0]
        tx.execute(
            "INSERT INTO workers VALUES (?, ?, ?::text[], ?)",
            *(id, self._journal.owner, self._queues, self._probe),
        )
        return id, tx.value("SELECT extract(epoch FROM now() - pg_postmaster_start_time())::float")

    def _beat(self) -> None:
        while not self._leaving.is_set():
            try:
                with connect(self._journal.url, self._journal.owner) as connection:
                    self._beat_on(connection)
            except psycopg.Error:
                self._leaving.wait(0.2)

    def _beat_on(self, connection: psycopg.Connection) -> None:
        while True:
            if not connection.execute("SELECT FROM workers WHERE id = %s", (self.id,)).rowcount:
                self._return(connection)
            connection.execute(queries["update_heartbeat"], {"worker_id": self.id})
            if self._missed_beats(now := time.time()):
                self._steady_since = now
            self._last_beat = now
            if self.may_judge:  # one that froze in a transaction holds its trees' locks
                connection.execute(_END_TRANSACTIONS, (self._patience,))
            if self._leaving.wait(self._patience / BEATS):
                return

    def _return(self, connection: psycopg.Connection) -> None:
        """Come back after a pause so long that the others forgot this process."""
        with connection.transaction():
            sql = "INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (%s)"
            connection.execute(sql, (self.id,))
            connection.execute(
                "INSERT INTO workers VALUES (%s, %s, %s::text[], %s)",
                (self.id, self._journal.owner, self._queues, self._probe),
            )


def _unregister(tx: Transaction, id: int) -> None:
    tx.execute("DELETE FROM workers WHERE id = ?", id)
    tx.execute("SELECT procrastinate_unregister_worker_v1(?)", id)
