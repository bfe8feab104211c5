"""The history of orchestration runs, as plain data. A run is a session, and has its id."""

from typing import Any

from retinue.definitions.bundle import Definitions
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.errors import NotFound
from retinue.journal import catalog
from retinue.journal.events import Handoff
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction
from retinue.runtime import views

Data = dict[str, Any]


def find_run(tx: Transaction, app: str, id: str) -> SessionRow:
    session = views.find_session(tx, app, id)
    if session.kind != "orchestration" or not session.turns:
        raise NotFound(f'no orchestration run "{id}".')
    return session


def run_data(tx: Transaction, session: SessionRow) -> Data:
    """The latest input to an orchestration's session, with its handoffs and contributions."""
    turn = tx.last_turn(session)
    definition = _definition(tx, session, turn, {})
    where = "session = ? AND turn >= ? AND type = 'handoff' ORDER BY seq"
    handoffs = [
        {"from": event.source, "to": event.target, "payload": event.payload, "time": entry.time}
        for entry in tx.entries(where, session.id, turn.chain)
        if isinstance(event := entry.event, Handoff)
    ]
    roles = definition.roles() if definition else {}
    children = tx.turns(
        "parent_turn IN (SELECT id FROM turns WHERE root = ? AND session = ? AND chain = ?) "
        "AND key IS NOT NULL AND state = 'done' ORDER BY created",
        *(session.root, session.id, turn.chain),
    )
    return _summary(tx, session, turn, definition) | {
        "handoffs": handoffs,
        "contributions": [_contribution(tx, each, roles) for each in children],
    }


def list_runs(
    tx: Transaction,
    app: str,
    *,
    limit: int = 50,
    after: str | None = None,
    orchestration: str | None = None,
    principal: str | None = None,
) -> list[Data]:
    """The newest top-level runs, without handoffs and contributions.

    For the next page, give the last `run_id` as `after`.
    """
    where: str = "parent IS NULL AND app = ? AND kind = 'orchestration' AND turns > 0"
    values: list[Any] = [app]
    if after:
        last = find_run(tx, app, after)
        where, values = f"{where} AND (created, id) < (?, ?)", [*values, last.created, last.id]
    for column, value in (("target", orchestration), ("principal", principal)):
        if value:
            where, values = f"{where} AND {column} = ?", [*values, value]
    runs, snapshots = [], dict[str, Definitions]()
    for session in tx.sessions(f"{where} ORDER BY created DESC, id DESC LIMIT ?", *values, limit):
        turn = tx.last_turn(session)
        runs.append(_summary(tx, session, turn, _definition(tx, session, turn, snapshots)))
    return runs


def _summary(
    tx: Transaction, session: SessionRow, turn: TurnRow, definition: OrchestrationDefinition | None
) -> Data:
    if outcome := turn.outcome:
        status = "completed" if outcome.kind == "result" else "failed"
    else:
        status = "needs_input" if session.asks else "running"
    return {
        "run_id": session.id,
        "orchestration": session.target,
        "status": status,
        "outcome": outcome.kind if outcome else None,
        "strategy": definition.strategy if definition else None,
        "input": turn.spec.task,
        "output": outcome.output if outcome else "",
        "error": outcome.error if outcome else None,
        "started_at": turn.created,
        "ended_at": turn.ended,
        "duration_ms": max(0, round(((turn.ended or tx.now) - turn.created) * 1000)),
        "usage": views.turn_usage(tx, turn).to_data(),
    }


def _contribution(tx: Transaction, turn: TurnRow, roles: dict[str, str]) -> Data:
    name, outcome = tx.session(turn.session).target, turn.outcome
    assert outcome
    return {
        "agent": name,
        "role": roles.get(name, ""),
        "session_id": turn.session,
        "outcome": outcome.kind,
        "output": outcome.output,
        "error": outcome.error,
        "time": turn.ended,
    }


def _definition(
    tx: Transaction, session: SessionRow, turn: TurnRow, snapshots: dict[str, Definitions]
) -> OrchestrationDefinition | None:
    for id in filter(None, (turn.spec.own, turn.spec.saved)):
        if id not in snapshots:
            snapshots[id] = catalog.read_snapshot(tx, id)
        if found := snapshots[id].find(OrchestrationDefinition, session.target):
            return found
    return None
