"""Giving a session its mail at the steps at which the old session got it.

Children that are reused report at once, and one that is changed reports late. Read as they came,
the same reports would make other requests.
"""

import asyncio
from collections import Counter
from functools import partial

from retinue.core.events import Message
from retinue.engines.reuse.track import Track, has_task
from retinue.journal.transaction import Transaction
from retinue.tree import inbox

LOOK_SECONDS = 0.03
SETTLE_SECONDS = 10


class Mailbox:
    def __init__(self, track: Track) -> None:
        self._track, self._turn = track, track.turn
        self._children: dict[str, str] = {}
        """The id of each child here, by that of its counterpart."""
        self._read_at = -1

    async def read(self) -> list[Message]:
        turn, track = self._turn, self._track
        is_stuck = self._read_at == len(turn.events)  # it cannot end while it has mail
        is_woken = not has_task(turn.row.spec) and self._read_at < 0
        messages = await self._read_in_order() if track.task and not is_stuck else []
        if not messages and turn.mail.is_set() and (is_stuck or is_woken or not self._holds_back()):
            turn.mail.clear()
            messages = await turn.write(partial(self._read_rest, may_wait=is_stuck))
        turn.events += messages
        self._read_at = len(turn.events)
        return messages

    async def let_children_settle(self) -> None:
        """Before looking at them or acting on them, let them get as far as they can alone."""
        turn, seen = self._turn, None

        def progress(tx: Transaction) -> int | None:
            session = tx.session(turn.session.id)
            if not session.live:
                return 0
            is_moving = tx.reuse.is_moving_under(session.root, session.path)
            return None if is_moving else tx.history.last_seq(session.root)

        for _ in range(int(SETTLE_SECONDS / LOOK_SECONDS)):
            before, seen = seen, await turn.write(progress)  # which follows all queued writes
            if seen == 0 or (seen and seen == before) or self._track.taking.parted().done():
                return
            await asyncio.sleep(LOOK_SECONDS)

    def _holds_back(self) -> bool:
        task = self._track.task
        has_failed = bool(task and task.outcome and task.outcome.kind != "result")
        return (
            bool(self._track.next) or has_failed or (bool(task) and self._turn.session.queued > 0)
        )

    def _read_rest(self, tx: Transaction, may_wait: bool) -> list[Message]:
        session = tx.session(self._turn.session.id)
        if may_wait and self._track.task and session.chat and session.queued:
            tx.inbox.silence(session.id)  # a fork's next message came before these did
            return []
        return inbox.drain(tx, session)

    async def _read_in_order(self) -> list[Message]:
        turn, track = self._turn, self._track
        expected = self._still_expected()
        if not expected and not turn.mail.is_set():
            return []
        reporters = [each.sender or "" for each in expected if each.source == "child"]
        if reporters:
            await self._find_children(reporters)
            with turn.activity.blocked:
                await turn.until_news(partial(self._have_reported, reporters))
        if steers := sum(each.source == "parent" for each in expected):
            assert track.task
            arrived = turn.until_news(partial(self._has_been_steered, steers))
            await track.wait_for_parent(track.task.turns[0], arrived)
        is_steered_later = any(each.source == "parent" for each in track.mail(later=True))
        messages = await turn.write(partial(self._take, expected, is_steered_later))
        if messages:
            turn.mail.set()  # it may hold more
        return messages

    def _still_expected(self) -> list[Message]:
        """Without what a resumed turn has read already."""
        turn, track = self._turn, self._track
        read = Counter[str]()
        for event in reversed(turn.events[turn.start + 2 :]):
            if not isinstance(event, Message):
                if event.type in ("reply", "aside"):
                    break
                continue
            read[event.source] += 1
        expected = []
        for message in track.mail():
            read[message.source] -= 1
            is_persons_or_limit = message.source == "user" or message.limit is not None
            is_given = message.source in ("child", "parent")
            if read[message.source] < 0 and (is_given or (is_persons_or_limit and self._repeats())):
                expected.append(message)
        return expected

    def _repeats(self) -> bool:
        """Whether what people and the clock did to the old turn is done to this one."""
        return self._track.is_settled or self._track.taking.rerun.cut is not None

    async def _find_children(self, old_ids: list[str]) -> None:
        if not self._children.keys() >= set(old_ids):
            turn, earlier = self._turn, self._track.taking.earlier
            by_key = await turn.read(lambda tx: tx.reuse.children_by_key(turn.session.id))
            assert self._track.session
            for child in self._track.session.children:
                keys = (each.key for each in earlier.sessions[child.id].recorded.turns)
                if found := next((by_key[key] for key in keys if key in by_key), None):
                    self._children[child.id] = found

    def _have_reported(self, old_ids: list[str], tx: Transaction) -> bool | None:
        entries = tx.inbox.entries(self._turn.session.id).values()
        if any(isinstance(each, Message) and each.source == "user" for each in entries):
            return True
        missing = Counter(filter(None, map(self._children.get, old_ids)))
        missing.subtract(map(_sender_of, entries))
        return None if any(tx.session(id).has_work for id in +missing) else True

    def _has_been_steered(self, count: int, tx: Transaction) -> bool | None:
        entries = tx.inbox.entries(self._turn.session.id).values()
        return (
            sum(isinstance(e, Message) and e.source == "parent" for e in entries) >= count or None
        )

    def _take(
        self, expected: list[Message], is_steered_later: bool, tx: Transaction
    ) -> list[Message]:
        """What a person says to this very tree is never held back."""
        session = tx.session(self._turn.session.id)
        waiting = tx.inbox.entries(session.id)
        by_sender: dict[str, list[int]] = {}
        for number, entry in waiting.items():
            by_sender.setdefault(_sender_of(entry), []).append(number)

        def take(number: int) -> str | Message:
            tx.inbox.remove(number)
            return waiting.pop(number)

        taken: list[str | Message] = []
        for message in expected:
            if message.source not in ("child", "parent"):
                taken.append(self._track.taking.with_files(message))
                continue
            sender = self._children.get(message.sender or "") if message.sender else "parent"
            if numbers := by_sender.get(sender or ""):
                taken.append(take(numbers.pop(0)))
        unexpected = ("user", "room", "runtime", *(() if is_steered_later else ("parent",)))
        taken += [take(n) for n, entry in list(waiting.items()) if _sender_of(entry) in unexpected]
        return inbox.show(tx, session, taken)


def _sender_of(entry: str | Message) -> str:
    """A child's id, or else the source of the message."""
    if isinstance(entry, str):
        return entry.rpartition(".")[0]
    return entry.sender or "" if entry.source == "child" else entry.source
