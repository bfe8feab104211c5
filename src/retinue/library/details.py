"""All that is known about one session, as plain data."""

from typing import Any

from retinue.journal.events import Note
from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.library.results import interaction_data
from retinue.runtime import interactions, placement, views


def standstill(tx: Transaction, session: SessionRow) -> dict[str, Any]:
    """Why a session that has work may not be moving."""
    root = tx.session(session.root)
    attended = root.placed or (root.owner and tx.connection.is_alive(root.owner))
    return {
        "suspended": bool(session.busy) and not attended,
        "no_worker": placement.no_worker(tx, session),
    }


def details(tx: Transaction, session: SessionRow) -> dict[str, Any]:
    entries = tx.entries("session = ? ORDER BY seq", session.id)
    pending = interactions.pending(tx, session.app, session)
    notes = [entry.event for entry in entries if isinstance(entry.event, Note)]
    accounts = [note.data for note in notes if note.kind == "account"]
    return views.summary(tx, session).to_data() | {
        **standstill(tx, session),
        "scope": tx.last_turn(session).spec.scope.to_data() if session.turns else {},
        "account": accounts[-1] if accounts else None,
        "pending_interactions": [interaction_data(each) for each in pending],
        "events": [
            {"seq": entry.seq, "turn": entry.turn, "time": entry.time} | entry.event.to_data()
            for entry in entries
        ],
    }
