"""The journal read as a log: what engines logged, and each tool call, answer and outcome."""

from dataclasses import dataclass
from typing import Literal, get_args

from retinue.console.wording import duration
from retinue.journal import events
from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.server.principals import Principal

Level = Literal["debug", "info", "warning", "error"]
LEVELS: tuple[Level, ...] = get_args(Level)
PAGE = 200
SCANNED = 20_000
"""How many events one page looks through, so that a rare level cannot stall the server."""

_ROUTINE = "'log', 'tool_started', 'tool_result', 'turn_ended', 'asked', 'answered', 'handoff'"
_TROUBLE = (
    "(type = 'log' OR (type = 'tool_result' AND body LIKE ?) "
    "OR (type = 'turn_ended' AND body NOT LIKE ?))",
    ['%,"error":true%', '%"outcome":{"kind":"result"%'],
)
_CANDIDATES: dict[Level, tuple[str, list[str]]] = {
    "debug": (f"type IN ({_ROUTINE}, 'turn_started', 'reply')", []),
    "info": (f"type IN ({_ROUTINE})", []),
    "warning": _TROUBLE,
    "error": _TROUBLE,
}


@dataclass(frozen=True)
class Line:
    seq: int
    time: float
    session: SessionRow
    level: Level
    text: str


def read_log(
    tx: Transaction, principal: Principal, top: SessionRow | None, level: Level, before: int
) -> tuple[list[Line], int | None]:
    """The newest lines of a subtree or of the app, and the `before` of the next page."""
    where, values = ("root = ? AND seq < ?", [top.root]) if top else ("seq < ?", [])
    bounds = [*values, before or 2**62]
    sql = f"SELECT seq FROM events WHERE {where} ORDER BY seq DESC LIMIT 1 OFFSET {SCANNED}"
    floor = tx.value(sql, *bounds)
    candidates, patterns = _CANDIDATES[level]
    entries = tx.entries(
        f"{where} AND seq >= ? AND {candidates} AND EXISTS (SELECT 1 FROM sessions "
        "WHERE id = events.session AND app = ? AND path LIKE ?) ORDER BY seq DESC LIMIT ?",
        *(*bounds, floor or 0, *patterns, principal.app, f"{top.path if top else ''}%", PAGE),
    )
    lines = []
    for entry in entries:
        session, (its_level, text) = tx.session(entry.session_id), _line(entry.event)
        if principal.reaches(session) and LEVELS.index(its_level) >= LEVELS.index(level):
            lines.append(Line(entry.seq, entry.time, session, its_level, text[:2000]))
    return lines, entries[-1].seq if len(entries) == PAGE else floor


def _line(event: events.Event) -> tuple[Level, str]:
    match event:
        case events.Log():
            return event.level, event.text
        case events.ToolStarted():
            return "info", f"Calls {event.tool}."
        case events.ToolResult(error=True):
            return "warning", f"{event.tool} failed: {event.text[:300]}"
        case events.ToolResult():
            took = f" after {duration(event.seconds)}" if event.seconds else ""
            return "info", f"{event.tool} returned{took}."
        case events.TurnEnded(events.Outcome(kind="result")):
            return "info", "The turn ended with a result."
        case events.TurnEnded(outcome):
            level: Level = "warning" if outcome.kind in ("abandoned", "adopted") else "error"
            return level, f"The turn ended as {outcome.kind}: {outcome.error}"
        case events.Asked(asked):
            return "info", f"Asks to run {asked.tool}." if asked.tool else "Asks for a form."
        case events.Answered(answer=answer):
            verdict = "Answered" if answer.values else "Approved" if answer.approved else "Denied"
            return "info", f"{verdict} by {answer.by}. {answer.comment}"
        case events.Handoff():
            return "info", f"Hands from {event.source or 'the input'} to {event.target}."
        case events.Reply():
            return "debug", f"{event.model or 'The model'} replied in {duration(event.seconds)}."
    return "debug", "The turn started."
