"""The tools that a team's relations give to an agent."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import AliasChoices, Field

from retinue.core.records import TurnRow
from retinue.definitions.bundle import Definitions, Target
from retinue.host import delegating
from retinue.host.turn import Turn
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, parser_of
from retinue.tree.inbox import describe
from retinue.tree.repeats import turn_key
from retinue.tree.requests import Start


class _Delegation(Arguments):
    task: str
    background: bool | None = None
    attach: list[str] | None = Field(None, validation_alias=AliasChoices("attach", "images"))
    """Calls that format 1 stored name it `images`."""


_TASK = {"type": "string", "description": "The whole task. It sees nothing else."}
_ATTACH = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Result ids, files or URLs to pass. Do not retype them.",
}
_BACKGROUND = {"type": "boolean", "description": "Return at once; its report arrives later."}


def delegation_tools(
    definitions: Definitions, parent: Target, reads_files: Callable[[], bool]
) -> list[Tool]:
    if not (team := parent.team):
        return []
    properties: dict[str, Any] = {"task": _TASK}
    if team.background:
        properties["background"] = _BACKGROUND
    properties["attach"] = _ATTACH
    return [
        Tool(
            f"{team.tool_prefix}_{child.name}",
            f"Delegate a task to {child.name}. {_description(definitions, child)}".strip(),
            {"type": "object", "properties": properties, "required": ["task"]},
            parser_of(_Delegation),
            partial(_delegate, child, team.background, reads_files),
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
    child: Target,
    may_background: bool,
    reads_files: Callable[[], bool],
    ctx: ToolContext,
    arguments: _Delegation,
) -> Output:
    blocking = not (arguments.background and may_background)
    persistent = child.agent and child.agent.lifecycle == "persistent"
    request = Start(
        task=arguments.task,
        target=child.name,
        key=ctx.call_id,
        conversation=child.name if persistent else None,
        approved=True,
        blocking=blocking,
    )
    if arguments.attach and not await _was_dispatched(ctx.turn, request):
        from retinue.tools.attaching import attachments_for

        reuse = ctx.turn.reuse
        earlier = reuse.attached(ctx.call_id, _key_of(ctx.turn, request)) if reuse else ()
        request.attachments = earlier or await attachments_for(ctx, arguments.attach, reads_files)
    started = await delegating.dispatch(ctx.turn, request)
    if blocking:
        return await collected(ctx.turn, started)
    text = f"Started {child.name} in the background, id {started.session}. Its report will follow."
    return Output(text, data={"child": started.session})


async def _was_dispatched(turn: Turn, request: Start) -> bool:
    """By an earlier process, since when a file may have gone."""
    key = _key_of(turn, request)
    return await turn.read(lambda tx: tx.turns.with_key(key)) is not None


def _key_of(turn: Turn, request: Start) -> str:
    return turn_key(request, turn.row, turn.row.root) or ""


async def collected(turn: Turn, child: TurnRow) -> Output:
    outcome = await delegating.collect(turn, child)
    return Output(
        describe(outcome, child.session),
        error=outcome.kind != "result",
        data={"child": child.session},
        consumes=(child.id,),
    )
