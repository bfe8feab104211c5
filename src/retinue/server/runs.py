"""Starting orchestration runs and reading their history on a caller's behalf."""

from dataclasses import dataclass

from retinue.errors import NotFound
from retinue.journal.transaction import Transaction
from retinue.library.collector import Collector
from retinue.library.runs import Data, list_runs, run_data
from retinue.runtime.host import Host
from retinue.server.paging import Page
from retinue.server.principals import Principal
from retinue.server.sessions import Sessions

_SEES_ALL = ("teams:read", "sessions:read")


@dataclass(frozen=True)
class Runs:
    host: Host
    principal: Principal

    async def start(
        self, name: str, task: str, *, wait: bool, key: str | None = None, user: str | None = None
    ) -> Data:
        """With `wait`, it returns when the run ends, or when only a person can move it."""
        sessions = Sessions(self.host, self.principal)
        turn = await sessions.start("orchestrations", name, task, key=key, user=user)
        if wait:
            session = await self.host.journal.read(lambda tx: tx.session(turn.session))
            await Collector(self.host, session, turn.number).wait()
        return await self.host.journal.read(lambda tx: run_data(tx, tx.session(turn.session)))

    async def get(self, id: str) -> Data:
        principal = self.principal
        principal.require("chat", *_SEES_ALL)

        def read(tx: Transaction) -> Data:
            run = tx.find_session(id)
            sees_all = principal.has(*_SEES_ALL)
            visible = run and run.app == principal.app and (sees_all or principal.reaches(run))
            if not (run and visible and run.kind == "orchestration" and run.turns):
                raise NotFound(f'no orchestration run "{id[:80]}".')
            return run_data(tx, run)

        return await self.host.journal.read(read)

    async def page(
        self, limit: int = 50, cursor: str | None = None, orchestration: str | None = None
    ) -> Page[Data]:
        """Newest first, without handoffs and contributions."""
        principal = self.principal
        principal.require("chat", *_SEES_ALL)
        owner = None if principal.has(*_SEES_ALL) else principal.id
        runs = await self.host.journal.read(
            lambda tx: list_runs(
                tx,
                principal.app,
                limit=limit + 1,
                after=cursor,
                orchestration=orchestration,
                principal=owner,
            )
        )
        return Page(runs[:limit], runs[limit - 1]["run_id"] if len(runs) > limit else None)
