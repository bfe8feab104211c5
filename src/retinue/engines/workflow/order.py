"""Handing outcomes to a workflow one at a time, in the order of its journal.

The next is handed over only once the function is at rest: all that the last one set off has run,
through any depth of tasks, and waits again. So the function sees the same in a live run, where
outcomes may be hours apart, and in a replay, where all are there at once.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, suppress

from retinue.engines.workflow.reactions import Reactions

PATIENCE = 10_000
"""Rounds of the event loop after which a function that is not at rest gets its next outcome anyway,
since it may be polling for it. If it goes on for longer than this, the journal says how long."""


class Order:
    def __init__(self, stored: Iterable[str], busy_rounds: Mapping[str, int]) -> None:
        """`busy_rounds` is what `take_busy_rounds` gave in earlier runs of the function."""
        self._keys = deque(stored)
        self._stored = set(self._keys)
        self._reserved: set[str] = set()
        self._gates: dict[str, asyncio.Future[None]] = {}
        self._batch_of: dict[str, set[str]] = {}
        """By an item's key, the items of its batch that are still to come."""
        self._loop = asyncio.get_running_loop()
        self._reactions = Reactions(self._after_round)
        self._cause = ""
        """The key of the outcome that the function is reacting to."""
        self._busy_rounds = busy_rounds
        self._new_busy_rounds: dict[str, int] = {}
        self._stepping_aside: list[asyncio.Future[None]] = []
        self._awaiting_rest: list[asyncio.Future[None]] = []

    @property
    def is_idle(self) -> bool:
        return not self._reactions.is_following and not self._keys

    def starting(self) -> AbstractContextManager[None]:
        """Create the function's task in it. The first outcome waits for it to come to rest."""
        return self._reacting_to("start")

    def close(self) -> None:
        self._gates.clear()
        self._reactions.stop()

    def take_busy_rounds(self) -> dict[str, int]:
        """What to store with the next outcome, so that a replay is as patient as this run was."""
        taken, self._new_busy_rounds = self._new_busy_rounds, {}
        return taken

    def add_batch(self, keys: Iterable[str]) -> None:
        """Only the last of these to end reaches the function, so the others need no pause."""
        items = set(keys)
        self._batch_of.update(dict.fromkeys(items, items))

    def may_reach_function(self, key: str) -> None:
        """For an item that raises, and so may end its batch early."""
        self._batch_of.get(key, set()).clear()

    def give_up(self) -> None:
        """From now on, stored outcomes come in the order that they are asked for."""
        if self._stored:
            self._keys, self._stored = deque([*self._reserved, *self._gates]), set()
            self._advance()

    def reserve(self, key: str) -> None:
        """Keep the place of an outcome that cannot be handed over yet."""
        self._reserved.add(key)
        self._keys.append(key)

    def drop(self, key: str) -> None:
        """The function no longer waits for an outcome that may have a place."""
        self._reserved.discard(key)
        with suppress(ValueError):
            self._keys.remove(key)
        self._advance()

    async def release(self, key: str) -> None:
        """Return once every outcome ahead of this one has been handed over."""
        if key in self._reserved:
            self._reserved.remove(key)
        elif key not in self._stored:
            self._keys.append(key)
        gate = self._gates[key] = self._loop.create_future()
        if self._keys[0] == key and not self._reactions.is_following and self._is_early_item(key):
            self._advance()  # which opens the gate, so that the item does not wait for a round
        else:
            self._advance_once_waiting()
        await gate

    @asynccontextmanager
    async def held(self, key: str) -> AsyncIterator[None]:
        """Let nothing overtake a batch between its last item and its reaching the function."""
        self._reserved.add(key)
        self._keys.appendleft(key)
        try:
            yield
        except BaseException:
            self.drop(key)
            raise
        await self.release(key)

    async def step_aside(self) -> None:
        """Call it before working for the function, so that the work does not count as its own."""
        if self._reactions.is_following:
            self._stepping_aside.append(future := self._loop.create_future())
            await future

    async def until_at_rest(self) -> None:
        """Until the function has had every outcome that has a place, and has reacted to it."""
        if not self.is_idle:
            self._awaiting_rest.append(future := self._loop.create_future())
            await future

    def _advance_once_waiting(self) -> None:
        """A task that finds its gate open goes straight on, where its reaction is not followed."""
        if not self._reactions.is_following:
            self._loop.call_soon(self._advance)

    def _advance(self) -> None:
        while not self._reactions.is_following and self._is_next_ready():
            key = self._keys.popleft()
            gate, is_early_item = self._gates.pop(key), self._is_early_item(key)
            self._batch_of.pop(key, set()).discard(key)
            if is_early_item:
                _wake([gate])
            else:
                with self._reacting_to(key):
                    _wake([gate])
        if self.is_idle:
            _wake(self._awaiting_rest)

    def _is_next_ready(self) -> bool:
        return bool(self._keys) and self._keys[0] in self._gates

    def _is_early_item(self, key: str) -> bool:
        return len(self._batch_of.get(key, ())) > 1

    def _reacting_to(self, cause: str) -> AbstractContextManager[None]:
        self._cause = cause
        return self._reactions.following()

    def _after_round(self, is_at_rest: bool) -> None:
        _wake(self._stepping_aside)
        rounds = self._reactions.rounds
        if is_at_rest:
            if 2 * rounds > PATIENCE:  # with room, as a replay may take a few rounds more
                self._new_busy_rounds[self._cause] = 2 * rounds
        elif rounds < self._busy_rounds.get(self._cause, PATIENCE):
            return
        else:
            self._new_busy_rounds[self._cause] = rounds
            if not self._is_next_ready() and not self._awaiting_rest:
                return
        self._reactions.stop()
        self._advance()


def _wake(futures: list["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
    futures.clear()
