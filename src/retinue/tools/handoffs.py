"""`hand_off_to_NAME`. The call only records the wish, and the loop acts on it after the step."""

from functools import partial

from retinue.core.events import Handoff, Reply, ToolResult
from retinue.definitions.bundle import Definitions, Target
from retinue.host.turn import Turn
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, parser_of

_ORIGIN = "handoff "
_PARAMETERS = {"type": "object", "properties": {"reason": {"type": "string"}}}


class _Arguments(Arguments):
    reason: str | None = None


def handoff_tools(definitions: Definitions, holder: Target) -> list[Tool]:
    return [
        Tool(
            f"hand_off_to_{each.name}",
            f"Let {each.name} take over this conversation. {each.definition.description}".strip(),
            _PARAMETERS,
            parser_of(_Arguments),
            partial(_call, each.name),
            origin=_ORIGIN + each.name,
            idempotent=True,
            read_only=True,
            internal=True,
        )
        for each in definitions.handoffs(holder)
    ]


async def _call(name: str, ctx: ToolContext, arguments: _Arguments) -> Output:
    if earlier := wanted_handoff(ctx.turn, None):
        return Output(f"You have already handed off to {earlier.target}.", error=True)
    data = {"handed_to": name, "reason": arguments.reason or ""}
    return Output(f"Handed off. You are now {name}.", data=data)


def wanted_handoff(turn: Turn, tools: dict[str, Tool] | None) -> Handoff | None:
    """The first that the last step asked for, unless it has been made.

    With `tools`, it makes sure that no other tool's data passes for a handoff.
    """
    first = None
    for position in range(len(turn.events) - 1, turn.start, -1):
        event = turn.events[position]
        if isinstance(event, Handoff):
            return None
        if isinstance(event, Reply):
            break
        if isinstance(event, ToolResult) and not event.error and isinstance(event.data, dict):
            name = event.data.get("handed_to")
            tool = tools.get(event.tool) if tools else None
            if name and (tools is None or (tool and tool.origin == f"{_ORIGIN}{name}")):
                first = Handoff(turn.session.agent, name, event.data["reason"])
    return first
