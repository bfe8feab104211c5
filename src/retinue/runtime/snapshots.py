"""Stored definitions, parsed once for all the turns that use them."""

from collections import OrderedDict

from retinue.definitions.bundle import Definitions
from retinue.journal import catalog
from retinue.journal.journal import Journal
from retinue.runtime.plan import Program

KEPT = 128


class Snapshots:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._parsed: OrderedDict[str | tuple[str, str], Definitions] = OrderedDict()

    def offer(self, program: Program) -> str:
        """Make a program's definitions readable before they are stored."""
        self._keep(program.snapshot[0], program.definitions)
        return program.snapshot[0]

    async def latest(self, app: str) -> str:
        """The snapshot of what an app has saved now."""
        known = await self._journal.read(lambda tx: catalog.known_snapshot(tx, app))
        if known is not None:
            return known
        return await self._journal.write(
            catalog.lock(app), lambda tx: catalog.remember_snapshot(tx, app)
        )

    async def get(self, id: str) -> Definitions:
        found = self._parsed.get(id) if id else Definitions.of(())
        return self._keep(
            id, found or await self._journal.read(lambda tx: catalog.read_snapshot(tx, id))
        )

    async def merged(self, own: str, saved: str) -> Definitions:
        if not own or not saved:
            return await self.get(own or saved)
        found = self._parsed.get((own, saved))
        return self._keep((own, saved), found or (await self.get(own)).over(await self.get(saved)))

    def _keep(self, key: str | tuple[str, str], definitions: Definitions) -> Definitions:
        self._parsed[key] = definitions
        self._parsed.move_to_end(key)
        if len(self._parsed) > KEPT:
            self._parsed.popitem(last=False)
        return definitions
