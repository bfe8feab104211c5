"""A tree of sessions as rows of text. It reads the shape of `SessionView.to_data`."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from retinue.cli.output import cost, duration, one_line, tokens

View = Mapping[str, Any]
HEADINGS = ("SESSION", "ID", "STATE", "TIME", "TOKENS", "COST", "TASK")


def state_of(view: View) -> str:
    failed = view["state"] in ("FINISHED", "CLOSED") and view["outcome"] not in (None, "result")
    return str(view["outcome"] if failed else view["state"])


def row(view: View, prefix: str = "") -> tuple[str, ...]:
    """Tokens and cost include the session's subtree."""
    elapsed = duration((view["ended_at"] or time.time()) - view["started_at"])
    figures = (elapsed, tokens(view["total"]), cost(view["total"]))
    name = prefix + one_line(view["agent" if view["kind"] == "subagent" else "target"], 64)
    return (name, view["id"][:8], state_of(view), *figures, one_line(view["title"], 60))


def tree_rows(views: Sequence[View]) -> list[tuple[str, ...]]:
    last_child = {view["parent_id"]: view["id"] for view in views}
    indents: dict[str, str] = {}
    rows = []
    for view in views:
        if (indent := indents.get(view["parent_id"])) is None:
            indents[view["id"]], prefix = "", ""
        else:
            last = last_child[view["parent_id"]] == view["id"]
            indents[view["id"]] = indent + ("   " if last else "│  ")
            prefix = indent + ("└─ " if last else "├─ ")
        rows.append(row(view, prefix))
    return rows


def event_line(agent: str, depth: int, event: Mapping[str, Any]) -> str | None:
    """One line of progress for an event in the shape of `Event.to_data`, if it deserves one."""
    match event["type"]:
        case "message" if depth and event["source"] == "parent":
            text = f"task: {event['text']}"
        case "tool_started":
            text = f"calls {event['tool']}"
        case "tool_result" if event["error"]:
            text = f"{event['tool']} failed: {event['text']}"
        case "tool_result" if isinstance(event["data"], dict) and "shown" in event["data"]:
            return _shown(event["data"]["shown"])
        case "turn_ended" if depth:
            outcome = event["outcome"]
            text = f"{outcome['kind']}: {outcome['error'] or outcome['output']}"
        case "asked":
            text = f"waits for a person ({event['interaction']['id']})"
        case "compacted":
            text = "compacted its context"
        case "log" if event["level"] != "debug":
            text = f"{event['level']}: {event['text']}"
        case _:
            return None
    return f"{'  ' * depth}[{agent}] {one_line(text, 200)}"


def _shown(shown: Mapping[str, Any]) -> str:
    table = [shown.get("columns", []), *shown.get("rows", [])]
    lines = [shown.get("title"), shown.get("text"), *(" | ".join(map(str, r)) for r in table)]
    return "\n".join(filter(None, lines))
