"""Summing up sessions, trees and turns. Nothing here consumes or changes anything."""

from collections.abc import Sequence
from functools import cache
from typing import cast

from retinue.core.events import Delta, Edited, Entry, StoredEvent
from retinue.core.logs import log_text
from retinue.core.outcomes import Outcome, Usage
from retinue.core.records import SessionRow, TurnRow
from retinue.core.results import RunResult
from retinue.core.views import EventView, SessionView
from retinue.journal.queries.turns import TurnBrief
from retinue.journal.transaction import Transaction
from retinue.tree import handoffs, lifecycle, periods
from retinue.tree.owners import is_suspended, top_of

SUMMARY_CHARACTERS = 400


def summary(tx: Transaction, session: SessionRow) -> SessionView:
    if session.children and session.parent:
        return subtree(tx, session)[0]
    view = _view(session, tx.turns.of_session(session))
    if session.children:
        view.total = tx.turns.usage_of_tree(session.id)
    view.suspended = session.has_work and is_suspended(tx, session)
    view.outage = next(iter(_outages(tx, session).values()), None)
    return view


def subtree(tx: Transaction, top: SessionRow) -> list[SessionView]:
    """A session and all below it, depth first, siblings in the order that they began."""
    turns: dict[str, list[TurnBrief]] = {}
    for turn in tx.turns.briefs_in_tree(top.root):
        turns.setdefault(turn.session, []).append(turn)
    rows = {row.id: row for row in tx.sessions.of_tree(top.root)}
    children: dict[str | None, list[SessionRow]] = {}
    for id in turns:
        children.setdefault(rows[id].parent, []).append(rows[id])
    views, pending = {}, [top]
    has_no_process = cache(lambda id: is_suspended(tx, tx.session(id)))
    while pending:
        row = pending.pop()
        views[row.id] = _view(row, turns.get(row.id, []))
        views[row.id].suspended = row.has_work and has_no_process(top_of(tx, row).id)
        pending += reversed(children.get(row.id, []))
    outages = _outages(tx, top)
    for view in reversed(views.values()):
        view.outage = outages.get(view.id, view.outage)
        if view.parent_id in views:
            parent = views[view.parent_id]
            parent.total += view.total
            parent.outage = view.outage or parent.outage
    return list(views.values())


def result_of(
    tx: Transaction, turn: TurnRow, why_pending: str = "the turn is not over."
) -> RunResult:
    usage, outcome = tx.turns.usage_caused_by(turn), turn.outcome
    waiting = tx.interactions.pending_under(tx.session(turn.session))
    if outcome:
        result = ended_result(turn, outcome, usage)
        result.interactions = waiting  # of the work that it left running
        return result
    return RunResult(turn.session, turn.number, "pending", "", why_pending, usage, waiting)


def ended_result(turn: TurnRow, outcome: Outcome, usage: Usage) -> RunResult:
    fields = (outcome.kind, outcome.output, outcome.error, usage)
    result = RunResult(turn.session, turn.number, *fields, failed_calls=outcome.failed_calls)
    result.blocked, result.agent = outcome.blocked, outcome.agent
    result.budget = periods.budget_of(outcome.meter)
    result.branch, result.worktree = outcome.branch, outcome.worktree
    return result


def how_to_resume(tx: Transaction, session: SessionRow) -> str:
    cause = "no process is running its tree."
    if tx.session(session.root).restored:
        cause = (
            "its tree was live when this backup was made, so what it does next may have been done "
            "already. Check that, or stop it."
        )
    return f"{cause} To go on: retinue resume {top_of(tx, session).id}"


def event_view(tx: Transaction, entry: Entry) -> EventView:
    return place_event(entry, handoffs.as_of(tx, tx.session(entry.session_id), entry.seq))


def place_event(entry: Entry, session: SessionRow) -> EventView:
    event = cast(StoredEvent | Delta, entry.event)
    if isinstance(event, Edited):  # what middleware adds is part of the prompt, and as private
        event = Edited(event.reply_id, ())
    return EventView(
        entry.seq, entry.time, session.id, entry.turn, session.agent, session.depth, event
    )


def _outages(tx: Transaction, top: SessionRow) -> dict[str, str]:
    """By session. A suspended tree waits for a process, and not for its provider."""
    delays = tx.history.delays_under(top) if top.busy else {}
    if not delays or is_suspended(tx, top):
        return {}
    return {id: log_text(delay) for id, delay in delays.items()}


def _view(session: SessionRow, turns: Sequence[TurnRow | TurnBrief]) -> SessionView:
    last = turns[-1] if turns else None
    outcome = last.outcome if last else None
    ended = session.updated if session.is_group else last.ended if last else None
    usage = turns[0].usage if turns else Usage()
    for turn in turns[1:]:
        usage += turn.usage
    return SessionView(
        session_id=session.id,
        id=session.id,
        parent_id=session.parent,
        root_id=session.root,
        depth=session.depth,
        target=session.target,
        agent=session.agent,
        kind=session.kind,
        engine=session.engine,
        title=session.title or (" ".join(turns[0].spec.task[:80].split()) if turns else ""),
        user=session.user_id,
        state=session.state,
        turns=session.turns,
        started_at=session.created,
        ended_at=None if session.busy else ended,
        outcome=outcome.kind if outcome else None,
        error=outcome.error if outcome else None,
        summary=outcome.output[:SUMMARY_CHARACTERS] if outcome else "",
        usage=usage,
        total=usage,
        reused_from=turns[0].spec.overrides.reused_from if turns else None,
        operations=("stop",) if lifecycle.can_stop(session, last) else (),
        suspended=False,
        outage=None,
    )
