"""Following one batch at its provider: finding it after a crash, collecting it, cancelling it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import msgspec

from retinue.core.events import Log
from retinue.journal.journal import Journal
from retinue.journal.queries.batches import BatchRow
from retinue.journal.transaction import Transaction
from retinue.models.batch_apis import CLOCK_SECONDS, BatchApi, Missing, Progress
from retinue.models.protocol import BatchResult, ModelError

logger = logging.getLogger("retinue")

FIRST_POLL_SECONDS = 0.5
LAST_POLL_SECONDS = 60
ARRIVAL_SECONDS = 10
"""How long a batch whose sender died may take to show at the provider."""
GONE_SECONDS = 60
"""How long the provider must deny a batch to the key that sent it, before it is taken as gone."""
KEPT_SECONDS = 30 * 86400
"""After this, neither provider has the results."""
RESULTS_A_COMMIT = 200


def lock_of(batch: str) -> str:
    return f"batch {batch}"


def item_id(batch: str, number: int) -> str:
    return f"{batch}-{number}"


async def update(journal: Journal, id: str, **changes: Any) -> None:
    await journal.write(lock_of(id), lambda tx: tx.batches.update(id, **changes))


async def end(journal: Journal, id: str, missing: BatchResult, **changes: Any) -> None:
    """`missing` is the result of each request that has none."""
    result = msgspec.json.encode(missing)
    await journal.write(lock_of(id), lambda tx: tx.batches.end(id, result, **changes))


async def cancel_if_unwanted(journal: Journal, api: BatchApi, id: str) -> None:
    """Only a whole batch can be cancelled. That is done once half of it was stopped, and those of
    the other requests that were not answered join a later one."""
    batch, wanted = await journal.read(lambda tx: (tx.batches.get(id), tx.batches.count_wanted(id)))
    if batch and batch.provider_id and batch.state == "running" and wanted <= batch.size / 2:
        try:
            await api.cancel(batch.provider_id)
        except ModelError as error:
            logger.warning("the batch %s was not cancelled: %s", batch.provider_id, error)
        else:
            await update(journal, id, state="cancelling")


class Follower:
    def __init__(
        self, journal: Journal, api: BatchApi, id: str, report: Callable[[Log], None]
    ) -> None:
        self._journal, self._api, self._id, self._report = journal, api, id, report
        self._reported = ""
        self._missing_since: float | None = None
        self._denied_since: float | None = None
        self._foreign: set[str] = set()
        """Batches of the same size that proved to be others'."""

    async def until_ended(self) -> None:
        """A failure to reach the provider never ends it: the requests would be paid for again."""
        pause = FIRST_POLL_SECONDS
        while batch := await self._journal.read(lambda tx: tx.batches.get(self._id)):
            if batch.state == "ended":
                return
            try:
                if await self._advance(batch):
                    continue
                self._denied_since = None
            except ModelError as error:
                await self._note_failure(batch, error)
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, LAST_POLL_SECONDS)

    async def _advance(self, batch: BatchRow) -> bool:
        """Returns whether the batch has ended or been found."""
        if not batch.provider_id:
            is_elsewhere = batch.sender != self._journal.owner
            if is_elsewhere and await self._journal.read(lambda tx: tx.is_alive(batch.sender)):
                return False
            return await self._search(batch)
        progress = await self._api.progress(batch.provider_id)
        counts = {"succeeded": progress.succeeded, "failed": progress.failed, "error": None}
        if any(getattr(batch, name) != count for name, count in counts.items()):
            await update(self._journal, self._id, **counts)
        failed = f", {progress.failed:,} failed" if progress.failed else ""
        answered = f"{progress.succeeded:,} of {batch.size:,} answered{failed}"
        self._say(Log("info", f"{answered} in the batch {batch.provider_id}."))
        if progress.has_ended:
            await self._collect(progress)
        return progress.has_ended

    async def _collect(self, progress: Progress) -> None:
        results = [
            (item_id(self._id, number), msgspec.json.encode(BatchResult(error=fault, status=400)))
            for number, fault in progress.faults
            if number
        ]
        async with aclosing(self._api.results(progress)) as read:
            async for id, result in read:
                results.append((id, msgspec.json.encode(result)))
                if len(results) >= RESULTS_A_COMMIT:
                    await self._keep(results)
                    results = []
        await self._keep(results)
        cause = progress.faults[0][1] if progress.faults else None
        missing = BatchResult.lost(f"its batch ended without it. {cause or ''}".strip())
        await end(self._journal, self._id, missing, error=cause)

    async def _keep(self, results: list[tuple[str, bytes]]) -> None:
        await self._journal.write(
            lock_of(self._id), lambda tx: tx.batches.keep_results(self._id, results)
        )

    async def _search(self, batch: BatchRow) -> bool:
        """For a batch that may have been sent, and whose id was never stored."""
        began, is_open = time.monotonic(), False
        candidates = await self._api.candidates(self._id, batch.size, batch.created)
        since = batch.created - 2 * CLOCK_SECONDS
        known = await self._journal.read(lambda tx: tx.batches.provider_ids(since))
        for id, is_certain in candidates:
            if id in self._foreign or (id in known and not is_certain):
                continue
            is_ours = is_certain or await self._is_ours(id)
            if is_ours:
                await update(self._journal, self._id, provider_id=id, state="running", sender=None)
                return True
            if is_ours is None:
                is_open = True
            else:
                self._foreign.add(id)
        self._missing_since = self._missing_since or began
        if is_open or began - self._missing_since < ARRIVAL_SECONDS:
            return False
        await self._journal.write(lock_of(self._id), self._end_unless_found)
        return True

    def _end_unless_found(self, tx: Transaction) -> None:
        """Another process may have found it, which made it one of the known batches."""
        if (batch := tx.batches.get(self._id)) and not batch.provider_id:
            cause = batch.error or "the batch never reached the provider."
            tx.batches.end(self._id, msgspec.json.encode(BatchResult.lost(cause)), error=cause)

    async def _is_ours(self, provider_id: str) -> bool | None:
        """None until it has ended."""
        progress = await self._api.progress(provider_id)
        if not progress.has_ended:
            return None
        async with aclosing(self._api.results(progress)) as read:
            async for id, _ in read:
                return id.startswith(self._id)
        return False

    async def _note_failure(self, batch: BatchRow, error: ModelError) -> None:
        name, cause = batch.provider_id or "that was being sent", str(error)
        is_gone = time.time() - batch.created > KEPT_SECONDS and not error.transient
        if not isinstance(error, Missing):
            self._denied_since = None
        elif batch.key_digest != self._api.key_digest(batch.id):
            cause += " It was sent with another key or address. Resume with that, or stop the tree."
        else:
            self._denied_since = self._denied_since or time.monotonic()
            is_gone |= time.monotonic() - self._denied_since >= GONE_SECONDS
        if is_gone:
            await end(self._journal, self._id, BatchResult.lost(cause), error=cause)
            self._say(Log("warning", f"The batch {name} is gone, and is given up: {cause}"))
            return
        if cause != batch.error:
            await update(self._journal, self._id, error=cause)
        self._say(Log("warning", f"The batch {name} cannot be read, and is tried again: {cause}"))

    def _say(self, line: Log) -> None:
        if line.text != self._reported:
            self._reported = line.text
            self._report(line)
