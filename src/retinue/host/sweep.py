"""Resuming the trees that nobody runs: at the start, when one is stirred, and now and then."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from retinue.core.events import Entry
from retinue.core.records import SessionRow
from retinue.errors import RetinueError, StoreError
from retinue.host.host import REMEMBERED_TREES, Host
from retinue.host.snapshots import remember
from retinue.host.sponsors import end_orphans
from retinue.journal.statements import Notice
from retinue.journal.transaction import Transaction

logger = logging.getLogger("retinue")

RETRY_SECONDS = 5
"""How long a tree that could not go on here is left alone, unless someone acts on it."""


@asynccontextmanager
async def sweeping(
    host: Host, wanted: Callable[[Transaction, SessionRow], bool], *, every: float | None
) -> AsyncIterator[None]:
    """Inside the block, the host takes up each suspended tree whose root is `wanted`.

    Without `every`, it looks at all trees only on entry, so one that it suspends stays so until
    an answer or a new turn comes.
    """
    sweep = _Sweep(host)
    host.takes_up = wanted
    with host.journal.watching("*", sweep.noticed):
        await sweep.take_up_all()
        task = asyncio.create_task(sweep.repeat(every))
        try:
            yield
        finally:
            host.takes_up = lambda tx, root: False
            task.cancel()
            await asyncio.wait([task])


class _Sweep:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._stirred: set[str] = set()
        self._has_news = asyncio.Event()
        self._tried: dict[str, float] = {}
        """When each tree that is still suspended was last taken up."""
        self._warned: OrderedDict[str, str] = OrderedDict()

    def noticed(self, notice: Notice | Entry) -> None:
        match notice:
            case Notice(root, type="answered" | "turn_started") if root not in self._host.trees:
                self._stirred.add(root)
                self._has_news.set()

    async def repeat(self, every: float | None) -> None:
        swept = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(every and swept + every - time.monotonic()):
                    await self._has_news.wait()
            self._has_news.clear()
            stirred, self._stirred = self._stirred, set()
            await asyncio.gather(*map(self._take_up, stirred))
            if every and time.monotonic() >= swept + every:
                swept = time.monotonic()
                with suppress(StoreError):
                    await self.take_up_all()

    async def take_up_all(self) -> None:
        host, now = self._host, time.monotonic()

        def wanted(tx: Transaction) -> list[str]:
            tops = (*tx.sessions.busy_roots(), *tx.sessions.busy_jobs_apart())
            elsewhere = (top for top in tops if top.is_group or top.id not in host.trees)
            return [top.id for top in elsewhere if host.is_to_take_up(tx, top)]

        await end_orphans(host.journal)
        self._tried = {id: at for id, at in self._tried.items() if now - at < RETRY_SECONDS}
        due = [id for id in await host.journal.read(wanted) if id not in self._tried]
        self._tried |= dict.fromkeys(due, now)
        await asyncio.gather(*map(self._take_up, due))

    async def _take_up(self, root: str) -> None:
        try:
            await self._host.take_up(root)
        except RetinueError as error:
            if self._warned.get(root) != str(error):
                logger.warning("cannot resume %s: %s", root, error)
            remember(self._warned, root, str(error), REMEMBERED_TREES)
