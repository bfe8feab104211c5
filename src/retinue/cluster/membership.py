"""Joining and leaving the cluster, and the heartbeat in between."""

import asyncio
import threading
import time
from contextlib import suppress

from retinue import settings
from retinue.errors import DefinitionError, StoreError
from retinue.journal import job_queue
from retinue.journal.heartbeats import Heartbeat, heartbeat
from retinue.journal.journal import Journal
from retinue.journal.queries.workers import WorkerRow
from retinue.journal.secrets import seal, unseal
from retinue.journal.transaction import Transaction

BEATS = 5
"""How many heartbeats a worker may miss."""


class Member:
    """It beats on a thread, so that a tool that blocks the event loop does not cost its turns."""

    def __init__(self, journal: Journal, queues: list[str]) -> None:
        self._journal = journal
        self._row = WorkerRow(0, journal.owner, queues, probe="")
        self._patience = settings.takeover_seconds()
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="retinue-heartbeat", daemon=True)
        self._steady_since = self._last_beat = 0.0

    @property
    def id(self) -> int:
        return self._row.id

    @property
    def may_judge(self) -> bool:
        """Whether a missing heartbeat means anything. After an outage everyone's is late."""
        now = time.time()  # which, unlike the monotonic clock, runs while the machine sleeps
        return not self._missed_beats(now) and now - self._steady_since >= self._patience

    def _missed_beats(self, now: float) -> bool:
        return now - self._last_beat > self._patience / 2

    async def join(self) -> None:
        journal, self._row.probe = self._journal, seal("probe")
        is_alone = not await journal.read(lambda tx: tx.workers.live())
        await asyncio.to_thread(job_queue.install, journal.url, journal.owner, is_alone=is_alone)
        self._row.id, uptime = await self._journal.write("schema", self._register)
        self._last_beat = time.time()
        self._steady_since = self._last_beat - uptime
        self._thread.start()

    async def leave(self) -> None:
        self._leaving.set()
        await asyncio.to_thread(self._thread.join)
        with suppress(StoreError):  # its heartbeat also lapses
            await self._journal.write("schema", lambda tx: tx.workers.remove(self.id))

    def _register(self, tx: Transaction) -> tuple[int, float]:
        if probe := tx.workers.probe_of_any(list(tx.workers.live())):
            try:
                unseal(probe)
            except DefinitionError:
                raise StoreError(
                    "the other servers and workers of this database have another encryption key. "
                    "Set RETINUE_ENCRYPTION_KEY to the same value for all."
                ) from None
        tx.workers.forget_long_silent()
        return tx.workers.add(self._row), tx.workers.database_uptime()

    def _beat(self) -> None:
        while not self._leaving.is_set():
            try:
                with heartbeat(self._journal.url, self._row) as heart:
                    self._beat_on(heart)
            except StoreError:
                self._leaving.wait(0.2)

    def _beat_on(self, heart: Heartbeat) -> None:
        while True:
            heart.beat()
            now = time.time()
            if self._missed_beats(now):
                self._steady_since = now
            self._last_beat = now
            if self.may_judge:
                heart.end_frozen_transactions(self._patience)
            if self._leaving.wait(self._patience / BEATS):
                return
