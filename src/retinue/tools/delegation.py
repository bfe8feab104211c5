"""The tools that a team's relations give to an agent."""

from functools import partial
from typing import Any

from retinue.core.attachments import Attachment
from retinue.core.records import TurnRow
from retinue.definitions.bundle import Definitions, Target
from retinue.host.turn import Turn
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, parser_of
from retinue.tree.inbox import describe
from retinue.tree.requests import Start


class _Delegation(Arguments):
    task: str
    background: bool | None = None
    images: list[str] | None = None


_TASK = {"type": "string", "description": "The whole task. It sees nothing else."}
_IMAGES = {"type": "array", "items": {"type": "string"}, "description": "URLs or workspace paths."}
_BACKGROUND = {"type": "boolean", "description": "Return at once; its report arrives later."}


def delegation_tools(
    definitions: Definitions, parent: Target, *, images: bool = True
) -> list[Tool]:
    if not (team := parent.team):
        return []
    properties: dict[str, Any] = {"task": _TASK}
    if team.background:
        properties["background"] = _BACKGROUND
    if images:
        properties["images"] = _IMAGES
    return [
        Tool(
            f"{team.tool_prefix}_{child.name}",
            f"Delegate a task to {child.name}. {_description(definitions, child)}".strip(),
            {"type": "object", "properties": properties, "required": ["task"]},
            parser_of(_Delegation),
            partial(_delegate, child, team.background),
            origin=f"delegation {child.name}",
            aliases=(f"spawn_{child.name}", f"transfer_to_{child.name}"),
            idempotent=True,
            read_only=True,
            delegates=True,
            waits=True,
        )
        for child in definitions.delegates(parent)
    ]


def _description(definitions: Definitions, child: Target) -> str:
    own = child.team.description if child.kind == "team" and child.team else ""
    return own or child.definition.description


async def _delegate(
    child: Target, may_background: bool, ctx: ToolContext, arguments: _Delegation
) -> Output:
    blocking = not (arguments.background and may_background)
    persistent = child.agent and child.agent.lifecycle == "persistent"
    request = Start(
        task=arguments.task,
        target=child.name,
        key=ctx.call_id,
        conversation=child.name if persistent else None,
        attachments=tuple(Attachment.read(each, ctx.workspace) for each in arguments.images or ()),
        approved=True,
        blocking=blocking,
    )
    started = await ctx.turn.dispatch(request)
    if blocking:
        return await collected(ctx.turn, started)
    text = f"Started {child.name} in the background, id {started.session}. Its report will follow."
    return Output(text, data={"child": started.session})


async def collected(turn: Turn, child: TurnRow) -> Output:
    outcome = await turn.collect(child)
    return Output(
        describe(outcome, child.session),
        error=outcome.kind != "result",
        data={"child": child.session},
        consumes=(child.id,),
    )
