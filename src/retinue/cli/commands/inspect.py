from collections.abc import Iterator, Mapping
from typing import Any

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import (
    cost,
    describe_interaction,
    how_to_answer,
    out,
    out_json,
    plain,
    tokens,
)


@click.command("inspect")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Show a session's state, settings, usage and transcript."""
    data = call_directly("inspect", id=id)
    out_json(data) if as_json else out(plain("\n".join(_lines(data))))


def _lines(data: Mapping[str, Any]) -> Iterator[str]:
    facts = {
        "session": data["id"],
        "parent": data["parent_id"],
        "target": f"{data['target']} ({data['kind']}, engine {data['engine']})",
        "title": data["title"],
        "state": data["state"] + (" (suspended)" if data["suspended"] else ""),
        "waiting": data["no_worker"],
        "outcome": " ".join(filter(None, (data["outcome"], data["error"]))),
        "turns": data["turns"],
        **{name: data["scope"].get(name) for name in ("model", "permission_mode", "workspace")},
        "account": data["account"],
        "usage": f"{tokens(data['usage'])} tokens, {cost(data['usage'])}",
        "with children": f"{tokens(data['total'])} tokens, {cost(data['total'])}",
    }
    yield from (f"{name:16}{value}" for name, value in facts.items() if value)
    for event in data["events"]:
        match event["type"]:
            case "turn_started":
                yield f"\n--- turn {event['turn']}"
            case "message":
                yield f"{event['source']}: {event['text']}"
            case "reply":
                if event["text"]:
                    yield f"{data['agent']}: {event['text']}"
                yield from (
                    f"  calls {call['name']} {call['arguments']}" for call in event["calls"]
                )
            case "tool_result":
                verb = "failed" if event["error"] else "returned"
                yield f"  {event['tool']} {verb}: {event['text']}"
            case "note" if event["kind"] == "output":
                yield from (f"  printed: {line}" for line in event["data"].splitlines())
            case "note" if event["kind"] == "return":
                yield f"{data['agent']}: {event['data']['output']}"
            case "log":
                yield f"  {event['level']}: {event['text']}"
    for interaction in data["pending_interactions"]:
        yield f"\n{describe_interaction(interaction)}\n{how_to_answer(interaction)}"
