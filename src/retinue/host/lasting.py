"""A cache of what runs can share: the models and tools built from the same definitions and code."""

import os
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import msgspec

from retinue.host.plan import Plan
from retinue.host.snapshots import KEPT, remember


class _Entry(msgspec.Struct):
    variables: dict[Any, Any]
    code: tuple[Any, ...]
    """Held so that no other object takes the id of one."""
    built: dict[Hashable, Any] = {}


class Lasting:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    def share(self, plan: Plan) -> None:
        """A caller's own variables and keys end with its turns, so such a plan shares nothing."""
        if plan.environ is not os.environ:
            return
        variables = getattr(os.environ, "_data", os.environ)  # which compares without decoding
        code = tuple(plan.code.values())
        key = (plan.pool, plan.own, plan.saved, *map(id, code))
        entry = self._entries.get(key)
        if not entry or entry.variables != variables:
            entry = _Entry(dict(variables), code)
        plan.shared = remember(self._entries, key, entry, KEPT).built
