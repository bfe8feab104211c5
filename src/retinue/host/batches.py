"""Gathering the requests of all of a process's turns into batches, and handing back the results.

A batch and its requests are stored before it is sent, and its results before they are handed over.
So a resumed turn finds the request that it has already paid for.
"""

import asyncio
import contextvars
import os
import time
from dataclasses import dataclass, field
from typing import Self

import msgspec

from retinue.core.attachments import content_hash
from retinue.core.events import Log, Reply
from retinue.core.values import to_json
from retinue.host import batch_following
from retinue.host.shared import Shared
from retinue.host.turn import Superseded, Turn
from retinue.journal.queries.batches import BatchRow, ItemRow
from retinue.journal.transaction import Transaction
from retinue.models.batch_apis import BatchApi, Unsent
from retinue.models.protocol import BatchResult, Fitted, Model, ModelError, Request

QUIET_SECONDS = 1.0
"""A batch is sent once no request has joined it for this long."""
GATHER_SECONDS = 60
MOST_REQUESTS = 10_000
MOST_BYTES = 100 * 2**20
"""Well within what both providers take."""


@dataclass(slots=True)
class _Waiting:
    turn: Turn
    digest: str
    payload: bytes
    fitted: Fitted
    stored: "asyncio.Future[ItemRow]"


@dataclass
class _Gathering:
    api: BatchApi
    began: float
    requests: list[_Waiting] = field(default_factory=list)
    size: int = 0
    timer: asyncio.TimerHandle | None = None


@dataclass
class _Followed:
    task: "asyncio.Task[None]"
    turns: dict[str, Turn]
    """Those that wait for it, by request."""


class Batches:
    """One for each host."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self._journal = shared, shared.journal
        self._gathering: dict[object, _Gathering] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._followed: dict[str, _Followed] = {}
        self._in_doubt: set[str] = set()
        """Batches that are about to be cancelled if they are no longer wanted."""
        self.claimed: set[str] = set()
        """The requests whose results some turn here waits for."""

    async def add(
        self, api: BatchApi, turn: Turn, digest: str, payload: bytes, fitted: Fitted
    ) -> ItemRow:
        """It returns once the request is stored as part of a batch."""
        loop, key = asyncio.get_running_loop(), (turn.session.app, api.key)
        if (full := self._gathering.get(key)) and (
            len(full.requests) == MOST_REQUESTS or full.size + len(payload) > MOST_BYTES
        ):
            self._close(key)
        gathering = self._gathering.setdefault(key, _Gathering(api, loop.time()))
        waiting = _Waiting(turn, digest, payload, fitted, loop.create_future())
        gathering.requests.append(waiting)
        gathering.size += len(payload)
        if gathering.timer:
            gathering.timer.cancel()
        due = min(loop.time() + QUIET_SECONDS, gathering.began + GATHER_SECONDS)
        gathering.timer = loop.call_at(due, self._close, key, context=contextvars.Context())
        return await waiting.stored

    async def result(self, api: BatchApi, turn: Turn, item: ItemRow) -> BatchResult:
        followed = self._followed.get(item.batch) or self._follow(api, item.batch)
        followed.turns[item.id] = turn
        try:
            await asyncio.shield(followed.task)
        except asyncio.CancelledError:
            self._doubt(api, item.batch)
            raise
        finally:
            del followed.turns[item.id]
            if not followed.turns:
                followed.task.cancel()
                del self._followed[item.batch]
        stored = await self._journal.read(lambda tx: tx.batches.result(item.id))
        if stored is None:
            raise Superseded("the turn was erased, or another process took it over.")
        return msgspec.json.decode(stored, type=BatchResult)

    def _close(self, key: object) -> None:
        gathering, id = self._gathering.pop(key), os.urandom(12).hex()
        if gathering.timer:
            gathering.timer.cancel()
        if requests := [each for each in gathering.requests if not each.stored.done()]:
            self._sending[id] = self._shared.in_background(self._send(gathering.api, id, requests))
            self._sending[id].add_done_callback(lambda _: self._sending.pop(id))

    async def _send(self, api: BatchApi, id: str, requests: list[_Waiting]) -> None:
        if not (bodies := await self._store(api, id, requests)):
            return
        try:
            provider_id = await api.send(id, bodies)
        except Unsent as error:
            result = BatchResult(failure=str(error), transient=error.transient, wait=error.wait)
            await batch_following.end(self._journal, id, result, error=str(error))
        except ModelError as error:  # it may have arrived, so it is looked for
            await batch_following.update(self._journal, id, sender=None, error=str(error))
        else:
            await batch_following.update(
                self._journal, id, sender=None, provider_id=provider_id, state="running"
            )
            await batch_following.cancel_if_unwanted(self._journal, api, id)

    async def _store(
        self, api: BatchApi, id: str, requests: list[_Waiting]
    ) -> list[tuple[str, bytes]]:
        """Returns the id and body of each request whose turn is still this process's."""

        def store(tx: Transaction) -> list[tuple[ItemRow, _Waiting]]:
            ours = (w for w in requests if tx.turns.epoch(w.turn.row.id) == w.turn.row.epoch)
            items = [
                (_item(id, number, waiting), waiting) for number, waiting in enumerate(ours, 1)
            ]
            if items:
                batch = BatchRow(id, api.model, len(items), tx.now, sender=self._journal.owner)
                batch.key_digest = api.key_digest(id)
                tx.batches.add(batch, [item for item, _ in items])
            return items

        items: list[tuple[ItemRow, _Waiting]] = []
        failure: Exception = Superseded("the turn has ended, or another process took it over.")
        try:
            items = await self._journal.write(batch_following.lock_of(id), store)
        except Exception as error:
            failure = error
        bodies = []
        for item, waiting in items:
            bodies.append((item.id, waiting.payload))
            waiting.payload = b""
            if not waiting.stored.done():
                waiting.stored.set_result(item)
        for waiting in requests:
            if not waiting.stored.done():
                waiting.stored.set_exception(failure)
        return bodies

    def _follow(self, api: BatchApi, id: str) -> _Followed:
        turns: dict[str, Turn] = {}

        def report(line: Log) -> None:
            """Once in each tree that waits."""
            for turn in {turn.row.root: turn for turn in reversed(turns.values())}.values():
                turn.log(line)

        async def follow() -> None:
            await self._until_sent(id)
            await batch_following.Follower(self._journal, api, id, report).until_ended()

        task = asyncio.create_task(follow(), context=contextvars.Context())
        self._followed[id] = _Followed(task, turns)
        return self._followed[id]

    async def _until_sent(self, id: str) -> None:
        if sending := self._sending.get(id):
            await asyncio.shield(sending)

    def _doubt(self, api: BatchApi, id: str) -> None:
        async def decide() -> None:
            await self._until_sent(id)
            self._in_doubt.remove(id)
            await batch_following.cancel_if_unwanted(self._journal, api, id)

        if id not in self._in_doubt:
            self._in_doubt.add(id)
            self._shared.in_background(decide())


