"""Following a subtree: its stored events from any point on, and token deltas as they happen."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import ExitStack
from typing import Any, cast

from retinue.core.events import Delta, Entry, Reply
from retinue.core.records import SessionRow
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction

BUFFERED_DELTAS = 1000
BUFFERED_CHARACTERS = 2**20


class EarlyDeltas:
    """Those of a new turn that a quick model writes before its reader can read the store."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._watching = journal, ExitStack()
        self._seen: list[object] = []
        self._may_begin = True

    def begin(self, root: str) -> None:
        if self._may_begin:
            self._may_begin = False
            self._watching.enter_context(self._journal.watching(root, self._seen.append))

    def take(self) -> list[Entry]:
        self._watching.close()
        deltas = [each for each in self._seen if isinstance(each, Entry)]
        self._seen.clear()
        return deltas

    async def aclose(self) -> None:
        self._may_begin = False
        self._watching.close()


async def follow(
    journal: Journal,
    top: SessionRow,
    *,
    after: int = 0,
    until: Callable[[Transaction], bool] | None = None,
    stop: "asyncio.Future[Any] | None" = None,
    early: Callable[[], Iterable[Entry]] = tuple,
) -> AsyncGenerator[Entry, None]:
    """Yield each event past `after`, once and in order, until `until` holds or `stop` is done.

    The reader pulls from the store, so a slow one holds nothing up and holds one page: it only
    misses deltas. Those that it gets are a prefix of their reply, and come before that reply.
    `early` gives those that came while the reader was getting ready.
    """
    deltas: deque[Entry] = deque()
    buffered = 0  # characters, since the reader last had none to take
    news, stored = asyncio.Event(), True
    inside = {top.id: True}
    offsets: dict[tuple[str, str], int] = {}
    whole: deque[str] = deque(maxlen=BUFFERED_DELTAS)  # another process's deltas may come late

    def watch(item: object) -> None:
        nonlocal stored, buffered
        buffered = buffered if deltas else 0
        if not isinstance(item, Entry):
            stored = True
        elif len(deltas) < BUFFERED_DELTAS and buffered < BUFFERED_CHARACTERS:
            deltas.append(item)
            buffered += len(cast(Delta, item.event).text)
        news.set()

    def read(tx: Transaction) -> tuple[list[Entry], bool, bool]:
        stopped = stop is not None and stop.done()
        page, has_more = tx.history.of_tree(top.root, after)
        for entry in page if top.parent else ():
            if entry.session_id not in inside:
                inside[entry.session_id] = top.id in tx.session(entry.session_id).lineage
        return page, has_more, not has_more and (stopped or (until is not None and until(tx)))

    def continues(entry: Entry) -> bool:
        delta = entry.event
        assert isinstance(delta, Delta)
        if delta.kind == "reset":
            return _forget(offsets, delta.reply_id)
        if offsets.get((delta.reply_id, delta.kind), 0) != delta.offset:
            return False
        if not delta.offset and delta.reply_id in whole:
            return False
        offsets[delta.reply_id, delta.kind] = delta.offset + len(delta.text)
        return inside.get(entry.session_id, not top.parent)

    if stop:
        stop.add_done_callback(watch)
    with journal.watching(top.root, watch):
        for delta in early():
            watch(delta)
        while True:
            news.clear()
            page, done = list[Entry](), False
            if stored:
                stored = False
                page, has_more, done = await journal.read(read)
                stored = stored or has_more
            for entry in page:
                after = entry.seq
                if isinstance(reply := entry.event, Reply):
                    own = [d for d in deltas if getattr(d.event, "reply_id", None) == reply.id]
                    for delta in own:
                        deltas.remove(delta)
                        if continues(delta):
                            yield delta
                    _forget(offsets, reply.id)
                    whole.append(reply.id)
                if inside.get(entry.session_id, True):
                    yield entry
            if done:
                return
            while deltas and not stored:
                if continues(delta := deltas.popleft()):
                    yield delta
            if not stored:
                await news.wait()


def _forget(offsets: dict[tuple[str, str], int], reply_id: str) -> bool:
    return any([offsets.pop((reply_id, kind), 0) for kind in ("text", "reasoning")])  # noqa: C419
