"""Reading events as a log: which are log lines, at what level, and in what words."""

from typing import get_args

from retinue.core import events
from retinue.core.events import Level
from retinue.core.outcomes import Outcome

LEVELS: tuple[Level, ...] = get_args(Level)
"""From the lowest. The store keeps a level as its place here."""

_ROUTINE: dict[type[events.Event], Level] = {
    events.TurnStarted: "debug",
    events.Reply: "debug",
    events.ToolStarted: "info",
    events.Asked: "info",
    events.Answered: "info",
    events.Handoff: "info",
    events.Printed: "info",
    events.Withdrawn: "info",
    events.SetAside: "warning",
    events.Delayed: "warning",
}


def level_of(event: events.Event) -> Level | None:
    """None for an event that is no log line."""
    if level := _ROUTINE.get(type(event)):
        return level
    if isinstance(event, events.ToolResult):
        return "warning" if event.error else "info"
    if isinstance(event, events.TurnEnded):
        if event.outcome.kind == "result":
            return "info"
        return "warning" if event.outcome.kind in ("abandoned", "adopted") else "error"
    return event.level if isinstance(event, events.Log) else None


def log_text(event: events.Event) -> str:
    match event:
        case events.Log() | events.Printed():
            return event.text
        case events.Withdrawn():
            return "The next message replaces the last."
        case events.SetAside():
            return f"{'Input' if event.whole else 'An attachment'} was set aside: {event.explained}"
        case events.Delayed(deadline=None):
            return f"Waiting for the provider. {event.reason}"
        case events.Delayed(deadline=float() as deadline):
            left = duration(deadline - event.until)
            return f"Waiting for the provider, for up to {left} more. {event.reason}"
        case events.ToolStarted():
            return f"Calls {event.tool}."
        case events.ToolResult(reused=True):
            return f"The result of {event.tool} was reused."
        case events.ToolResult(error=True):
            return f"{event.tool} failed: {event.text[:300]}"
        case events.ToolResult():
            took = f" after {duration(event.seconds)}" if event.seconds else ""
            return f"{event.tool} returned{took}."
        case events.TurnEnded(Outcome(kind="result")):
            return "The turn ended with a result."
        case events.TurnEnded(outcome):
            return f"The turn ended as {outcome.kind}: {outcome.error}"
        case events.Asked(asked):
            return f"Asks to run {asked.tool}." if asked.tool else "Asks for a form."
        case events.Answered(answer=answer):
            verdict = "Answered" if answer.values else "Approved" if answer.approved else "Denied"
            verdict += " with other arguments" if answer.arguments is not None else ""
            return f"{verdict} by {answer.by}. {answer.comment}".strip()
        case events.Handoff():
            return f"Hands from {event.source or 'the input'} to {event.target}."
        case events.Reply() if event.reused:
            return f"A reply of session {event.reused.partition('/')[0]} was reused."
        case events.Reply():
            return f"{event.model or 'The model'} replied in {duration(event.seconds)}."
    return "The turn started."


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"
