"""Procrastinate's worker, which brings this process the offers of its queues.

A job ends once its turn is taken, not when the turn ends. That worker stops when the database
does, and its heartbeat stops with the event loop. Neither may cost a running turn its place.
An offer can be taken only once, so a job that is delivered twice does no harm.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from psycopg_pool import AsyncConnectionPool

from retinue import settings
from retinue.journal.connections import conninfo
from retinue.journal.job_queue import TASK, queue_name

AT_ONCE = 50
"""How many offers may wait to be taken here. A process too busy to take them gets no more."""
RESTART_SECONDS = 0.2
LOOK_SECONDS = 1.0
_NAME = "retinue"


def _is_no_outage(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectorException))


# The journal reports an outage, and waits it out.
logging.getLogger(f"procrastinate.worker.{_NAME}").disabled = True
logging.getLogger("procrastinate.utils").addFilter(_is_no_outage)


class _Jobs(JobManager):
    def __init__(self, connector: PsycopgConnector, restart: Callable[[], object]) -> None:
        super().__init__(connector)
        self._restart, self._has_news = restart, False

    async def listen_for_jobs(self, *, on_notification: Any, queues: Any = None) -> None:
        async def heard(**notification: Any) -> None:
            self._has_news = True
            await on_notification(**notification)

        await super().listen_for_jobs(on_notification=heard, queues=queues)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """The worker forgets a notification that came during a fetch, until it next polls."""
        while True:
            self._has_news = False
            job = await super().fetch_job(queues, worker_id)
            if job or not self._has_news:
                return job

    async def finish_job(self, *arguments: Any, **keywords: Any) -> None:
        """If that fails, the worker starts anew, so that its jobs count as stalled."""
        try:
            await super().finish_job(*arguments, **keywords)
        except ConnectorException:
            self._restart()


class Deliveries:
    def __init__(
        self, url: str, owner: str, queues: list[str], take: Callable[[str], Awaitable[None]]
    ) -> None:
        """`take` is given a ticket, and returns once that offer no longer stands."""
        self._queues = list(map(queue_name, queues))
        self._pool = AsyncConnectionPool(
            conninfo(url, owner),
            min_size=1,
            max_size=3,
            timeout=5,
            open=False,
            configure=_configure,
        )
        connector = PsycopgConnector()
        self._app = App(connector=connector)
        self._jobs = self._app.job_manager = _Jobs(connector, self._restart)
        self._worker: asyncio.Task[None] | None = None

        @self._app.task(name=TASK, retry=True)
        async def deliver(ticket: str) -> None:
            await take(ticket)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._pool, self._app.open_async(self._pool):
            tasks = [asyncio.create_task(self._retry_stalled())]
            if self._queues:
                tasks.append(asyncio.create_task(self._keep_working()))
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def withdraw(self, ticket: str) -> None:
        """Delete the job of an offer, which might otherwise wait for ever in an unused queue."""
        for job in await self._jobs.list_jobs_async(queueing_lock=ticket):
            await self._jobs.cancel_job_by_id_async(job.id or 0, delete_job=True)

    async def _keep_working(self) -> None:
        while True:
            worker = self._worker = asyncio.create_task(self._work())
            try:
                await asyncio.wait([worker])
            except asyncio.CancelledError:
                self._restart()
                await asyncio.wait([worker])
                raise
            await asyncio.sleep(RESTART_SECONDS)

    async def _work(self) -> None:
        with suppress(ConnectorException):
            await self._app.run_worker_async(
                name=_NAME,
                queues=self._queues,
                concurrency=AT_ONCE,
                delete_jobs="always",
                install_signal_handlers=False,
                fetch_job_polling_interval=LOOK_SECONDS,
                update_heartbeat_interval=settings.takeover_seconds() / 5,
                stalled_worker_timeout=settings.takeover_seconds(),
                shutdown_graceful_timeout=2,
            )

    def _restart(self) -> None:
        if self._worker and not self._worker.cancelling():
            self._worker.cancel()

    async def _retry_stalled(self) -> None:
        """The jobs that a process fetched just before it was lost."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(ConnectorException):  # an outage, or another process was first
                stalled = await self._jobs.get_stalled_jobs(
                    task_name=TASK, seconds_since_heartbeat=settings.takeover_seconds()
                )
                for job in stalled:
                    await self._jobs.retry_job(job)


async def _configure(connection: Any) -> None:
    """A fetch or an end that a crash loses only repeats a delivery, so none waits for a sync."""
    await connection.set_autocommit(True)
    await connection.execute("SET synchronous_commit = off")
