"""Starting orchestrations, and the history of their runs. A run is a session, and has its id."""

from typing import Literal

from msgspec import structs

from retinue.core.events import Handoff
from retinue.core.records import SessionRow, TurnRow
from retinue.core.views import ContributionView, HandoffView, Page, RunDetails, RunSummary, page_of
from retinue.definitions.bundle import Definitions
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.errors import NotFound
from retinue.host.waiter import Waiter
from retinue.journal.queries.sessions import SessionFilter, Visible
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.service import dispatching, operations
from retinue.service.browsing import cursor_at, page_start
from retinue.service.callers import Caller
from retinue.service.scopes import READ, WRITE
from retinue.tree.owners import is_suspended
from retinue.tree.working_time import Clock, downtime


async def start_run(caller: Caller, request: operations.StartRun) -> RunSummary:
    caller.require(*WRITE, "teams:write")
    given = operations.StartSession(
        target=request.orchestration,
        kind="orchestrations",
        prompt=request.input,
        id=request.id,
        user=request.user,
        batch=request.batch,
        keys=request.keys,
    )
    turn = await dispatching.start(caller, given, dispatching.start_of(given))
    if request.wait:
        session = await caller.read(lambda tx: tx.session(turn.session))
        with caller.waiting():
            await Waiter(caller.host, session, turn.number).wait()
    return await caller.read(lambda tx: _Runs(tx).summary(tx.session(turn.session)))


async def list_runs(caller: Caller, request: operations.ListRuns) -> Page[RunSummary]:
    """The newest top-level runs."""
    visible = _visible(caller)
    wanted = SessionFilter(
        kind="orchestration", target=request.orchestration, start=page_start(request.cursor)
    )

    def read(tx: Transaction) -> Page[RunSummary]:
        rows = tx.sessions.newest(visible, wanted, request.limit + 1)
        page = page_of(rows, request.limit, cursor_at)
        return Page(list(map(_Runs(tx).summary, page.items)), page.next_cursor)

    return await caller.read(read)


async def get_run(caller: Caller, request: operations.GetRun) -> RunDetails:
    visible = _visible(caller)

    def read(tx: Transaction) -> RunDetails:
        session = caller.find_among(tx, visible, request.id)
        if session.kind != "orchestration":
            raise NotFound(f'no orchestration run "{request.id[:80]}".')
        return _Runs(tx).details(session)

    return await caller.read(read)


def _visible(caller: Caller) -> Visible:
    """Whoever may read teams and orchestrations may read all their runs."""
    caller.require(*READ, "teams:read")
    return Visible(caller.app) if caller.has("teams:read") else caller.visible()


class _Runs:
    """Reads runs, and each of their snapshots once."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._snapshots: dict[str, Definitions] = {}

    def summary(self, session: SessionRow) -> RunSummary:
        turn = self._tx.last_turn(session)
        outcome, definition = turn.outcome, self._definition(session, turn)
        attempts = self._attempts(session)
        status: Literal["running", "needs_input", "completed", "failed"]
        if outcome:
            status = "completed" if outcome.kind == "result" else "failed"
        else:
            status = "needs_input" if session.asks else "running"
        return RunSummary(
            run_id=session.id,
            orchestration=session.target,
            status=status,
            outcome=outcome.kind if outcome else None,
            strategy=definition.strategy if definition else None,
            input=turn.spec.task,
            output=outcome.output if outcome else "",
            error=outcome.error if outcome else None,
            started_at=attempts[0].created,
            ended_at=turn.ended,
            duration_ms=round(self._clock(session, attempts).seconds * 1000),
            usage=self._tx.turns.usage_caused_by(turn),
            failed_calls=outcome.failed_calls if outcome else 0,
            suspended=session.has_work and is_suspended(self._tx, session),
        )

    def details(self, session: SessionRow) -> RunDetails:
        tx, turn = self._tx, self._tx.last_turn(session)
        at = self._clock(session, self._attempts(session)).at
        handoffs = [
            HandoffView(event.source, event.target, event.payload, entry.time, at(entry.time))
            for entry in tx.history.of_session(session.id, Handoff, turns=(turn.chain, turn.number))
            if isinstance(event := entry.event, Handoff)
        ]
        definition = self._definition(session, turn)
        roles = definition.roles() if definition else {}
        calls = tx.turns.ended_calls_of_chain(turn)
        return RunDetails(
            **structs.asdict(self.summary(session)),
            handoffs=handoffs,
            contributions=[self._contribution(call, roles) for call in calls],
        )

    def _attempts(self, session: SessionRow) -> list[TurnRow]:
        """The turn of the latest input, and its retries."""
        turns = self._tx.turns.of_session(session)
        return [turn for turn in turns if turn.chain == turns[-1].chain]

    def _clock(self, session: SessionRow, attempts: list[TurnRow]) -> Clock:
        tx = self._tx
        down = downtime(tx, session)
        return Clock(((turn.created, turn.ended or tx.now) for turn in attempts), down)

    def _contribution(self, call: TurnRow, roles: dict[str, str]) -> ContributionView:
        name, outcome = self._tx.session(call.session).target, call.outcome
        assert outcome
        return ContributionView(
            agent=name,
            role=roles.get(name, ""),
            session_id=call.session,
            outcome=outcome.kind,
            output=outcome.output,
            error=outcome.error,
            time=call.ended,
        )

    def _definition(self, session: SessionRow, turn: TurnRow) -> OrchestrationDefinition | None:
        for id in (turn.spec.own, turn.spec.saved):
            if id not in self._snapshots:
                self._snapshots[id] = Snapshot.read(self._tx, id).definitions
            if found := self._snapshots[id].find(OrchestrationDefinition, session.target):
                return found
        return None
