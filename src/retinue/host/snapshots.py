"""A cache of snapshots, so that each is parsed once for all the turns that use it."""

from collections import OrderedDict
from typing import TypeVar
from weakref import WeakKeyDictionary

from retinue.definitions.bundle import Definitions
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.journal.journal import Journal
from retinue.journal.queries.definitions import definitions_lock
from retinue.journal.snapshots import NO_DEFINITIONS, Snapshot
from retinue.journal.transaction import Transaction

K = TypeVar("K")
V = TypeVar("V")

KEPT = 128

_of_programs: WeakKeyDictionary[Program, Snapshot] = WeakKeyDictionary()


class Snapshots:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_id: OrderedDict[str, Snapshot] = OrderedDict()
        self._merged: OrderedDict[tuple[str, str], Definitions] = OrderedDict()
        self._checked: OrderedDict[tuple[str, str], bool] = OrderedDict()

    def of_program(self, program: Program) -> Snapshot:
        """It can be read from here before it is stored."""
        if program not in _of_programs:
            _of_programs[program] = Snapshot.of(program.definitions)
        return self.kept(_of_programs[program])

    async def saved(self, app: str) -> Snapshot:
        """Of what an app has saved now. It is taken on first use, so a run of saves takes one."""

        def take(tx: Transaction) -> Snapshot:
            if found := self.known(tx, app):
                return found
            snapshot = Snapshot.of(tx.definitions.current(app))
            tx.definitions.remember_snapshot(app, snapshot.id, snapshot.body)
            return snapshot

        found = await self._journal.read(lambda tx: self.known(tx, app))
        return self.kept(found or await self._journal.write(definitions_lock(app), take))

    def known(self, tx: Transaction, app: str) -> Snapshot | None:
        """What `saved` gives, unless that has yet to be taken. Pass it on to `kept`."""
        id = tx.definitions.known_snapshot(app)
        return None if id is None else self._by_id.get(id) or Snapshot.read(tx, id)

    async def get(self, id: str) -> Snapshot:
        found = self._by_id.get(id) if id else NO_DEFINITIONS
        return self.kept(found or await self._journal.read(lambda tx: Snapshot.read(tx, id)))

    def check(self, own: Snapshot, saved: Snapshot) -> None:
        """Raise `DefinitionError` unless they fit together."""
        if (own.id, saved.id) not in self._checked:
            check(own.definitions, saved.definitions)
            remember(self._checked, (own.id, saved.id), True, KEPT)

    def merged(self, own: Snapshot, saved: Snapshot) -> Definitions:
        if not own.id or not saved.id:
            return (own if own.id else saved).definitions
        key = (own.id, saved.id)
        merged = self._merged.get(key) or own.definitions.over(saved.definitions)
        return remember(self._merged, key, merged, KEPT)

    def kept(self, snapshot: Snapshot) -> Snapshot:
        return remember(self._by_id, snapshot.id, snapshot, KEPT)


def remember(recent: OrderedDict[K, V], key: K, value: V, most: int) -> V:
    """Add to a cache, from which the least recently added goes."""
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > most:
        recent.popitem(last=False)
    return value
