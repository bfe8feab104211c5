"""Connections and processes that a tree's turns share, and that outlast a chat's pauses."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Protocol, TypeVar, cast

from retinue.host.shared import Shared
from retinue.host.tree_state import TreeState

IDLE_SECONDS = 600
"""How long they wait for a chat's next message."""


class Closable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Lingering:
    """Those of one host, by root. Nothing is shared between trees."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._by_root: dict[str, dict[Hashable, Closable]] = {}
        self._users: dict[str, TreeState] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        shared.resources.push_async_callback(self._close_all)

    def get(self, tree: TreeState, key: Hashable, make: Callable[[], C]) -> C:
        if self._users.get(tree.root) is not tree:
            self._users[tree.root] = tree
            self._cancel_timer(tree.root)
            tree.resources.push_async_callback(self._release, tree)
        kept = self._by_root.setdefault(tree.root, {})
        if key not in kept:
            kept[key] = make()
        return cast(C, kept[key])

    async def _release(self, tree: TreeState) -> None:
        root = await self._shared.journal.read(lambda tx: tx.find_session(tree.root))
        if self._users.get(tree.root) is not tree:  # a later turn has taken them over
            return
        del self._users[tree.root]
        if root and root.chat and root.state == "AWAITING":
            self._timers[tree.root] = asyncio.get_running_loop().call_later(
                IDLE_SECONDS, lambda: self._shared.in_background(self._close(tree.root))
            )
        else:
            await self._close(tree.root)

    def _cancel_timer(self, root: str) -> None:
        if timer := self._timers.pop(root, None):
            timer.cancel()

    async def _close(self, root: str) -> None:
        self._cancel_timer(root)
        await asyncio.gather(*(each.close() for each in self._by_root.pop(root, {}).values()))

    async def _close_all(self) -> None:
        await asyncio.gather(*map(self._close, list(self._by_root)))
