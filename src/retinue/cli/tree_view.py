"""Sessions and events as lines of text."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from retinue.cli.output import cost, duration, one_line, say, tokens
from retinue.core import events
from retinue.core.logs import log_text
from retinue.core.views import SessionView

HEADINGS = ("SESSION", "ID", "STATE", "TIME", "TOKENS", "COST", "TASK")
CATCH_UP_SECONDS = 0.08
"""How long a result waits for the last lines of progress."""

_SUBJECTS = ("command", "pattern", "query", "url", "path", "file_path", "filePath")
"""The arguments that say what a call is about, in the order of preference."""


def state_of(view: SessionView) -> str:
    if view.outage or view.suspended:
        return f"{view.state} ({'outage' if view.outage else 'suspended'})"
    has_ended = view.state in ("FINISHED", "CLOSED")
    return view.outcome if has_ended and view.outcome and view.outcome != "result" else view.state


def row(view: SessionView, prefix: str = "") -> tuple[str, ...]:
    """Tokens and cost include the session's subtree."""
    elapsed = duration((view.ended_at or time.time()) - view.started_at)
    total = view.total
    reused = f" ({total.reused:,} reused)" if total.reused else ""
    figures = (
        elapsed,
        tokens(total),
        cost(total) + reused if total.requests or not reused else "reused",
    )
    name = prefix + one_line(view.agent if view.kind == "subagent" else view.target, 64)
    return (name, view.id[:8], state_of(view), *figures, one_line(view.title, 60))


def say_outages(views: Sequence[SessionView]) -> None:
    for view in views:
        if view.outage:
            say(f"{view.id[:8]}: {one_line(view.outage, 300)}")


def tree_rows(views: Sequence[SessionView]) -> list[tuple[str, ...]]:
    last_child = {view.parent_id: view.id for view in views}
    indents: dict[str | None, str] = {}
    rows = []
    for view in views:
        indent, is_last = indents.get(view.parent_id), last_child[view.parent_id] == view.id
        if indent is None:
            indents[view.id], prefix = "", ""
        else:
            indents[view.id] = indent + ("   " if is_last else "│  ")
            prefix = indent + ("└─ " if is_last else "├─ ")
        rows.append(row(view, prefix))
    return rows


class Narration:
    """Lines of progress. It is given every event, since a reply says what its calls are about."""

    def __init__(self) -> None:
        self._calls: dict[str, events.Call] = {}

    def line(self, agent: str, depth: int, event: events.Event) -> str | None:
        """For an event that deserves one."""
        if isinstance(event, events.Reply):
            self._calls |= {call.id: call for call in event.calls}
        elif isinstance(event, events.ToolResult):
            self._calls.pop(event.call_id, None)
        call = self._calls.get(event.call_id) if isinstance(event, events.ToolStarted) else None
        return _event_line(agent, depth, event, _subject(call) if call else "")


def _subject(call: events.Call) -> str:
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        given = json.loads(call.arguments)
        named = [given[key] for key in _SUBJECTS if isinstance(given.get(key), str)]
        return named[0] if named else ", ".join(change["path"] for change in given["changes"])
    return ""


def _event_line(agent: str, depth: int, event: events.Event, subject: str) -> str | None:
    match event:
        case events.Message(source="parent" | "user") if depth:
            text = f"task: {event.text}"
        case events.ToolStarted():
            text = f"calls {event.tool}: {subject}" if subject else f"calls {event.tool}"
        case events.ToolResult(error=True):
            text = f"{event.tool} failed: {event.text}"
        case events.ToolResult(reused=True):
            text = f"reuses the result of {event.tool}"
        case events.ToolResult(data={"shown": shown}):
            return _shown(shown)
        case events.TurnEnded(outcome) if depth:
            text = f"{outcome.kind}: {outcome.error or outcome.output}"
        case events.Asked(interaction):
            text = f"waits for a person ({interaction.id})"
        case events.Compacted():
            text = "compacted its context"
        case events.Log() if event.level != "debug":
            first_line, _, _ = event.text.partition("\nTraceback")
            text = f"{event.level}: {first_line}"
        case events.Delayed() | events.SetAside():
            text = f"warning: {log_text(event)}"
        case _:
            return None
    return f"{'  ' * depth}[{agent}] {one_line(text, 200)}"


def _shown(shown: Mapping[str, Any]) -> str:
    table = [shown.get("columns", []), *shown.get("rows", [])]
    lines = [shown.get("title"), shown.get("text"), *(" | ".join(map(str, r)) for r in table)]
    return "\n".join(filter(None, lines))
