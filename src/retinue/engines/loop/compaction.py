"""Replacing the older part of a history with a summary, never between a call and its result."""

from retinue.core.events import Event, Item, Message, Reply, ToolResult, TurnStarted
from retinue.engines.loop.history import tokens_of
from retinue.tools import paging

INSTRUCTIONS = (
    "Summarize this transcript of your own work so that you can go on without it. Keep the "
    "goal, constraints, facts found, ids, decisions, and what remains to be done. Be brief."
)


def split(items: list[Item], window: int) -> int:
    """How many items to summarize, or 0 if there is nothing to gain.

    The latest stay as they are, as far as they fit in a third of the window.
    """
    first_reply = next((i for i, item in enumerate(items) if isinstance(item, Reply)), None)
    if first_reply is None:
        return 0
    cut, kept = len(items), 0
    for position in range(len(items) - 1, first_reply, -1):
        kept += tokens_of(items[position])
        if kept > window // 3:
            break
        if not isinstance(items[position], ToolResult):
            cut = position
    return cut


def turns_back(events: list[Event], kept: int) -> int:
    """How many turns before the running one the first of the last `kept` items is."""
    turns = 0
    for event in reversed(events):
        if not kept:
            break
        kept -= isinstance(event, Item)
        turns += isinstance(event, TurnStarted)
    return turns


def transcript(items: list[Item], window: int) -> str:
    """The items as plain text, shortened evenly so that the request for a summary itself fits."""
    lines = [_line(item) for item in items]
    room = window * 2
    share = paging.fair_share([paging.size(line) for line in lines], room)
    text = "\n\n".join(paging.head(line, share) for line in lines)
    return text if len(text) <= room else f"{text[: room // 3]}\n[...]\n{text[-room * 2 // 3 :]}"


def opening(summary: str, task: str, window: int) -> str:
    """What the model reads in place of the summarized items. The task is kept word for word."""
    text = f"[Summary of the conversation so far]\n{paging.head(summary, window // 2)}"
    return f"{text}\n\n[Your current task]\n{paging.head(task, window // 2)}" if task else text


def _line(item: Item) -> str:
    if isinstance(item, Message):
        return f"{item.source}: {item.text}"
    if isinstance(item, ToolResult):
        return f"result of {item.tool} (id {item.call_id}): {item.text}"
    calls = "".join(f"\ncalled {call.name}({call.arguments})" for call in item.calls)
    return f"you: {item.text}{calls}"