def _item(batch: str, number: int, waiting: _Waiting) -> ItemRow:
    row, id = waiting.turn.row, batch_following.item_id(batch, number)
    return ItemRow(id, batch, row.root, row.id, waiting.digest, to_json(waiting.fitted))


class Courier:
    """Takes the attempts of one request through batches."""

    @classmethod
    async def open(cls, turn: Turn, model: Model, request: Request) -> Self:
        """The system prompt is no part of what identifies a request, since it may hold the time."""
        said = [item.id if isinstance(item, Reply) else item.text for item in request.items]
        digest = content_hash(msgspec.json.encode([model.name, request.may_call, said]))
        sent = await turn.read(lambda tx: tx.batches.untaken_items(turn.row.id, digest))
        return cls(turn, digest, sent)

    def __init__(self, turn: Turn, digest: str, sent: list[ItemRow]) -> None:
        self._turn, self._digest = turn, digest
        self._batches = turn.shared.single(Batches)
        self._item: ItemRow | None = None
        self.answered = ""
        """The request whose result it last gave."""
        self._claim(next((item for item in sent if item.id not in self._batches.claimed), None))

    @property
    def is_out(self) -> bool:
        """Whether it is in a batch. At first, that is one which an earlier process sent."""
        return self._item is not None and not self.answered

    async def deliver(
        self, api: BatchApi, payload: bytes, fitted: Fitted
    ) -> tuple[BatchResult, Fitted]:
        turn, began = self._turn, time.monotonic()
        if self.answered:
            self.give_up()
        item = self._item or await self._batches.add(api, turn, self._digest, payload, fitted)
        self._claim(item)
        result = await self._batches.result(api, turn, item)
        turn.activity.leave_out(time.monotonic() - began)
        self.answered = item.id
        return result, msgspec.json.decode(item.fitting, type=Fitted)

    def give_up(self) -> None:
        """The last result was of no use, so a resumed turn is not to find it."""
        if item := self.answered:
            self._turn.write(lambda tx: tx.batches.take(item))
        self.close()
        self._item, self.answered = None, ""

    def close(self) -> None:
        if self._item:
            self._batches.claimed.discard(self._item.id)

    def _claim(self, item: ItemRow | None) -> None:
        self._item = item
        if item:
            self._batches.claimed.add(item.id)
